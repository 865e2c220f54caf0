// How far a file's tensor is from its source, against what its type's rounding explains.
#pragma once

#include "compare/source.h"

namespace voxrecipe {

// A tensor of a GGUF file.
struct Stored {
  Source values;
  ggml_type type;
};

struct Difference {
  bool within_rounding = false;
  double error = 0;      // Relative L2. Infinite where it is no number.
  double tolerance = 0;  // The most that rounding explains, in the same measure.
  // Rows that are wrong by themselves, whatever the error of the whole.
  int64_t wrong_rows = 0, first_wrong_row = 0, last_wrong_row = 0;
};

// Whether the type can be decoded, and its rounding error is known.
bool is_comparable(ggml_type type);

// The two have the same number of values.
Difference measure(const Stored& stored, const Source& expected);

// Stops at the first wrong value, so it is cheap to ask of many sources.
bool matches(const Stored& stored, const Source& expected);

}  // namespace voxrecipe
