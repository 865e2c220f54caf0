#include "compare/coverage.h"

#include <algorithm>

#include "compare/names.h"

namespace voxrecipe {
namespace {

using Shares = std::set<std::pair<double, double>>;

bool is_whole(const Shares& shares) {
  double reached = 0;
  for (const auto& [from, to] : shares) {
    if (from <= reached) reached = std::max(reached, to);
  }
  return reached >= 1;
}

bool is_begun(const Shares& shares) { return !shares.empty() && shares.rbegin()->second > 0; }

}  // namespace

Inventory::Inventory(const Catalogue& catalogue, std::vector<const Holdings*> files,
                     const Options& options)
    : catalogue_(catalogue), files_(std::move(files)), options_(options) {}

Inventory::Model Inventory::model_of(const Holdings& file) const {
  Model model = {&file};
  for (const Holdings* other : files_) {
    const auto is_ours = [&](const std::string& name) { return file.names.count(name) > 0; };
    if (other != &file && std::none_of(other->names.begin(), other->names.end(), is_ours)) {
      model.push_back(other);
    }
  }
  return model;
}

bool Inventory::is_first_mention(const std::string& what, const Holdings& file,
                                 const Model& model) {
  const auto has_reported = [&](const Holdings* each) { return reported_.count({each, what}) > 0; };
  return std::none_of(model.begin(), model.end(), has_reported) &&
         reported_.insert({&file, what}).second;
}

void Inventory::report(const Holdings& file, Findings& findings, Coverage& coverage) {
  const Model model = model_of(file);
  std::map<std::string, Shares> held;
  std::set<std::string> present, own;
  for (const Holdings* each : model) {
    for (const Source::Use& use : each->uses) {
      held[use.tensor].insert({use.from, use.to});
      if (Catalogue::is_shared(use.tensor)) continue;
      present.insert(catalogue_.part_of(use.tensor));
      if (each == &file) own.insert(catalogue_.part_of(use.tensor));
    }
  }

  std::vector<std::string> lacking;
  for (const auto& [name, tensor] : catalogue_.checkpoint().tensors) {
    if (options_.encoder_only && catalogue_.part_of(name) != kEncoderPart) continue;
    if (!is_whole(held[name]) && !catalogue_.is_dispensable(name)) lacking.push_back(name);
  }
  std::stable_sort(lacking.begin(), lacking.end(), in_natural_order);
  coverage.missing = lacking.size();

  std::map<std::string, size_t> absent;
  for (const std::string& name : lacking) {
    const std::string part = catalogue_.part_of(name);
    if (!present.count(part)) ++absent[part];
    const auto spelt = file.spellings.find(name);
    const std::string& subject = spelt == file.spellings.end() ? name : spelt->second;
    if (!own.count(part) || !is_first_mention(subject, file, model)) continue;
    findings.fail("checkpoint.missing", subject, is_begun(held[name]) ? "partly absent" : "absent",
                  ", though the checkpoint has ", subject == name ? "it" : escaped(name),
                  " and the rest of the ", escaped(part), " is here");
  }
  for (const auto& [name, source] : file.extras_lacking) {
    const auto has_it = [&name = name](const Holdings* each) {
      return each->names.count(name) > 0;
    };
    if (std::any_of(model.begin(), model.end(), has_it)) continue;
    ++coverage.missing;
    if (!is_first_mention(name, file, model)) continue;
    findings.fail("checkpoint.missing", name, "absent, though llama.cpp needs it, from ",
                  escaped(source));
  }
  for (const auto& [part, count] : absent) {
    coverage.absent_parts.push_back(escaped(part));
    if (!is_first_mention(part, file, model)) continue;
    findings.add(options_.complete ? Status::fail : Status::pass, "checkpoint.part", part,
                 cat("no file given holds this part of the checkpoint (", count, " tensors)"));
  }
  findings.otherwise_pass("checkpoint.missing", "no part that the file holds lacks a tensor");
}

}  // namespace voxrecipe
