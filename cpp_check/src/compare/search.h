// Finds a tensor's source by its values, where its name does not tell.
#pragma once

#include <set>

#include "compare/catalogue.h"
#include "compare/difference.h"

namespace voxrecipe {

class Search {
 public:
  // `tokens` is the length of the file's list of tokens, or 0.
  Search(const Catalogue& catalogue, int64_t tokens);

  // Sources that are taken are tried last, since some are equal, as norms that were never trained.
  void take(const Source& source);

  // What the tensor holds: a source, several stacked, or a run of one's rows.
  std::optional<Source> find(const Stored& stored) const;
  // A source that is not taken, and that the tensor holds in another order.
  std::optional<Source> find_reordered(const Stored& stored) const;

  // A vocabulary's table, padded with zeros or cut to the list of tokens, as the file has it.
  Source fitted(const Source& source, const Stored& stored) const;

  // The counts of attention heads that config.json has.
  const std::vector<int64_t>& heads() const { return heads_; }

 private:
  std::vector<const Source*> candidates(const Stored& stored) const;
  bool is_taken(const Source& source) const;
  std::optional<Source> find_stack(const Stored& stored,
                                   const std::vector<const Source*>& among) const;
  std::optional<Source> find_slice(const Stored& stored, const Source& whole) const;

  std::vector<std::pair<std::vector<int64_t>, const Source*>> sources_;  // With their numbers.
  int64_t tokens_;
  std::vector<int64_t> heads_;
  std::map<std::string, double> taken_;  // How far into each tensor.
};

}  // namespace voxrecipe
