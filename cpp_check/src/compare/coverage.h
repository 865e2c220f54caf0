// What the checkpoint has and the files lack.
#pragma once

#include <set>

#include "compare/catalogue.h"

namespace voxrecipe {

// What one file has taken from the checkpoint.
struct Holdings {
  std::set<std::string> names;
  std::vector<Source::Use> uses;
  // By the checkpoint's name: what the file would call a tensor that it does not have.
  std::map<std::string, std::string> spellings;
  // By the file's name: the extras of its convention that it does not have, and their sources.
  std::map<std::string, std::string> extras_lacking;
};

// Files given together are one model. Those that share a tensor's name are alternatives, though,
// such as two quantisations, and one does not make up for the other.
class Inventory {
 public:
  Inventory(const Catalogue& catalogue, std::vector<const Holdings*> files, const Options& options);

  // A part that is half there fails. One that is absent fails only with Options::complete.
  // What an earlier file of the same model has reported is counted, and not reported again.
  void report(const Holdings& file, Findings& findings, Coverage& coverage);

 private:
  using Model = std::vector<const Holdings*>;
  Model model_of(const Holdings& file) const;
  bool is_first_mention(const std::string& what, const Holdings& file, const Model& model);

  const Catalogue& catalogue_;
  Model files_;
  const Options& options_;
  std::set<std::pair<const Holdings*, std::string>> reported_;
};

}  // namespace voxrecipe
