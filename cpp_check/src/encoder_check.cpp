#include "encoder_check.h"

#include <algorithm>

#include "bounds.h"
#include "port_rules.h"
#include "values.h"

namespace voxrecipe {
namespace {

// Wrong values fail too, but do not keep the model from running.
size_t count_fatal(const Findings& findings) {
  return std::count_if(findings.checks().begin(), findings.checks().end(), [](const Check& c) {
    return c.status == Status::fail && c.id != "tensor.constant" &&
           !starts_with(c.id, "checkpoint.");
  });
}

Layers checkpoint_weights(const Weights& weights, const Catalogue& catalogue) {
  Layers arrays;
  for (const Weights::Entry& entry : weights.entries()) {
    const Source* source = catalogue.find(*catalogue.encoder_prefix() + entry.role);
    if (source && source->size() == ggml_nelements(entry.tensor)) {
      arrays[entry.role] = {source->shape, source->values()};
    }
  }
  return arrays;
}

}  // namespace

void EncoderCheck::rely_on(const Comparison& comparison, const Catalogue& catalogue,
                           const Weights& weights) {
  if (comparison.is_other_model()) return;
  if (catalogue.encoder_prefix()) catalogue_ = &catalogue;
  for (const Comparison::Item& item : comparison.items()) {
    if (item.outcome != Comparison::Outcome::wrong) continue;
    for (const Weights::Entry& entry : weights.entries()) {
      if (std::string_view(entry.tensor->name) != item.tensor->name) continue;
      blame(weights, entry.role, item.cause, causes_);
    }
  }
}

std::shared_ptr<Network> EncoderCheck::inspect(const GgufFile& file, Weights weights,
                                               const Metadata& metadata) {
  const std::string found = describe_layout(weights, metadata);
  scope_ = found + "the model was not run";
  Architecture model = infer_architecture(file, weights, metadata, findings_);
  check_tensor_lists(file, weights, findings_);
  check_values(weights, findings_);
  const bool runnable = count_fatal(findings_) == 0;

  const auto record = read_record(file, model, findings_);
  compare_with_origin(weights, metadata, model, record);
  if (!runnable) return nullptr;
  const auto network = std::make_shared<Network>(std::move(weights), std::move(model));
  check_stored_front_end(file, *network, findings_);
  scope_ = found + run(*network, record);
  return network;
}

std::string EncoderCheck::describe_layout(const Weights& weights, const Metadata& metadata) {
  report_.layout = weights.layout().name;
  if (weights.layout().is_ours()) return "";
  std::string assumed;
  for (const std::string& setting : metadata.assumed) {
    assumed += (!assumed.empty()        ? ", "
                : weights.layout().norm ? ", with the usual "
                                        : ", with Qwen3-TTS's ") +
               setting;
  }
  const std::string found =
      cat("the encoder's ", weights.entries().size(), " tensors in the ", report_.layout, " layout",
          assumed, assumed.empty() ? "" : " for want of keys");
  findings_.add(Status::pass, "layout", "", "found " + found);
  return found + ": ";
}

void EncoderCheck::compare_with_origin(const Weights& weights, const Metadata& metadata,
                                       const Architecture& model,
                                       const std::optional<Record>& record) {
  if (catalogue_) {
    compare_with_checkpoint(weights, metadata, model, checkpoint_settings(model.settings), causes_,
                            findings_);
    if (record && options_.reference && record->source_sha256 != options_.reference->sha256) {
      findings_.warn("checkpoint.source", "voxrecipe.source.sha256",
                     "the file was exported from other weights than this checkpoint's");
    }
  }
  if (!options_.reference && !weights.layout().doubt.empty()) {
    findings_.warn("layout.front_end", "", weights.layout().doubt);
  }
  if (record) {
    // Where the checkpoint has named the causes, the record would only name them again.
    Causes repeated;
    compare_with_record(weights, metadata, model, *record, causes_.empty() ? causes_ : repeated,
                        findings_);
  }
}

// Without PyTorch's, those of a Qwen3-TTS model's config.json. No other checkpoint's are known.
Settings EncoderCheck::checkpoint_settings(const Settings& own) const {
  if (options_.reference) return options_.reference->settings;
  const Json& config = catalogue_->config()["speaker_encoder_config"];
  Settings settings = own;
  settings.sample_rate = config["sample_rate"].count().value_or(own.sample_rate);
  if (!config["enc_dilations"].items.empty()) settings.dilations.clear();
  for (const Json& dilation : config["enc_dilations"].items) {
    settings.dilations.push_back(dilation.count().value_or(0));
  }
  return settings;
}

std::string EncoderCheck::run(Network& network, const std::optional<Record>& record) {
  std::vector<Trial> trials;
  Run in_f32;
  in_f32.in_f32 = true;
  // It runs beside a checkpoint too, since it must hold where the file goes without one.
  if (record && fits(record->probe, network)) {
    trials.push_back({record->probe, {}});
    if (record->rounded) trials.push_back({*record->rounded, in_f32});
  }
  const char *standard = "PyTorch", *through = ", through the stored probe";
  Reference own;
  const Reference* checkpoint = catalogue_ ? options_.reference : nullptr;
  if (catalogue_ && !checkpoint && trials.empty()) {
    own.tensors = checkpoint_weights(network.weights(), *catalogue_);
    own.probes = {probe_in_f32(network, own.tensors)};
    checkpoint = &own;
    standard = "the checkpoint's weights in f32";
  }
  if (checkpoint && !checkpoint->probes.empty()) {
    through = checkpoint == &own ? ", on ggml and not on PyTorch" : ", through the checkpoint";
    in_f32.substitutes = &checkpoint->tensors;
    for (const Probe& probe : checkpoint->probes) {
      trials.push_back({probe, {}});
      if (network.precision() != GGML_TYPE_F32) trials.push_back({probe, in_f32});
    }
  }

  if (trials.empty()) check_finite_output(network, findings_);
  report_.layers = check_parity(network, trials, standard, causes_, findings_);
  if (report_.layers.empty()) {
    return "only structure and sanity were checked. The numbers are unproved: that takes the "
           "checkpoint, or a probe stored in the file";
  }
  if (report_.evidence == Evidence::none) report_.evidence = Evidence::stored_probe;
  return cat("compared with ", standard, " layer by layer", through,
             ". The embedding's relative L2 error is ", scientific(report_.layers.back().error));
}

bool EncoderCheck::fits(const Probe& stored, const Network& network) {
  const int64_t frames = network.front_end().frames_in(stored.audio.size());
  if (frames <= bounds::kStoredProbeFrames) return true;
  findings_.fail("parity.probe", kProbeAudioKey, "gives ", frames, " frames; the limit is ",
                 bounds::kStoredProbeFrames);
  return false;
}

}  // namespace voxrecipe
