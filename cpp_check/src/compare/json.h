// A JSON document, with lookups that cannot fail: what is absent is a value with nothing in it.
#pragma once

#include "findings.h"

namespace voxrecipe {

struct Json {
  std::string key;  // Under which its parent has it.
  std::optional<double> number;
  std::optional<std::string> text;
  std::vector<Json> items;  // Of an array or an object.

  // Takes only an object.
  static Result<Json> parse(std::string_view document);

  const Json& operator[](std::string_view name) const;
  // A whole number from 0 to 2^53.
  std::optional<int64_t> count() const;
};

}  // namespace voxrecipe
