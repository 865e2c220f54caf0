#include "compare/comparison.h"

#include <algorithm>
#include <cmath>

#include "compare/diagnosis.h"
#include "compare/names.h"

namespace voxrecipe {
namespace {

using Item = Comparison::Item;
using Outcome = Comparison::Outcome;

Convention encoder_convention(const Weights& encoder, const Catalogue& catalogue) {
  Convention convention;
  for (const auto& [role, name] : encoder.layout().name_by_role) {
    if (const Source* source = catalogue.find(*catalogue.encoder_prefix() + role)) {
      convention.sources[encoder.name_of(role)] = *source;
    }
  }
  return convention;
}

bool is_readable(const Item& item) { return item.tensor->data && is_comparable(item.stored.type); }

std::vector<std::string> tensors_in(const Source& source) {
  std::vector<std::string> names;
  for (const Source::Use& use : source.uses) names.push_back(use.tensor);
  return names;
}

// Numbered tables are stacked by their numbers, whatever a file calls the stack.
Source in_order(const Source& stack, const Catalogue& catalogue) {
  std::vector<std::string> names = tensors_in(stack);
  std::sort(names.begin(), names.end(), in_natural_order);
  std::vector<Source> pieces;
  for (const std::string& name : names) {
    if (Numbered(name).pattern != Numbered(names.front()).pattern) return stack;
    pieces.push_back(*catalogue.find(name));
  }
  return pieces.size() > 1 ? concatenated(pieces) : stack;
}

template <class Items>
std::map<std::string, std::vector<Item*>> by_pattern(Items& items) {
  std::map<std::string, std::vector<Item*>> groups;
  for (Item& item : items) groups[Numbered(item.tensor->name).pattern].push_back(&item);
  return groups;
}

std::string describe(const Item& item) {
  const Source& source = *item.source;
  const std::string cause = item.cause.empty() ? "" : ": " + item.cause;
  if (!is_reshape(item.stored.values.shape, source.shape)) {
    return cat(listed(item.stored.values.shape), ", but ", escaped(source.name), " gives ",
               listed(source.shape), cause);
  }
  if (item.difference.within_rounding) return item.cause;
  const double error = item.difference.error;
  return cat("differs from ", escaped(source.name), " by more than ",
             ggml_type_name(item.stored.type), " rounding",
             std::isinf(error) ? "" : cat(" (relative L2 ", scientific(error), ")"), cause);
}

}  // namespace

Comparison::Comparison(const std::vector<const ggml_tensor*>& tensors, const FileBytes& bytes,
                       const Weights* encoder, const Identity& identity, const Catalogue& catalogue)
    : catalogue_(catalogue),
      conventions_(conventions_for(catalogue, identity)),
      search_(catalogue, identity.tokens) {
  if (encoder && catalogue.encoder_prefix()) {
    conventions_.insert(conventions_.begin(), encoder_convention(*encoder, catalogue));
  }
  for (const ggml_tensor* tensor : tensors) {
    const char* data = static_cast<const char*>(tensor->data);
    const Source values = stored(tensor->name, shape_of(*tensor), tensor->type, data, bytes);
    items_.push_back({tensor, {values, tensor->type}});
    assign_by_name(items_.back(), encoder);
  }

  // Names first, so that the search knows which sources are still free.
  std::vector<std::reference_wrapper<Item>> unnamed;
  for (Item& item : items_) {
    if (!item.source && item.outcome != Outcome::outside && is_readable(item))
      unnamed.push_back(item);
  }
  for (Item& item : unnamed) assign_by_values(item);
  for (const auto& [pattern, group] : by_pattern(unnamed)) hold_to_neighbours(group);
  for (Item& item : unnamed) hold_to_role(item);

  for (Item& item : items_) {
    if (item.outcome == Outcome::wrong && item.cause.empty()) diagnose(item);
  }
  doubt_uniform_orders();
  std::stable_sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
    return a.difference.error > b.difference.error;
  });
  other_model_ = describe_other_model();
}

void Comparison::assign(Item& item, const Source& source, bool is_certain) {
  item.source = search_.fitted(source, item.stored);
  item.is_certain = is_certain;
  search_.take(*item.source);
  if (!is_readable(item)) return;
  const bool same_size = item.source->size() == item.stored.values.size();
  item.difference = same_size ? measure(item.stored, *item.source) : Difference{false, INFINITY};
  const bool is_right =
      item.difference.within_rounding && is_reshape(item.stored.values.shape, item.source->shape);
  item.outcome = is_right ? Outcome::proved : Outcome::wrong;
}

void Comparison::assign_by_name(Item& item, const Weights* encoder) {
  const Convention* best = nullptr;
  const auto fits = [&](const Convention& convention) {
    return convention.sources.at(item.tensor->name).size() == item.stored.values.size();
  };
  for (const Convention& convention : conventions_) {
    if (!convention.sources.count(item.tensor->name)) continue;
    if (!best || (!fits(*best) && fits(convention))) best = &convention;
  }
  if (best) return assign(item, best->sources.at(item.tensor->name), best->is_certain);

  const char* part = part_named(item.tensor->name);
  const bool is_encoders = encoder && encoder->holds(*item.tensor);
  if (encoder && !is_encoders && catalogue_.is_encoder_only()) {
    item.outcome = Outcome::outside;
  } else if (part && catalogue_.has_part("talker") && !catalogue_.has_part(part)) {
    item.outcome = Outcome::outside;
  }
}

void Comparison::assign_by_values(Item& item) {
  if (const auto found = search_.find(item.stored)) {
    assign(item, in_order(*found, catalogue_), false);
  } else if (const auto reordered = search_.find_reordered(item.stored)) {
    assign(item, *reordered, false);
  }
}

// Tensors whose names differ only in their numbers come from sources whose names do, in step. So
// the majority's rule says what each should hold, even where no convention is known.
void Comparison::hold_to_neighbours(const std::vector<Item*>& group) {
  using Numbers = std::vector<int64_t>;
  std::map<std::string, std::vector<std::pair<Numbers, Numbers>>> by_source;
  size_t voters = 0;
  for (const Item* item : group) {
    if (!item->source || item->source->uses.size() != 1) continue;
    const Numbered own(item->tensor->name), source(item->source->name);
    if (own.numbers.size() != source.numbers.size()) continue;
    by_source[source.pattern].emplace_back(own.numbers, source.numbers);
    ++voters;
  }
  for (const auto& [pattern, pairs] : by_source) {
    std::map<Numbers, size_t> votes;
    std::multiset<Numbers> own_places, source_places;
    for (auto [own, source] : pairs) {
      own_places.insert(own);
      source_places.insert(source);
      std::transform(source.begin(), source.end(), own.begin(), source.begin(), std::minus());
      ++votes[source];
    }
    // The same places in another order are layers that were mixed up.
    if (own_places == source_places) votes = {{Numbers(pairs.front().first.size()), pairs.size()}};
    for (const auto& [shift, count] : votes) {
      if (2 * count <= voters) continue;
      for (Item* item : group) {
        Numbers numbers = Numbered(item->tensor->name).numbers;
        if (numbers.size() != shift.size()) continue;
        std::transform(numbers.begin(), numbers.end(), shift.begin(), numbers.begin(), std::plus());
        const Source* due = catalogue_.find(Numbered(pattern, numbers).name());
        const bool has_it = due && item->source && item->source->name == due->name;
        if (due && !has_it && due->size() == item->stored.values.size()) assign(*item, *due, false);
      }
    }
  }
}

// A name that no convention gives may still state a role, or be a known one in a layer too many.
void Comparison::hold_to_role(Item& item) const {
  if (item.outcome != Outcome::proved || item.source->uses.size() != 1) return;
  const std::string role = layer_role(item.tensor->name), held = layer_role(item.source->name);
  const std::string pattern = Numbered(item.tensor->name).pattern;
  const auto belongs_elsewhere = [&](const Convention& convention) {
    return std::any_of(
        convention.sources.begin(), convention.sources.end(), [&](const auto& entry) {
          return entry.second.name == item.source->name && Numbered(entry.first).pattern == pattern;
        });
  };
  const bool wrong_role = !role.empty() && !held.empty() && role != held;
  if (wrong_role || std::any_of(conventions_.begin(), conventions_.end(), belongs_elsewhere)) {
    item.outcome = Outcome::wrong;
    item.cause = cat("holds the values of ", escaped(item.source->name), ", which has another ",
                     wrong_role ? "role" : "layer");
  }
}

void Comparison::diagnose(Item& item) const {
  const Source& source = *item.source;
  const Stored& stored = item.stored;
  const bool same_size = source.size() == stored.values.size();
  std::string& cause = item.cause;
  if (item.difference.within_rounding) {
    cause = "the axes are relabelled, and the values were not moved";
  } else if (source.unchanged && matches(stored, *source.unchanged)) {
    cause = source.omission;
  } else if (!(cause = recognise_order(stored, source, search_.heads())).empty()) {
    item.is_reordered = true;
  }
  if (cause.empty() && same_size) cause = recognise_damage(stored, source, item.difference);
  if (cause.empty()) cause = recognise_other_tensor(item);
  if (cause.empty() && same_size) cause = recognise_loss(stored, source, item.difference);
}

std::string Comparison::recognise_other_tensor(const Item& item) const {
  for (const Item& other : items_) {
    if (&other == &item || !other.source || !matches(item.stored, *other.source)) continue;
    const bool mutual = is_readable(other) && matches(other.stored, *item.source);
    return cat(mutual ? "swapped with " : "holds the values of ", escaped(other.tensor->name));
  }
  const std::optional<Source> found = search_.find(item.stored);
  if (!found) return "";
  const auto held = tensors_in(*found), due = tensors_in(*item.source);
  if (!std::is_permutation(held.begin(), held.end(), due.begin(), due.end())) {
    return "holds the values of " + escaped(found->name);
  }
  return found->size() != item.source->size() ? "only some of its rows"
         : held.size() > 1                    ? "stacked in the wrong order"
                                              : "other rows of the same tensor";
}

// Where every layer has the same other order, an unknown runtime may well need it.
void Comparison::doubt_uniform_orders() {
  for (const auto& [pattern, group] : by_pattern(items_)) {
    const auto is_alike = [&group = group](const Item* item) {
      return item->is_reordered && !item->is_certain && item->cause == group.front()->cause;
    };
    if (group.size() < 2 || !std::all_of(group.begin(), group.end(), is_alike)) continue;
    for (Item* item : group) item->outcome = Outcome::unexplained;
  }
}

// Not where a few tensors are wrong, and not where the many share a known cause.
std::string Comparison::describe_other_model() const {
  size_t judged = 0, strangers = 0, exact = 0, exact_strangers = 0, outside = 0;
  std::vector<double> errors;
  for (const Item& item : items_) {
    outside += item.outcome == Outcome::outside;
    if (item.outcome == Outcome::outside || !is_readable(item)) continue;
    const bool is_stranger = item.outcome != Outcome::proved && item.cause.empty();
    const bool is_exact = item.is_certain && item.stored.type == GGML_TYPE_F32;
    ++judged, strangers += is_stranger, exact += is_exact,
        exact_strangers += is_exact && is_stranger;
    if (is_stranger && item.source) errors.push_back(item.difference.error);
  }
  // A coarse type hides a fine-tuning, which then shows in the norms alone.
  constexpr size_t kMany = 8;
  const bool most = 2 * strangers > judged && (strangers >= kMany || strangers == judged);
  const bool most_exact = 2 * exact_strangers > exact && exact_strangers >= kMany;
  if (!most && !most_exact && (outside == 0 || outside < items_.size())) return "";
  const double median = 2 * errors.size() > strangers ? errors[errors.size() / 2] : INFINITY;
  return cat(strangers + outside, " of the file's ", items_.size(), " tensors ",
             median < 0.5
                 ? cat("are near the checkpoint's but not equal, by a median relative L2 of ",
                       scientific(median), ". It is another revision or fine-tuning, or ",
                       "the file was quantised twice")
                 : "are not the checkpoint's. It is of another model",
             ". Give the checkpoint that the file was converted from");
}

void Comparison::report(bool complete, Findings& findings, Report& report) const {
  Coverage& coverage = report.coverage.emplace();
  size_t outside = 0;
  for (const Item& item : items_) {
    const bool proved = item.outcome == Outcome::proved, wrong = item.outcome == Outcome::wrong;
    ++(proved ? coverage.proved : wrong ? coverage.wrong : coverage.unexplained);
    outside += item.outcome == Outcome::outside;
    if (proved || wrong) {
      report.tensors.push_back({escaped(item.tensor->name), escaped(item.source->name),
                                ggml_type_name(item.stored.type), item.difference.error,
                                item.difference.tolerance, proved});
    }
    // A tensor that is cut short has a finding already.
    if (proved || item.outcome == Outcome::outside || is_other_model() || !item.tensor->data)
      continue;
    if (wrong) {
      findings.fail("checkpoint.values", item.tensor->name, describe(item));
      continue;
    }
    findings.add(
        complete ? Status::fail : Status::warn, "checkpoint.unexplained", item.tensor->name,
        !is_readable(item) ? cat(ggml_type_name(item.stored.type), " cannot be compared")
        : item.source ? cat("holds ", escaped(item.source->name), ", ", item.cause, ". So does ",
                            "every layer, and whether this file's runtime needs that is not known")
                      : "nothing in the checkpoint has its name or its values");
  }
  if (is_other_model()) return findings.fail("checkpoint.model", "", other_model_);
  if (outside > 0) {
    findings.add(complete ? Status::fail : Status::pass, "checkpoint.unexplained", "",
                 cat(outside, " tensors are of parts that the checkpoint does not have"));
  }
  findings.otherwise_pass("checkpoint.values", coverage.proved,
                          " tensors hold the checkpoint's values, to within rounding");
}

Holdings Comparison::holdings() const {
  Holdings holdings;
  std::set<std::string> patterns;
  for (const Item& item : items_) {
    holdings.names.insert(item.tensor->name);
    patterns.insert(Numbered(item.tensor->name).pattern);
    if (item.source) {
      holdings.uses.insert(holdings.uses.end(), item.source->uses.begin(), item.source->uses.end());
    }
  }
  // A tensor that is absent is spelt as its neighbours are, or else as most of the file is.
  std::map<std::string, std::pair<bool, size_t>> ranks;
  for (const Convention& convention : conventions_) {
    size_t followed = 0;
    for (const std::string& name : holdings.names) followed += convention.sources.count(name);
    if (followed == 0) continue;
    for (const auto& [name, source] : convention.sources) {
      if (holdings.names.count(name)) continue;
      if (source.uses.empty()) holdings.extras_lacking[name] = source.name;
      const std::pair rank(patterns.count(Numbered(name).pattern) > 0, followed);
      for (const Source::Use& use : source.uses) {
        if (use.to == 0 || rank <= ranks[use.tensor]) continue;
        ranks[use.tensor] = rank;
        holdings.spellings[use.tensor] = name;
      }
    }
  }
  return holdings;
}

}  // namespace voxrecipe
