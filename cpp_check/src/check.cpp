// The checks in order: container, keys, shapes, values, origin, and the computation itself.
#include <ggml-cpu.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "bounds.h"
#include "parity.h"
#include "values.h"

namespace voxrecipe {
namespace {

class Inspection {
 public:
  explicit Inspection(const Options& options) : options_(options) {}

  Findings findings;

  void inspect(uint64_t size, const std::function<bool(char*)>& fill) try {
    ggml_cpu_init();
    auto file = GgufFile::open(size, fill, findings);
    const auto metadata = file ? read_metadata(*file, findings) : std::nullopt;
    if (!metadata) return;
    Architecture model = infer_architecture(*file, *metadata, findings);
    check_values(*file, findings);
    const bool runnable = findings.count(Status::fail) == constant_weights();

    const auto record = read_record(*file, model, findings);
    compare_with_origin(*file, model, record);
    if (!runnable) return;
    network_ = std::make_shared<Network>(std::move(*file), std::move(model));
    run(record);
  } catch (const std::bad_alloc&) {
    findings.fail("file.read", "", "out of memory");
  }

  Checked conclude() {
    if (options_.max_error && network_) check_budget(*options_.max_error);
    const bool failed = findings.count(Status::fail) > 0;
    const bool warned = options_.strict && findings.count(Status::warn) > 0;
    findings.add(Status::pass, "scope", "",
                 scope() + (warned ? ". Strict mode fails on warnings" : ""));
    report_.ok = !failed && !warned;
    report_.checks = findings.checks();
    return {report_, report_.ok ? std::optional(Encoder(network_)) : std::nullopt};
  }

 private:
  // These fail, but unlike every other failure so far they do not keep the model from running.
  size_t constant_weights() const {
    return std::count_if(findings.checks().begin(), findings.checks().end(), [](const Check& c) {
      return c.status == Status::fail && c.id == "tensor.constant";
    });
  }

  void compare_with_origin(const GgufFile& file, const Architecture& model,
                           const std::optional<Record>& record) {
    if (const Reference* checkpoint = options_.reference) {
      compare_with_checkpoint(file, model, *checkpoint, causes_, findings);
      if (record && record->source_sha256 != checkpoint->sha256) {
        findings.warn("checkpoint.source", "voxrecipe.source.sha256",
                      "the file was exported from other weights than this checkpoint's");
      }
    }
    if (record) {
      // Where the checkpoint has named the causes, the record would only name them again.
      Causes repeated;
      compare_with_record(file, model, *record, causes_.empty() ? causes_ : repeated, findings);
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
    if (trials.empty()) return check_finite_output(*network_, findings);

    report_.layers = check_parity(*network_, trials, causes_, findings);
    if (!report_.layers.empty()) report_.evidence = evidence;
  }

  bool fits(const Probe& stored) {
    const int64_t frames = network_->front_end().frames_in(stored.audio.size());
    if (frames <= bounds::kStoredProbeFrames) return true;
    findings.fail("parity.probe", kProbeAudioKey, "gives ", frames, " frames; the limit is ",
                  bounds::kStoredProbeFrames);
    return false;
  }

  void check_budget(double budget) {
    if (report_.layers.empty()) {
      return findings.fail("parity.budget", "embedding", "there is nothing to measure the error ",
                           "against. Give the checkpoint, or drop max_error");
    }
    const double error = report_.layers.back().error;
    const bool only_rounding = findings.count(Status::fail) == 0;
    findings.add(error <= budget ? Status::pass : Status::fail, "parity.budget", "embedding",
                 cat("relative L2 ", scientific(error), ", max_error ", scientific(budget),
                     only_rounding && error > budget ? ". Export with a finer type" : ""));
  }

  std::string scope() const {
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
  Report report_;
  Causes causes_;
  std::shared_ptr<Network> network_;
};

}  // namespace

Checked check_file(const std::string& path, const Options& options) {
  Inspection inspection(options);
  // This also refuses pipes and devices, which might never end.
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) {
    inspection.findings.fail("file.read", "", "not a regular file: ", error.message());
    return inspection.conclude();
  }
  inspection.inspect(size, [&](char* bytes) {
    errno = 0;
    if (std::ifstream(path, std::ios::binary).read(bytes, size)) return true;
    inspection.findings.fail("file.read", "", errno ? std::strerror(errno) : "it ends early");
    return false;
  });
  return inspection.conclude();
}

Checked check_buffer(const void* data, size_t size, const Options& options) {
  Inspection inspection(options);
  inspection.inspect(size, [&](char* bytes) {
    std::copy_n(static_cast<const char*>(data), size, bytes);
    return true;
  });
  return inspection.conclude();
}

}  // namespace voxrecipe
