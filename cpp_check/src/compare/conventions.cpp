#include "compare/conventions.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compare/names.h"

namespace voxrecipe {
namespace {

// `from` and `to` are patterns, as `renamed` takes them. Tensors that get the same name are
// stacked, in the order of the rules and then of their numbers.
struct Rule {
  std::string from, to;
  std::function<Source(const Source&)> change = nullptr;
};

using Rules = std::vector<Rule>;
using Renames = std::vector<std::pair<std::string, std::string>>;

// Each pair names a module, whose weight and bias go along.
void add(Rules& rules, const std::string& from, const std::string& to, const Renames& modules) {
  for (const auto& [source, name] : modules) {
    for (const char* part : {".weight", ".bias"}) {
      rules.push_back({from + source + part, to + name + part});
    }
  }
}

Renames with(Renames renames, const Renames& overrides) {
  for (const auto& [source, name] : overrides) {
    const auto same = [&source = source](const auto& pair) { return pair.first == source; };
    renames.erase(std::remove_if(renames.begin(), renames.end(), same), renames.end());
    renames.emplace_back(source, name);
  }
  return renames;
}

Convention follow(const Rules& rules, const Catalogue& catalogue, bool is_certain = true) {
  using Match = std::pair<size_t, const std::pair<const std::string, Source>*>;
  std::map<std::string, std::vector<Match>> matches;
  for (const auto& entry : catalogue.sources()) {
    const std::string_view name = unwrapped(outside_folder(entry.first));
    for (size_t i = 0; i < rules.size(); ++i) {
      if (auto to = renamed(name, rules[i].from, rules[i].to)) matches[*to].push_back({i, &entry});
    }
  }
  Convention convention{{}, is_certain};
  for (auto& [name, found] : matches) {
    std::sort(found.begin(), found.end(), [](const Match& a, const Match& b) {
      return a.first != b.first ? a.first < b.first
                                : in_natural_order(a.second->first, b.second->first);
    });
    std::vector<Source> parts;
    for (const auto& [rule, entry] : found) {
      parts.push_back(rules[rule].change ? rules[rule].change(entry->second) : entry->second);
    }
    convention.sources[name] = concatenated(parts);
  }
  return convention;
}

// ---- llama.cpp's language models

const Renames kLlamaLayer = {
    {"input_layernorm", "attn_norm"},    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},      {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"}, {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"}, {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},       {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"}};

const Renames kGpt2Matrices = {{"attn.c_attn", "attn_qkv"},
                               {"attn.c_proj", "attn_output"},
                               {"mlp.c_fc", "ffn_up"},
                               {"mlp.c_proj", "ffn_down"}};

const Renames kOtherLayers = {{"ln_1", "attn_norm"},
                              {"ln_2", "ffn_norm"},
                              {"self_attn.qkv_proj", "attn_qkv"},
                              {"self_attn.dense", "attn_output"},
                              {"self_attention.dense", "attn_output"},
                              {"attention.dense", "attn_output"},
                              {"mlp.gate_up_proj", "ffn_up"},
                              {"mlp.fc1", "ffn_up"},
                              {"mlp.fc2", "ffn_down"},
                              {"mlp.dense_h_to_4h", "ffn_up"},
                              {"mlp.dense_4h_to_h", "ffn_down"},
                              {"pre_feedforward_layernorm", "ffn_norm"},
                              {"post_feedforward_layernorm", "post_ffw_norm"},
                              {"mlp.gate", "ffn_gate_inp"},
                              {"mlp.experts.#.gate_proj", "ffn_gate_exps"},
                              {"mlp.experts.#.up_proj", "ffn_up_exps"},
                              {"mlp.experts.#.down_proj", "ffn_down_exps"},
                              {"block_sparse_moe.gate", "ffn_gate_inp"},
                              {"block_sparse_moe.experts.#.w1", "ffn_gate_exps"},
                              {"block_sparse_moe.experts.#.w3", "ffn_up_exps"},
                              {"block_sparse_moe.experts.#.w2", "ffn_down_exps"}};

const Renames kBertLayer = {{"attention.self.query", "attn_q"},
                            {"attention.self.key", "attn_k"},
                            {"attention.self.value", "attn_v"},
                            {"attention.output.dense", "attn_output"},
                            {"attention.output.LayerNorm", "attn_output_norm"},
                            {"intermediate.dense", "ffn_up"},
                            {"output.dense", "ffn_down"},
                            {"output.LayerNorm", "layer_output_norm"}};

const Renames kTables = {{"embed_tokens", "token_embd"},
                         {"wte", "token_embd"},
                         {"embed_in", "token_embd"},
                         {"word_embeddings", "token_embd"},
                         {"embeddings.word_embeddings", "token_embd"}};

const Renames kOutsideLayers = {{"wpe", "position_embd"},
                                {"embeddings.position_embeddings", "position_embd"},
                                {"embeddings.token_type_embeddings", "token_types"},
                                {"embeddings.LayerNorm", "token_embd_norm"},
                                {"norm", "output_norm"},
                                {"ln_f", "output_norm"},
                                {"final_layernorm", "output_norm"},
                                {"final_layer_norm", "output_norm"},
                                {"lm_head", "output"},
                                {"embed_out", "output"}};

bool is_among(const std::string& architecture, std::set<std::string_view> names) {
  return names.count(architecture) > 0;
}

bool has_tensor(const Catalogue& catalogue, std::string_view suffix) {
  return std::any_of(catalogue.sources().begin(), catalogue.sources().end(),
                     [&](const auto& entry) { return ends_with(entry.first, suffix); });
}

const Json& text_config(const Catalogue& catalogue) {
  const Json& nested = catalogue.config()["text_config"];
  return nested.items.empty() ? catalogue.config() : nested;
}

// Llama 3 stretches its slow rotations. llama.cpp takes the factors as a tensor.
std::optional<Source> rope_factors(const Json& config) {
  const Json& rope =
      config[config["rope_scaling"].items.empty() ? "rope_parameters" : "rope_scaling"];
  const int64_t heads = std::max<int64_t>(1, config["num_attention_heads"].count().value_or(1));
  const int64_t width =
      config["head_dim"].count().value_or(config["hidden_size"].count().value_or(0) / heads);
  if (rope["rope_type"].text != "llama3" || width < 2 || width > 4096) return {};
  const double base = rope["rope_theta"].number.value_or(config["rope_theta"].number.value_or(1e4));
  const double context = rope["original_max_position_embeddings"].number.value_or(8192);
  const double low = rope["low_freq_factor"].number.value_or(1);
  const double high = rope["high_freq_factor"].number.value_or(4);
  const auto factors = std::make_shared<std::vector<float>>();
  for (int64_t i = 0; i < width / 2; ++i) {
    const double turns = context / (2 * M_PI * std::pow(base, 2.0 * i / width));
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    factors->push_back(1 / (kept + (1 - kept) / rope["factor"].number.value_or(8)));
  }
  Source source = in_memory("rope_scaling in config.json", {width / 2}, factors);
  source.uses.clear();
  source.slack = 1e-5f;
  return source;
}

Convention llama_cpp(const Catalogue& catalogue, const Identity& identity) {
  const std::string& architecture = identity.architecture;
  Rules rules;
  const bool norms_both_sides = has_tensor(catalogue, "post_feedforward_layernorm.weight");
  const Renames layer =
      norms_both_sides ? with(kLlamaLayer, {{"post_attention_layernorm", "post_attention_norm"}})
                       : kLlamaLayer;
  for (const char* layers : {"layers.#.", "h.#."}) {
    for (const Renames* renames : {&layer, &kGpt2Matrices, &kOtherLayers}) {
      add(rules, layers, "blk.#.", *renames);
    }
  }
  add(rules, "encoder.layer.#.", "blk.#.", kBertLayer);
  add(rules, "", "", kTables);
  add(rules, "", "", kOutsideLayers);
  if (!has_tensor(catalogue, "lm_head.weight") && !has_tensor(catalogue, "embed_out.weight")) {
    // A tied head may be left out, and does not stand in for the table.
    const auto tied = [](Source table) {
      for (Source::Use& use : table.uses) use.to = 0;
      return table;
    };
    for (const auto& table : kTables)
      rules.push_back({table.first + ".weight", "output.weight", tied});
  }

  const bool rotates_pairs = is_among(
      architecture, {"llama", "arcee", "granite", "granitemoe", "minicpm", "olmo", "smollm3"});
  const bool offsets_norms = is_among(architecture, {"gemma", "gemma2", "gemma3"});
  for (Rule& rule : rules) {
    const bool is_key = rule.from.find("self_attn.k_proj") != rule.from.npos;
    if (rotates_pairs && (is_key || rule.from.find("self_attn.q_proj") != rule.from.npos)) {
      rule.change = [count = is_key ? identity.kv_heads : identity.heads](const Source& source) {
        if (!can_interleave(source, count)) return source;
        return required(interleaved(source, count), source,
                        "rows not interleaved, which llama.cpp's rotary embedding needs");
      };
    } else if (architecture == "gpt2" && rule.from.find(".c_") != rule.from.npos) {
      rule.change = [](const Source& source) {
        if (source.shape.size() != 2) return source;
        return required(transposed(source), source, "not transposed, which GPT-2's Conv1D needs");
      };
    } else if (offsets_norms && ends_with(rule.to, "norm.weight")) {
      rule.change = [](const Source& source) {
        return required(mapped(source, [](float x) { return x + 1; }), source,
                        "1 not added, which Gemma's norm needs");
      };
    }
  }
  Convention convention =
      follow(rules, catalogue,
             rotates_pairs || offsets_norms ||
                 is_among(architecture, {"gpt2", "qwen2", "qwen2moe", "qwen3", "qwen3moe"}));
  if (const auto factors = rope_factors(text_config(catalogue)))
    convention.sources["rope_freqs.weight"] = *factors;
  return convention;
}

// Projections that the checkpoint keeps apart and the file as one, or the reverse.
Convention regrouped(const Convention& plain, int64_t heads, int64_t kv_heads) {
  Convention convention{{}, plain.is_certain};
  for (const auto& [name, source] : plain.sources) {
    const auto beside = [&name = name](const char* from, const std::string& to) {
      return renamed(name, cat("blk.#.", from, ".*"), "blk.#." + to + ".*").value_or("");
    };
    const auto split = [&, &source = source](const char* role,
                                             std::vector<std::pair<const char*, int64_t>> shares) {
      int64_t total = 0, first = 0;
      for (const auto& share : shares) total += share.second;
      if (total == 0 || source.shape.empty() || source.rows() % total != 0) return;
      for (const auto& [part, share] : shares) {
        if (share == 0) continue;
        Shape shape = source.shape;
        shape[0] = source.rows() / total * share;
        const Source slice = sliced(source, first, shape);
        convention.sources[beside(role, part)] = slice;
        first += slice.size();
      }
    };
    const auto key = plain.sources.find(beside("attn_q", "attn_k"));
    const auto value = plain.sources.find(beside("attn_q", "attn_v"));
    if (key != plain.sources.end() && value != plain.sources.end()) {
      convention.sources[beside("attn_q", "attn_qkv")] =
          concatenated({source, key->second, value->second});
    } else if (!beside("attn_qkv", "").empty()) {
      split("attn_qkv", {{"attn_q", heads}, {"attn_k", kv_heads}, {"attn_v", kv_heads}});
    } else if (!beside("ffn_up", "").empty() && source.name.find("gate_up") != source.name.npos) {
      split("ffn_up", {{"ffn_gate", 1}, {"ffn_up", 1}});
    }
  }
  return convention;
}

// ---- Qwen3-TTS

constexpr char kPredictor[] = "talker.code_predictor.";
constexpr char kSemantic[] = "encoder.quantizer.semantic_residual_vector_quantizer.";
constexpr char kAcoustic[] = "encoder.quantizer.acoustic_residual_vector_quantizer.";
const Renames kMimiLayer = with(kLlamaLayer, {{"mlp.fc1", "ffn_up"}, {"mlp.fc2", "ffn_down"}});

// llama.cpp has no text projection: its table holds the projected text rows, then the codec's.
std::optional<Source> talker_table(const Catalogue& catalogue) {
  std::vector<Source> found;
  for (const char* name :
       {"model.text_embedding.weight", "model.codec_embedding.weight",
        "text_projection.linear_fc1.weight", "text_projection.linear_fc1.bias",
        "text_projection.linear_fc2.weight", "text_projection.linear_fc2.bias"}) {
    const Source* source = catalogue.find(cat("talker.", name));
    if (!source) return {};
    found.push_back(*source);
  }
  const auto text = projected(found[0], {found.begin() + 2, found.end()});
  if (!text) return {};
  return concatenated({required(*text, found[0], "not put through text_projection"), found[1]});
}

Convention llama_cpp_talker(const Catalogue& catalogue) {
  Rules rules;
  add(rules, "talker.model.layers.#.", "blk.#.", kLlamaLayer);
  add(rules, "talker.", "", {{"model.norm", "output_norm"}, {"codec_head", "output"}});
  Convention convention = follow(rules, catalogue);
  if (const auto table = talker_table(catalogue)) convention.sources["token_embd.weight"] = *table;
  return convention;
}

Convention llama_cpp_mmproj(const Catalogue& catalogue) {
  Rules rules = {
      {"decoder.upsample.#.1.gamma", "a.gen.wav.up.blk.#.gamma"},
      {"decoder.quantizer.rvq_first.vq.layers.#.codebook", "a.gen.wav.quant.first.codebook.weight"},
      {"decoder.quantizer.rvq_rest.vq.layers.#.codebook", "a.gen.wav.quant.rest.codebook.weight"},
      {cat(kSemantic, "layers.0.codebook"), "a.gen.enc.quant.first.codebook.weight"}};
  for (int i = 0; i < 15; ++i) {
    rules.push_back(
        {cat(kAcoustic, "layers.", i, ".codebook"), "a.gen.enc.quant.rest.codebook.weight"});
  }
  for (const auto& [from, to] :
       Renames{{cat(kPredictor, "model.layers.#."), "a.gen.code.blk.#."},
               {"decoder.pre_transformer.layers.#.", "a.gen.wav.tfm.blk.#."},
               {"encoder.encoder_transformer.layers.#.", "a.gen.enc.tfm.blk.#."}}) {
    add(rules, from, to,
        with(kMimiLayer, {{"input_layernorm", "ln1"},
                          {"post_attention_layernorm", "ln2"},
                          {"self_attn.o_proj", "attn_out"}}));
    rules.push_back({from + "self_attn_layer_scale.scale", to + "ls1.weight"});
    rules.push_back({from + "mlp_layer_scale.scale", to + "ls2.weight"});
  }
  // This file needs a copy of its own, whatever the talker's file holds.
  rules.push_back(
      {"talker.model.codec_embedding.weight", "a.gen.code.out_embd.weight", [](Source table) {
         table.uses.clear();
         return table;
       }});
  add(rules, kPredictor, "a.gen.code.",
      {{"model.norm", "output_norm"},
       {"small_to_mtp_projection", "proj_in"},
       {"model.codec_embedding.#", "embd"},
       {"lm_head.#", "head"}});

  const Renames projections = {{"input_proj", "in_proj"}, {"output_proj", "out_proj"}};
  add(rules, "decoder.quantizer.rvq_first.", "a.gen.wav.quant.first.", projections);
  add(rules, "decoder.quantizer.rvq_rest.", "a.gen.wav.quant.rest.", projections);
  add(rules, kSemantic, "a.gen.enc.quant.first.", projections);
  add(rules, kAcoustic, "a.gen.enc.quant.rest.", projections);
  add(rules, "decoder.pre_transformer.", "a.gen.wav.tfm.",
      with(projections, {{"norm", "output_norm"}}));
  add(rules, "decoder.upsample.#.", "a.gen.wav.up.blk.#.",
      {{"0.conv", "conv"},
       {"1.dwconv.conv", "dwconv"},
       {"1.norm", "norm"},
       {"1.pwconv1", "pw1"},
       {"1.pwconv2", "pw2"}});
  add(rules, "decoder.", "a.gen.wav.",
      {{"pre_conv.conv", "pre_conv"},
       {"decoder.0.conv", "dac.entry"},
       {"decoder.6.conv", "dac.post_conv"}});
  add(rules, "encoder.", "a.",
      {{"encoder.layers.0.conv", "seanet.conv_in"},
       {"encoder.layers.14.conv", "seanet.conv_out"},
       {"downsample.conv", "downsample.conv"}});

  const auto add_snake = [&](const std::string& from, const std::string& to) {
    for (const char* part : {".alpha", ".beta"})
      rules.push_back({from + part + ".folded", to + part});
  };
  add_snake("decoder.decoder.5", "a.gen.wav.dac.post_snake");
  for (int stage = 0; stage < 4; ++stage) {
    const std::string from = cat("decoder.decoder.", stage + 1, ".block.");
    const std::string to = cat("a.gen.wav.dac.blk.", stage, ".");
    add_snake(from + "0", to + "snake");
    add(rules, from, to, {{"1.conv", "conv"}});
    for (int unit = 0; unit < 3; ++unit) {
      const std::string source = cat(from, unit + 2, "."), name = cat(to, "res.", unit, ".");
      add(rules, source, name, {{"conv1.conv", "conv1"}, {"conv2.conv", "conv2"}});
      for (const char* snake : {"act1", "act2"}) add_snake(source + snake, name + snake);
    }
    add(rules, "encoder.encoder.layers.", cat("a.seanet.blk.", stage, "."),
        {{cat(3 * stage + 1, ".block.1.conv"), "res_conv1"},
         {cat(3 * stage + 1, ".block.3.conv"), "res_conv2"},
         {cat(3 * stage + 3, ".conv"), "scale_conv"}});
  }
  return follow(rules, catalogue);
}

// The talker and the code predictor of every other port. They differ only in their tables' names.
Convention ports_talker(const Catalogue& catalogue, const Renames& talker,
                        const Renames& predictor) {
  Rules rules;
  add(rules, "talker.model.layers.#.", "talker.blk.#.", kLlamaLayer);
  add(rules, cat(kPredictor, "model.layers.#."), "code_pred.blk.#.", kLlamaLayer);
  add(rules, "talker.", "talker.",
      with(talker, {{"model.norm", "output_norm"},
                    {"text_projection.linear_fc1", "text_proj.fc1"},
                    {"text_projection.linear_fc2", "text_proj.fc2"}}));
  add(rules, kPredictor, "code_pred.", with(predictor, {{"model.norm", "output_norm"}}));
  return follow(rules, catalogue);
}

// qwentts.cpp's second file. What is not listed here is found by its values.
Convention ports_codec(const Catalogue& catalogue) {
  Rules rules = {
      {"decoder.quantizer.rvq_first.vq.layers.#.codebook", "tok_dec.vq_first.#.codebook"},
      {"decoder.quantizer.rvq_rest.vq.layers.#.codebook", "tok_dec.vq_rest.#.codebook"},
      {cat(kSemantic, "layers.#.codebook"), "tok_enc.vq_semantic.#.codebook"},
      {cat(kAcoustic, "layers.#.codebook"), "tok_enc.vq_acoustic.#.codebook"},
      {"decoder.upsample.#.1.gamma", "tok_dec.upsample.#.gamma"}};
  for (const auto& [from, to] :
       Renames{{"decoder.pre_transformer.layers.#.", "tok_dec.pre_tfm.blk.#."},
               {"encoder.encoder_transformer.layers.#.", "tok_enc.blk.#."}}) {
    add(rules, from, to, kMimiLayer);
    rules.push_back({from + "self_attn_layer_scale.scale", to + "attn_scale"});
    rules.push_back({from + "mlp_layer_scale.scale", to + "ffn_scale"});
  }
  add(rules, "decoder.upsample.#.", "tok_dec.upsample.#.",
      {{"0.conv", "conv"},
       {"1.dwconv.conv", "dwconv"},
       {"1.norm", "norm"},
       {"1.pwconv1", "pwconv1"},
       {"1.pwconv2", "pwconv2"}});
  add(rules, "decoder.decoder.#.", "tok_dec.dec.#.",
      {{"conv", "conv"}, {"block.1.conv", "conv_t"}});
  add(rules, "encoder.encoder.layers.#.", "tok_enc.",
      {{"conv", "conv.#"}, {"block.#.conv", "res.#.blk.#"}});
  for (int unit = 0; unit < 3; ++unit) {
    const std::string from = cat("decoder.decoder.#.block.", unit + 2, ".");
    const std::string to = cat("tok_dec.dec.#.res.", unit, ".");
    add(rules, from, to, {{"conv1.conv", "conv1"}, {"conv2.conv", "conv2"}});
    for (const char* snake : {"act1.alpha", "act1.beta", "act2.alpha", "act2.beta"}) {
      rules.push_back({from + snake, to + snake});
    }
  }
  for (const char* part : {"alpha", "beta"}) {
    rules.push_back({cat("decoder.decoder.#.block.0.", part), cat("tok_dec.dec.#.snake.", part)});
    rules.push_back({cat("decoder.decoder.#.", part), cat("tok_dec.dec.#.snake.", part)});
  }
  return follow(rules, catalogue);
}

Convention same_names(const Catalogue& catalogue, const std::string& prefix) {
  Convention convention{{}, /*is_certain=*/false};
  for (const auto& [name, source] : catalogue.sources()) convention.sources[prefix + name] = source;
  return convention;
}

}  // namespace

std::vector<Convention> conventions_for(const Catalogue& catalogue, Identity identity) {
  // The file's own counts serve only where there is no config.json, since they may be what is
  // wrong.
  const Json& config = text_config(catalogue);
  if (const auto heads = config["num_attention_heads"].count()) {
    identity.heads = *heads;
    identity.kv_heads = config["num_key_value_heads"].count().value_or(*heads);
  }
  const Convention plain = llama_cpp(catalogue, identity);
  return {plain, regrouped(plain, identity.heads, identity.kv_heads), llama_cpp_talker(catalogue),
          llama_cpp_mmproj(catalogue),
          // qwentts.cpp, and qwen3-tts.cpp and its forks.
          ports_talker(catalogue,
                       {{"model.codec_embedding", "codec_embd"},
                        {"model.text_embedding", "text_embd"},
                        {"codec_head", "codec_head"}},
                       {{"model.codec_embedding.#", "codec_embd.#"},
                        {"lm_head.#", "lm_head.#"},
                        {"small_to_mtp_projection", "mtp_proj"}}),
          // CrispASR.
          ports_talker(catalogue,
                       {{"model.codec_embedding", "token_embd"},
                        {"model.text_embedding", "token_embd_text"},
                        {"codec_head", "output"}},
                       {{"model.codec_embedding.#", "token_embd.#"}, {"lm_head.#", "output.#"}}),
          ports_codec(catalogue), same_names(catalogue, ""),
          same_names(catalogue, "model_weights/")};  // audio.cpp.
}

std::string layer_role(std::string_view name) {
  const std::string_view module = name.substr(0, name.rfind('.'));
  for (const auto& [source, role] : kLlamaLayer) {
    // Which norm comes where differs between architectures, under the same names.
    if (ends_with(role, "n_norm")) continue;
    const std::string leaf = source.substr(source.find('.'));
    if (ends_with(module, leaf) || ends_with(module, "." + role)) return role;
  }
  return "";
}

const char* part_named(std::string_view name) {
  static const std::pair<const char*, const char*> prefixes[] = {{"talker.", "talker"},
                                                                 {"code_pred.", "code predictor"},
                                                                 {"a.gen.code.", "code predictor"},
                                                                 {"a.gen.wav.", "codec decoder"},
                                                                 {"tok_dec.", "codec decoder"},
                                                                 {"a.gen.enc.", "codec encoder"},
                                                                 {"a.seanet.", "codec encoder"},
                                                                 {"a.downsample.", "codec encoder"},
                                                                 {"tok_enc.", "codec encoder"}};
  for (const auto& [prefix, part] : prefixes) {
    if (starts_with(name, prefix)) return part;
  }
  return nullptr;
}

}  // namespace voxrecipe
