// The checks in order: the container, the speaker encoder, every tensor against the checkpoint,
// damage in what is not proved, and what the files lack together.
#include <ggml-cpu.h>

#include <algorithm>
#include <deque>

#include "compare/size_keys.h"
#include "encoder_check.h"
#include "scan.h"

namespace voxrecipe {
namespace {

// The checkpoint, opened once for all the files.
struct Standard {
  explicit Standard(const Options& options) {
    ggml_cpu_init();
    if (options.checkpoint.empty() && !options.reference) return;
    auto checkpoint =
        options.checkpoint.empty() ? Checkpoint() : Checkpoint::open(options.checkpoint, findings);
    if (!checkpoint) return;
    if (options.reference) checkpoint->adopt(*options.reference);
    catalogue.emplace(std::move(*checkpoint));
  }

  Findings findings;
  std::optional<Catalogue> catalogue;
};

Identity identity_of(const GgufFile& file) {
  const std::string architecture = file.text("general.architecture").value_or("");
  const uint32_t heads = file.u32(architecture + ".attention.head_count").value_or(0);
  return {architecture, file.length("tokenizer.ggml.tokens"), heads,
          file.u32(architecture + ".attention.head_count_kv").value_or(heads)};
}

// llama.cpp finds the first split by its name too.
Identity identity_of(const GgufFile& file, std::string path) {
  const size_t number = path.rfind("-of-") - 5;
  if (!file.type_of("general.architecture").empty() || path.find("-of-") == path.npos ||
      number > path.size()) {
    return identity_of(file);
  }
  Findings unreported;
  const auto bytes = FileBytes::open(path.replace(number, 5, "00001"), unreported);
  const auto first = bytes ? GgufFile::open(bytes->view(), unreported) : std::nullopt;
  return identity_of(first ? *first : file);
}

class Inspection {
 public:
  Inspection(const Options& options, const Standard& standard)
      : options_(options), catalogue_(standard.catalogue), findings_(standard.findings) {}

  // `open` gives the file's bytes, or reports why it cannot.
  template <class Open>
  std::shared_ptr<Network> inspect(const std::string& path, const Open& open) try {
    if (findings_.count(Status::fail) > 0) return nullptr;
    const std::optional<FileBytes> bytes = open(findings_);
    const auto file = bytes ? GgufFile::open(bytes->view(), findings_) : std::nullopt;
    return file ? inspect(path, *file, *bytes) : nullptr;
  } catch (const std::bad_alloc&) {
    findings_.fail("file.read", "", "out of memory");
    return nullptr;
  }

  const std::optional<Holdings>& holdings() const { return holdings_; }
  void take_stock(Inventory& inventory) {
    if (holdings_) inventory.report(*holdings_, findings_, *report_.coverage);
  }

  Report conclude() {
    if (options_.complete && options_.checkpoint.empty() && !options_.reference) {
      findings_.fail("checkpoint.read", "", "only a checkpoint can show that a file is complete");
    }
    if (holdings_) scope_.insert(scope_.begin() + coverage_sentence_, describe_coverage());
    if (scope_.empty()) scope_ = {"nothing is proved"};
    const bool warned = options_.strict && findings_.count(Status::warn) > 0;
    if (warned) scope_.push_back("Strict mode fails on warnings");
    std::string scope;
    for (const std::string& sentence : scope_) scope += (scope.empty() ? "" : ". ") + sentence;
    findings_.add(Status::pass, "scope", "", scope);
    report_.ok = findings_.count(Status::fail) == 0 && !warned;
    report_.checks = findings_.checks();
    return report_;
  }

 private:
  using Tensors = std::vector<const ggml_tensor*>;

  std::shared_ptr<Network> inspect(const std::string& path, const GgufFile& file,
                                   const FileBytes& bytes) {
    Weights weights(file, findings_);
    // A caller that wants only the encoder is told why the file has none.
    const bool wants_encoder = options_.encoder_only || holds_encoder(file, weights);
    const auto metadata = wants_encoder ? read_metadata(file, weights, findings_) : std::nullopt;
    if (wants_encoder && (!metadata || !weights.load(findings_))) return nullptr;
    if (!wants_encoder && file.tensors().empty() && !file.has_key_under("split.")) {
      findings_.fail("tensor.missing", "", "the file holds no tensors");
    }

    Tensors all(file.tensors().begin(), file.tensors().end());
    Tensors rest = wants_encoder ? weights.rest_of(file) : all;
    if (options_.encoder_only) {
      all.erase(std::remove_if(all.begin(), all.end(), [&](auto* t) { return !weights.holds(*t); }),
                all.end());
    }
    std::optional<Comparison> comparison;
    if (catalogue_) {
      comparison.emplace(all, bytes, wants_encoder ? &weights : nullptr, identity_of(file, path),
                         *catalogue_);
    }

    if (comparison) report_comparison(*comparison, file, rest);
    std::shared_ptr<Network> network;
    if (wants_encoder) {
      EncoderCheck encoder(options_, findings_, report_);
      if (comparison) encoder.rely_on(*comparison, *catalogue_, weights);
      network = encoder.inspect(file, std::move(weights), *metadata);
      scope_.push_back(encoder.scope());
    }
    coverage_sentence_ = scope_.size();
    scan(rest, bytes, wants_encoder || comparison);
    // Beside a checkpoint, a file with no encoder has its tensors proved instead.
    if (options_.max_error && (network || (!wants_encoder && !comparison)))
      check_budget(*options_.max_error);
    return network;
  }

  // Leaves in `rest` what is not proved.
  void report_comparison(const Comparison& comparison, const GgufFile& file, Tensors& rest) {
    comparison.report(options_.complete, findings_, report_);
    report_.evidence = Evidence::checkpoint;
    std::set<const ggml_tensor*> proved;
    for (const Comparison::Item& item : comparison.items()) {
      if (item.outcome == Comparison::Outcome::proved) proved.insert(item.tensor);
    }
    rest.erase(std::remove_if(rest.begin(), rest.end(), [&](auto* t) { return proved.count(t); }),
               rest.end());
    if (comparison.is_other_model()) return;
    if (!options_.encoder_only) compare_size_keys(file, catalogue_->checkpoint(), findings_);
    holdings_ = comparison.holdings();
  }

  void scan(const Tensors& rest, const FileBytes& bytes, bool others_were_checked) {
    if (rest.empty()) return;
    if (options_.encoder_only) {
      return scope_.push_back(cat("The other tensors (", rest.size(), ") were not read"));
    }
    const size_t scanned = scan_tensors(rest, bytes, findings_);
    const std::string count = cat(scanned < rest.size() ? cat(scanned, " of ") : "", rest.size());
    if (!others_were_checked) {
      scope_.push_back(
          cat("the tensors (", count,
              ") were only scanned for damage, not proved: that takes the checkpoint"));
    } else if (!catalogue_ || catalogue_->is_encoder_only()) {
      scope_.push_back(
          cat("The other tensors (", count, ") were only scanned for damage, not proved"));
    }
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

  std::string describe_coverage() const {
    const Coverage& c = *report_.coverage;
    std::string text = cat(c.proved, " of ", c.proved + c.wrong + c.unexplained,
                           " tensors proved against the checkpoint, ", c.wrong, " wrong, ",
                           c.unexplained, " unexplained, ", c.missing, " missing");
    for (const std::string& part : c.absent_parts) {
      text += (&part == &c.absent_parts.front() ? ". Wholly absent: " : ", ") + part;
    }
    if (report_.tensors.empty() || c.wrong > 0) return text;
    const TensorError& worst = report_.tensors.front();
    if (worst.error == 0) return text;
    return cat(text, ". The largest relative L2 is ", scientific(worst.error), ", in ",
               worst.tensor, " (", worst.type, ")");
  }

  const Options& options_;
  const std::optional<Catalogue>& catalogue_;
  Findings findings_;
  Report report_;
  std::optional<Holdings> holdings_;
  std::vector<std::string> scope_;  // The verdict's sentences.
  size_t coverage_sentence_ = 0;
};

// What the files lack can be told only once all are read.
std::vector<Report> conclude(std::deque<Inspection>& inspections, const Standard& standard,
                             const Options& options) {
  if (standard.catalogue) {
    std::vector<const Holdings*> files;
    for (const Inspection& inspection : inspections) {
      if (inspection.holdings()) files.push_back(&*inspection.holdings());
    }
    Inventory inventory(*standard.catalogue, files, options);
    for (Inspection& inspection : inspections) inspection.take_stock(inventory);
  }
  std::vector<Report> reports;
  for (Inspection& inspection : inspections) reports.push_back(inspection.conclude());
  return reports;
}

template <class Open>
Checked check_one(const std::string& path, const Options& options, const Open& open) {
  const Standard standard(options);
  std::deque<Inspection> inspections;
  const auto network = inspections.emplace_back(options, standard).inspect(path, open);
  const Report report = conclude(inspections, standard, options).front();
  return {report, report.ok && network ? std::optional(Encoder(network)) : std::nullopt};
}

}  // namespace

Checked check_file(const std::string& path, const Options& options) {
  return check_one(path, options,
                   [&](Findings& findings) { return FileBytes::open(path, findings); });
}

Checked check_buffer(const void* data, size_t size, const Options& options) {
  return check_one("", options,
                   [&](Findings& findings) { return FileBytes::borrow(data, size, findings); });
}

std::vector<Report> check_files(const std::vector<std::string>& paths, const Options& options) {
  const Standard standard(options);
  std::deque<Inspection> inspections;
  for (const std::string& path : paths) {
    inspections.emplace_back(options, standard).inspect(path, [&](Findings& findings) {
      return FileBytes::open(path, findings);
    });
  }
  return conclude(inspections, standard, options);
}

}  // namespace voxrecipe
