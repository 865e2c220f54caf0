// Values that are read or computed on demand, and the changes that converters make to them.
//
// Nothing is held whole, so the memory that a comparison takes does not grow with the model.
#pragma once

#include <ggml.h>

#include <functional>

#include "file_bytes.h"

namespace voxrecipe {

using Shape = std::vector<int64_t>;  // In PyTorch's order.

struct Source {
  // A tensor of the checkpoint that goes into it: all of it, or the share [from, to).
  struct Use {
    std::string tensor;
    double from = 0, to = 1;
  };

  std::string name;
  Shape shape;
  // Writes `count` values, from the `first` in row-major order.
  std::function<void(int64_t first, int64_t count, float* values)> read;
  // Lets the system take back the pages that reading has touched.
  std::function<void()> release = [] {};
  std::vector<Use> uses = {};
  float epsilon = 0x1p-23f;  // Of the type that the checkpoint keeps it in.
  float slack = 0;           // How far a converter's own arithmetic may move a value, relatively.

  // What it was before a change that the runtime needs, and what to say of a file that holds that.
  std::shared_ptr<const Source> unchanged = nullptr;
  std::string omission = {};

  int64_t size() const;
  int64_t rows() const { return shape.empty() ? 1 : shape.front(); }
  int64_t row_size() const { return size() / rows(); }
  std::vector<float> head(int64_t most) const;
  std::vector<float> values() const { return head(size()); }
};

// ---- Where values come from. No source is empty.

bool is_decodable(ggml_type type);
// `data` lies in `bytes`, at any alignment.
Source stored(std::string name, Shape shape, ggml_type type, const char* data, FileBytes bytes);
Source in_memory(std::string name, Shape shape, std::shared_ptr<const std::vector<float>> values);
Source zeros(Shape shape);

// ---- Changes of order

Source transposed(const Source& source);  // The first two axes. It must have them.
Source concatenated(const std::vector<Source>& parts);
Source sliced(const Source& source, int64_t first, Shape shape);
Source padded(const Source& source, int64_t rows);  // With rows of zeros, up to `rows`.

// Each head's two halves, shuffled row by row: transformers' rotary order to ggml's.
bool can_interleave(const Source& source, int64_t heads);
Source interleaved(const Source& source, int64_t heads);

// ---- Changes of value

Source mapped(const Source& source, std::function<float(float)> function);
// g * v / |v|, the norm being over the axes that g lacks. Nothing if the shapes do not fit.
std::optional<Source> weight_normed(const Source& v, const Source& g);
// Each row of `sums` over its count.
std::optional<Source> averaged(const Source& sums, const Source& counts);
// Each row through two linear layers with SiLU between them: weight, bias, weight, bias.
std::optional<Source> projected(const Source& table, const std::vector<Source>& layers);

// Marks `changed` as what a runtime needs in place of `original`.
Source required(Source changed, const Source& original, std::string omission);

}  // namespace voxrecipe
