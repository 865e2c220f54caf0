#include "compare/catalogue.h"

#include <cmath>

#include "compare/difference.h"
#include "compare/names.h"
#include "layouts.h"

namespace voxrecipe {
namespace {

// The first word of a name, unless that only heads a list of layers.
std::string module_of(std::string_view tensor) {
  const std::string pattern = Numbered(unwrapped(tensor)).pattern;
  const size_t dot = pattern.find('.');
  return dot == pattern.npos || pattern[dot + 1] == '#' ? "" : pattern.substr(0, dot);
}

}  // namespace

Catalogue::Catalogue(Checkpoint checkpoint)
    : checkpoint_(std::move(checkpoint)),
      encoder_prefix_(checkpoint_.encoder_prefix()),
      sources_(checkpoint_.tensors) {
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    derive_from(name, tensor);
    ++module_sizes_[module_of(name)];
  }
  for (const auto& [name, tensor] : checkpoint_.tensors) ++part_sizes_[part_of(name)];
}

void Catalogue::derive_from(const std::string& name, const Source& tensor) {
  const auto offer = [&](std::string_view suffix, const char* partner, const char* result,
                         const auto& derive, const char* omission) {
    if (!ends_with(name, suffix)) return;
    const std::string stem = name.substr(0, name.size() - suffix.size());
    const auto other = checkpoint_.tensors.find(stem + partner);
    if (other == checkpoint_.tensors.end()) return;
    if (const std::optional<Source> derived = derive(tensor, other->second)) {
      sources_.emplace(stem + result, required(*derived, tensor, omission));
    }
  };
  const char* unfolded = "weight norm not folded";
  offer("weight_v", "weight_g", "weight", weight_normed, unfolded);
  offer("parametrizations.weight.original1", "parametrizations.weight.original0", "weight",
        weight_normed, unfolded);
  const char* undivided = "not divided by cluster_usage";
  offer("codebook.embed_sum", "codebook.cluster_usage", "codebook", averaged, undivided);
  offer("_codebook.embedding_sum", "_codebook.cluster_usage", "codebook", averaged, undivided);
  offer(
      ".alpha", ".beta", ".alpha.folded",
      [](const Source& alpha, const Source&) {
        return mapped(alpha, [](float x) { return std::exp(x); });
      },
      "exp() not applied");
  offer(
      ".beta", ".alpha", ".beta.folded",
      [](const Source& beta, const Source&) {
        return mapped(beta, [](float x) { return 1 / (std::exp(x) + 1e-9f); });
      },
      "1 / exp() not applied");
}

const Source* Catalogue::find(const std::string& name) const {
  const auto found = sources_.find(name);
  return found == sources_.end() ? nullptr : &found->second;
}

std::string Catalogue::part_of(const std::string& tensor) const {
  if (const char* part = qwen3_tts_part(tensor)) return part;
  if (encoder_prefix_ && starts_with(tensor, *encoder_prefix_) &&
      is_role(tensor.substr(encoder_prefix_->size()))) {
    return kEncoderPart;
  }
  // Fewer are a table, a norm or a head, which the layers cannot do without.
  constexpr size_t kSmallestNetwork = 8;
  const auto module = module_sizes_.find(module_of(tensor));
  const bool is_network = !module->first.empty() && module->second >= kSmallestNetwork;
  // BERT's heads for pre-training are small, and an embedding model does without them.
  const bool is_pretraining_head = module->first == "pooler" || module->first == "cls";
  return is_network || is_pretraining_head ? module->first : "main network";
}

bool Catalogue::is_encoder_only() const { return has_part(kEncoderPart) && !has_part("talker"); }

bool Catalogue::is_dispensable(const std::string& tensor) const {
  for (const char* suffix : {".attn.masked_bias", ".attention.masked_bias", ".inv_freq",
                             "position_ids", ".num_batches_tracked", "codebook.initialized"}) {
    if (ends_with(tensor, suffix)) return true;
  }
  const Source& source = checkpoint_.tensors.at(tensor);
  if (ends_with(tensor, ".bias") && source.shape.size() == 4) return true;  // A causal mask.

  // Our own checkpoints of an encoder hold these for training alone.
  for (const char* own : {"head.weight", "speed_head.weight", "centre", "centred_bias"}) {
    if (tensor == own && is_encoder_only()) return true;
  }

  // Qwen3-TTS's codec uses each quantiser one way only, and 16 of its encoder's 32 codebooks.
  const std::string_view name = outside_folder(tensor);
  if (starts_with(name, "decoder.quantizer.rvq_")) return ends_with(name, ".input_proj.weight");
  if (starts_with(name, "encoder.quantizer.")) {
    const std::vector<int64_t> numbers = Numbered(name).numbers;
    return ends_with(name, ".output_proj.weight") || (!numbers.empty() && numbers.front() >= 15);
  }

  if (unwrapped(name) != "lm_head.weight") return false;
  for (const auto& [other, table] : checkpoint_.tensors) {
    const bool is_table = ends_with(other, "embed_tokens.weight") || ends_with(other, "wte.weight");
    if (is_table && matches({source, GGML_TYPE_F32}, table)) return true;
  }
  return false;
}

bool Catalogue::is_shared(const std::string& tensor) {
  return tensor == "talker.model.codec_embedding.weight" || tensor == "talker.codec_head.weight";
}

const char* qwen3_tts_part(std::string_view tensor) {
  if (starts_with(tensor, "talker.code_predictor.")) return "code predictor";
  if (starts_with(tensor, "talker.")) return "talker";
  if (starts_with(tensor, "speaker_encoder.")) return kEncoderPart;
  if (!starts_with(tensor, kCodecFolder)) return nullptr;
  return starts_with(outside_folder(tensor), "encoder.") ? "codec encoder" : "codec decoder";
}

std::string_view outside_folder(std::string_view tensor) {
  return tensor.substr(starts_with(tensor, kCodecFolder) ? sizeof kCodecFolder - 1 : 0);
}

}  // namespace voxrecipe
