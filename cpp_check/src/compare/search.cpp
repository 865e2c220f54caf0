#include "compare/search.h"

#include <algorithm>
#include <cmath>

#include "compare/diagnosis.h"
#include "compare/names.h"

namespace voxrecipe {
namespace {

constexpr int64_t kMostPieces = 512;

void collect_heads(const Json& json, std::set<int64_t>& heads) {
  for (const Json& item : json.items) {
    const bool counts_heads =
        item.key == "num_attention_heads" || item.key == "num_key_value_heads";
    if (counts_heads && item.count() && heads.size() < 8) heads.insert(*item.count());
    collect_heads(item, heads);
  }
}

// Pieces are cut between rows, and so between quantised blocks.
int64_t width_of(const Stored& stored) {
  return stored.values.shape.size() > 1 ? stored.values.shape.back() : ggml_blck_size(stored.type);
}

}  // namespace

Search::Search(const Catalogue& catalogue, int64_t tokens) : tokens_(tokens) {
  for (const auto& [name, source] : catalogue.sources()) {
    sources_.emplace_back(Numbered(name).numbers, &source);
  }
  std::set<int64_t> heads;
  collect_heads(catalogue.config(), heads);
  heads_.assign(heads.begin(), heads.end());
}

void Search::take(const Source& source) {
  for (const Source::Use& use : source.uses) taken_[use.tensor] = use.to;
}

bool Search::is_taken(const Source& source) const {
  return taken_.count(source.uses.front().tensor) > 0;
}

std::vector<const Source*> Search::candidates(const Stored& stored) const {
  const std::vector<int64_t> numbers = Numbered(stored.values.name).numbers;
  std::vector<const Source*> by_rank[4];
  for (const auto& [own_numbers, source] : sources_) {
    by_rank[2 * is_taken(*source) + (own_numbers != numbers)].push_back(source);
  }
  std::vector<const Source*> all;
  for (const auto& sources : by_rank) all.insert(all.end(), sources.begin(), sources.end());
  return all;
}

Source Search::fitted(const Source& source, const Stored& stored) const {
  const auto mentions = [&](const char* word) {
    return source.name.find(word) != source.name.npos;
  };
  const int64_t rows = stored.values.rows();
  if (!(mentions("embed") || mentions("wte") || mentions("lm_head")) || source.shape.empty() ||
      source.row_size() != stored.values.row_size()) {
    return source;
  }
  if (rows > source.rows()) return padded(source, rows);
  if (rows == source.rows() || rows != tokens_) return source;
  Source cut = sliced(source, 0, stored.values.shape);
  cut.uses = source.uses;  // No token reaches the other rows.
  return cut;
}

std::optional<Source> Search::find(const Stored& stored) const {
  const std::vector<const Source*> among = candidates(stored);
  for (const Source* source : among) {
    if (matches(stored, *source)) return *source;
  }
  for (const Source* source : among) {
    if (source->size() == stored.values.size() || source->row_size() != stored.values.row_size())
      continue;
    if (Source table = fitted(*source, stored); matches(stored, table)) return table;
    if (auto slice = find_slice(stored, *source)) return slice;
  }
  return find_stack(stored, among);
}

std::optional<Source> Search::find_stack(const Stored& stored,
                                         const std::vector<const Source*>& among) const {
  constexpr int64_t kFewestToTell = 8;
  const int64_t size = stored.values.size(), width = width_of(stored);
  std::vector<Source> pieces;
  std::set<const Source*> used;
  for (int64_t first = 0; first < size; first += pieces.back().size()) {
    const auto next = std::find_if(among.begin(), among.end(), [&](const Source* piece) {
      const int64_t count = piece->size();
      if (count < kFewestToTell || count % width != 0 || count > size - first) return false;
      return !used.count(piece) &&
             matches({sliced(stored.values, first, {count / width, width}), stored.type}, *piece);
    });
    if (next == among.end() || pieces.size() == kMostPieces) return {};
    used.insert(*next);
    pieces.push_back(**next);
  }
  Source stack = concatenated(pieces);
  stack.shape = stored.values.shape;
  return stack;
}

std::optional<Source> Search::find_slice(const Stored& stored, const Source& whole) const {
  const int64_t size = stored.values.size(), last = whole.size() - size;
  if (last <= 0) return {};
  std::set<int64_t> starts = {0, last};
  if (is_taken(whole))
    starts.insert(std::llround(taken_.at(whole.uses.front().tensor) * whole.size()));
  if (last % size == 0 && last / size < kMostPieces / 8) {
    for (int64_t start = size; start < last; start += size) starts.insert(start);
  }
  for (const int64_t start : starts) {
    if (start > last) break;
    if (Source slice = sliced(whole, start, stored.values.shape); matches(stored, slice))
      return slice;
  }
  return {};
}

std::optional<Source> Search::find_reordered(const Stored& stored) const {
  for (const Source* source : candidates(stored)) {
    if (!is_taken(*source) && !recognise_order(stored, *source, heads_).empty()) return *source;
  }
  return {};
}

}  // namespace voxrecipe
