// Compares each tensor of one file with its source in the checkpoint.
#pragma once

#include "compare/conventions.h"
#include "compare/coverage.h"
#include "compare/search.h"
#include "weights.h"

namespace voxrecipe {

class Comparison {
 public:
  // `outside` is a tensor of a part that the checkpoint does not have.
  enum class Outcome { proved, wrong, unexplained, outside };

  struct Item {
    const ggml_tensor* tensor;
    Stored stored;
    Outcome outcome = Outcome::unexplained;
    std::optional<Source> source = {};
    bool is_certain = false;  // As its convention.
    Difference difference = {};
    std::string cause = {};
    bool is_reordered = false;
  };

  // `encoder` is null if the file has none.
  Comparison(const std::vector<const ggml_tensor*>& tensors, const FileBytes& bytes,
             const Weights* encoder, const Identity& identity, const Catalogue& catalogue);

  // From the largest error down.
  const std::vector<Item>& items() const { return items_; }
  bool is_other_model() const { return !other_model_.empty(); }

  // With `complete`, what is unexplained fails.
  void report(bool complete, Findings& findings, Report& report) const;
  Holdings holdings() const;

 private:
  void assign(Item& item, const Source& source, bool is_certain);
  void assign_by_name(Item& item, const Weights* encoder);
  void assign_by_values(Item& item);
  void hold_to_neighbours(const std::vector<Item*>& group);
  void hold_to_role(Item& item) const;
  void diagnose(Item& item) const;
  std::string recognise_other_tensor(const Item& item) const;
  void doubt_uniform_orders();
  std::string describe_other_model() const;

  const Catalogue& catalogue_;
  std::vector<Convention> conventions_;
  Search search_;
  std::vector<Item> items_;
  std::string other_model_;
};

}  // namespace voxrecipe
