// Tensors' names as patterns: "blk.3.attn_q.weight" is "blk.#.attn_q.weight" with the numbers [3].
#pragma once

#include "findings.h"

namespace voxrecipe {

struct Numbered {
  explicit Numbered(std::string_view name);
  Numbered(std::string pattern, std::vector<int64_t> numbers);

  std::string name() const;

  std::string pattern;
  std::vector<int64_t> numbers;
};

// Layer 2 before layer 10.
bool in_natural_order(std::string_view first, std::string_view second);

// In `from`, # matches a number, and a last * any text. They fill the same signs of `to`, in order.
std::optional<std::string> renamed(std::string_view name, std::string_view from,
                                   std::string_view to);

// Without what wrappers put before a name: "module.", "model.", "transformer." and the like.
std::string_view unwrapped(std::string_view name);

}  // namespace voxrecipe
