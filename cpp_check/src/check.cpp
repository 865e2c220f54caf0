// The checks in order: container, keys, shapes, values, origin, the computation, and the other
// tensors.
#include <ggml-cpu.h>

#include <algorithm>

#include "bounds.h"
#include "parity.h"
#include "port_rules.h"
#include "scan.h"
#include "values.h"

namespace voxrecipe {
namespace {

class Inspection {
 public:
  explicit Inspection(const Options& options) : options_(options) {}

  // `open` gives the file's bytes, or reports why it cannot.
  template <class Open>
  Checked inspect(const Open& open) {
    try {
      ggml_cpu_init();
      if (const std::optional<FileBytes> bytes = open(findings_)) inspect_bytes(*bytes);
    } catch (const std::bad_alloc&) {
      findings_.fail("file.read", "", "out of memory");
    }
    return conclude();
  }

 private:
  void inspect_bytes(const FileBytes& bytes) {
    const auto file = GgufFile::open(bytes.view(), findings_);
    if (!file) return;
    Weights weights(*file, findings_);
    const auto metadata = read_metadata(*file, weights, findings_);
    if (!metadata || !weights.load(findings_)) return;
    describe_layout(weights, *metadata);

    const auto rest = weights.rest_of(*file);
    inspect_encoder(*file, std::move(weights), *metadata);
    // Last, so that damage elsewhere does not keep the encoder from being proved.
    inspect_rest(rest, bytes);
  }

  void describe_layout(const Weights& weights, const Metadata& metadata) {
    report_.layout = weights.layout().name;
    if (weights.layout().is_ours()) return;
    std::string assumed;
    for (const std::string& setting : metadata.assumed) {
      assumed += (assumed.empty() ? ", with Qwen3-TTS's " : ", ") + setting;
    }
    found_ = cat("the encoder's ", weights.entries().size(), " tensors in the ", report_.layout,
                 " layout", assumed, assumed.empty() ? "" : " for want of keys");
    findings_.add(Status::pass, "layout", "", "found " + found_);
  }

  void inspect_encoder(const GgufFile& file, Weights weights, const Metadata& metadata) {
    Architecture model = infer_architecture(file, weights, metadata, findings_);
    check_tensor_lists(file, weights, findings_);
    check_values(weights, findings_);
    const bool runnable = findings_.count(Status::fail) == constant_weights();

    const auto record = read_record(file, model, findings_);
    compare_with_origin(weights, metadata, model, record);
    if (!runnable) return;
    network_ = std::make_shared<Network>(std::move(weights), std::move(model));
    check_stored_front_end(file, *network_, findings_);
    run(record);
  }

  void inspect_rest(const std::vector<const ggml_tensor*>& rest, const FileBytes& bytes) {
    if (rest.empty()) return;
    if (options_.encoder_only) {
      rest_ = cat("The other tensors (", rest.size(), ") were not read");
    } else {
      const size_t scanned = scan_tensors(rest, bytes, findings_);
      rest_ = cat("The other tensors (", scanned < rest.size() ? cat(scanned, " of ") : "",
                  rest.size(), ") were only scanned for damage, not proved");
    }
  }

  Checked conclude() {
    if (options_.max_error && network_) check_budget(*options_.max_error);
    const bool failed = findings_.count(Status::fail) > 0;
    const bool warned = options_.strict && findings_.count(Status::warn) > 0;
    findings_.add(Status::pass, "scope", "",
                  scope() + (warned ? ". Strict mode fails on warnings" : ""));
    report_.ok = !failed && !warned;
    report_.checks = findings_.checks();
    return {report_, report_.ok ? std::optional(Encoder(network_)) : std::nullopt};
  }

  // These fail, but unlike every other failure so far they do not keep the model from running.
  size_t constant_weights() const {
    return std::count_if(findings_.checks().begin(), findings_.checks().end(), [](const Check& c) {
      return c.status == Status::fail && c.id == "tensor.constant";
    });
  }

  void compare_with_origin(const Weights& weights, const Metadata& metadata,
                           const Architecture& model, const std::optional<Record>& record) {
    if (const Reference* checkpoint = options_.reference) {
      compare_with_checkpoint(weights, metadata, model, *checkpoint, causes_, findings_);
      if (record && record->source_sha256 != checkpoint->sha256) {
        findings_.warn("checkpoint.source", "voxrecipe.source.sha256",
                       "the file was exported from other weights than this checkpoint's");
      }
    }
    if (record) {
      // Where the checkpoint has named the causes, the record would only name them again.
      Causes repeated;
      compare_with_record(weights, metadata, model, *record, causes_.empty() ? causes_ : repeated,
                          findings_);
    }
  }

  void run(const std::optional<Record>& record) {
    std::vector<Trial> trials;
    Run in_f32;
    in_f32.in_f32 = true;
    // It runs beside a checkpoint too, since it must hold where the file goes without one.
    if (record && fits(record->probe)) {
      trials.push_back({record->probe, {}});
      if (record->rounded) trials.push_back({*record->rounded, in_f32});
    }
    Evidence evidence = Evidence::stored_probe;
    if (const Reference* checkpoint = options_.reference) {
      in_f32.substitutes = &checkpoint->tensors;
      for (const Probe& probe : checkpoint->probes) {
        trials.push_back({probe, {}});
        if (network_->precision() != GGML_TYPE_F32) trials.push_back({probe, in_f32});
        evidence = Evidence::checkpoint;
      }
    }
    if (trials.empty()) return check_finite_output(*network_, findings_);

    report_.layers = check_parity(*network_, trials, causes_, findings_);
    if (!report_.layers.empty()) report_.evidence = evidence;
  }

  bool fits(const Probe& stored) {
    const int64_t frames = network_->front_end().frames_in(stored.audio.size());
    if (frames <= bounds::kStoredProbeFrames) return true;
    findings_.fail("parity.probe", kProbeAudioKey, "gives ", frames, " frames; the limit is ",
                   bounds::kStoredProbeFrames);
    return false;
  }

  void check_budget(double budget) {
    if (report_.layers.empty()) {
      return findings_.fail("parity.budget", "embedding", "there is nothing to measure the error ",
                            "against. Give the checkpoint, or drop max_error");
    }
    const double error = report_.layers.back().error;
    const bool only_rounding = findings_.count(Status::fail) == 0;
    findings_.add(error <= budget ? Status::pass : Status::fail, "parity.budget", "embedding",
                  cat("relative L2 ", scientific(error), ", max_error ", scientific(budget),
                      only_rounding && error > budget ? ". Export with a finer type" : ""));
  }

  std::string scope() const {
    if (found_.empty()) return encoder_scope();
    return cat(found_, ": ", encoder_scope(), rest_.empty() ? "" : ". ", rest_);
  }

  std::string encoder_scope() const {
    if (!network_) return "the model was not run";
    if (report_.evidence == Evidence::none) {
      return "only structure and sanity were checked. The numbers are unproved: that takes the "
             "checkpoint, or a probe stored in the file";
    }
    return cat("compared with PyTorch layer by layer, through the ",
               report_.evidence == Evidence::checkpoint ? "checkpoint" : "stored probe",
               ". The embedding's relative L2 error is ", scientific(report_.layers.back().error));
  }

  const Options& options_;
  Findings findings_;
  std::string found_, rest_;  // For the verdict on a port's file.
  Report report_;
  Causes causes_;
  std::shared_ptr<Network> network_;
};

}  // namespace

Checked check_file(const std::string& path, const Options& options) {
  return Inspection(options).inspect(
      [&](Findings& findings) { return FileBytes::open(path, findings); });
}

Checked check_buffer(const void* data, size_t size, const Options& options) {
  return Inspection(options).inspect(
      [&](Findings& findings) { return FileBytes::borrow(data, size, findings); });
}

}  // namespace voxrecipe
