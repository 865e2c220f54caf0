#include "compare/source.h"

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>

namespace voxrecipe {
namespace {

template <class Number>
void widen(const char* data, int64_t count, float* values) {
  for (int64_t i = 0; i < count; ++i) {
    Number number;
    std::memcpy(&number, data + i * sizeof number, sizeof number);
    values[i] = static_cast<float>(number);
  }
}

// `count` is a whole number of blocks.
void decode(ggml_type type, const char* data, int64_t count, float* values) {
  if (type == GGML_TYPE_F32) return widen<float>(data, count, values);
  if (type == GGML_TYPE_F64) return widen<double>(data, count, values);
  if (type == GGML_TYPE_I8) return widen<int8_t>(data, count, values);
  if (type == GGML_TYPE_I16) return widen<int16_t>(data, count, values);
  if (type == GGML_TYPE_I32) return widen<int32_t>(data, count, values);
  if (type == GGML_TYPE_I64) return widen<int64_t>(data, count, values);

  std::vector<char> aligned;
  if (reinterpret_cast<uintptr_t>(data) % alignof(ggml_fp16_t) != 0) {
    aligned.assign(data, data + ggml_row_size(type, count));
    data = aligned.data();
  }
  // The generic conversions of these two are scalar.
  if (type == GGML_TYPE_F16) {
    ggml_cpu_fp16_to_fp32(reinterpret_cast<const ggml_fp16_t*>(data), values, count);
  } else if (type == GGML_TYPE_BF16) {
    ggml_cpu_bf16_to_fp32(reinterpret_cast<const ggml_bf16_t*>(data), values, count);
  } else {
    ggml_get_type_traits(type)->to_float(data, values, count);
  }
}

// Calls `read(piece, offset in it, count, values)` for each piece of `length` that a range meets.
template <class Read>
void by_pieces(int64_t length, int64_t first, int64_t count, float* values, const Read& read) {
  while (count > 0) {
    const int64_t offset = first % length, taken = std::min(count, length - offset);
    read(first / length, offset, taken, values);
    first += taken, values += taken, count -= taken;
  }
}

// A source with the origin of `inputs`, whose shape and values are the caller's to set.
Source made_from(const std::vector<Source>& inputs) {
  Source result{inputs.front().name, inputs.front().shape, nullptr};
  std::vector<std::function<void()>> releases;
  for (const Source& input : inputs) {
    result.uses.insert(result.uses.end(), input.uses.begin(), input.uses.end());
    result.epsilon = std::max(result.epsilon, input.epsilon);
    result.slack = std::max(result.slack, input.slack);
    releases.push_back(input.release);
  }
  result.release = [releases] {
    for (const auto& release : releases) release();
  };
  return result;
}

// Converters compute in f32 or in the checkpoint's own type, over a few roundings.
constexpr float kF32Slack = 2e-5f;
Source computed_from(const std::vector<Source>& inputs) {
  Source result = made_from(inputs);
  result.slack = std::max(kF32Slack, 2 * result.epsilon);
  return result;
}

// Multiplies each run of `run` values by the next factor, cyclically. They are found at first use.
Source rescaled(Source result, const Source& source, int64_t run,
                std::function<std::vector<float>()> find_factors) {
  const auto factors = std::make_shared<std::vector<float>>();
  result.read = [=, read = source.read](int64_t first, int64_t count, float* values) {
    if (factors->empty()) *factors = find_factors();
    read(first, count, values);
    by_pieces(run, first, count, values, [&](int64_t piece, int64_t, int64_t taken, float* part) {
      const float factor = (*factors)[piece % factors->size()];
      for (int64_t i = 0; i < taken; ++i) part[i] *= factor;
    });
  };
  return result;
}

// The published text table takes two teraflops to project, so ggml does it, on every core.
class Projection {
 public:
  Projection(Source table, std::vector<Source> layers)
      : table_(std::move(table)), layers_(std::move(layers)) {}

  const float* row(int64_t index) {
    if (!context_) build();
    if (index / kBand != band_) compute(index / kBand);
    return ggml_get_data_f32(output_) + index % kBand * output_->ne[0];
  }

 private:
  static constexpr int64_t kBand = 256;

  void build() {
    int64_t floats = kBand * (table_.row_size() + layers_[0].rows() + layers_[2].rows());
    for (const Source& layer : layers_) floats += layer.size();
    memory_.resize(floats + (1 << 18));
    context_.reset(ggml_init({memory_.size() * sizeof(float), memory_.data(), false}));
    ggml_context* context = context_.get();
    const auto linear = [&](const Source& weight, const Source& bias, ggml_tensor* x) {
      ggml_tensor* w = ggml_new_tensor_2d(context, GGML_TYPE_F32, x->ne[0], weight.rows());
      ggml_tensor* b = ggml_new_tensor_1d(context, GGML_TYPE_F32, weight.rows());
      weight.read(0, weight.size(), ggml_get_data_f32(w));
      bias.read(0, bias.size(), ggml_get_data_f32(b));
      return ggml_add_inplace(context, ggml_mul_mat(context, w, x), b);
    };
    input_ = ggml_new_tensor_2d(context, GGML_TYPE_F32, table_.row_size(), kBand);
    ggml_tensor* hidden = ggml_silu_inplace(context, linear(layers_[0], layers_[1], input_));
    output_ = linear(layers_[2], layers_[3], hidden);
    graph_ = ggml_new_graph(context);
    ggml_build_forward_expand(graph_, output_);
  }

  void compute(int64_t band) {
    const int64_t width = table_.row_size(), rows = std::min(kBand, table_.rows() - band * kBand);
    table_.read(band * kBand * width, rows * width, ggml_get_data_f32(input_));
    const bool repays_threads = layers_[0].size() >= 1 << 20;
    const int threads =
        repays_threads ? std::clamp<int>(std::thread::hardware_concurrency(), 1, 8) : 1;
    ggml_cplan plan = ggml_graph_plan(graph_, threads, nullptr);
    std::vector<uint8_t> scratch(plan.work_size);
    plan.work_data = scratch.data();
    ggml_graph_compute(graph_, &plan);
    band_ = band;
  }

  Source table_;
  std::vector<Source> layers_;
  std::vector<float> memory_;
  ggml_context_ptr context_;
  ggml_cgraph* graph_ = nullptr;
  ggml_tensor *input_ = nullptr, *output_ = nullptr;
  int64_t band_ = -1;
};

}  // namespace

int64_t Source::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::vector<float> Source::head(int64_t most) const {
  std::vector<float> values(std::min(most, size()));
  read(0, values.size(), values.data());
  release();
  return values;
}

bool is_decodable(ggml_type type) {
  return !ggml_is_quantized(type) || ggml_get_type_traits(type)->to_float;
}

Source stored(std::string name, Shape shape, ggml_type type, const char* data, FileBytes bytes) {
  Source source{std::move(name), std::move(shape), nullptr};
  const int64_t block = ggml_blck_size(type), block_bytes = ggml_type_size(type);
  source.read = [=](int64_t first, int64_t count, float* values) {
    const char* start = data + first / block * block_bytes;
    if (first % block == 0 && count % block == 0) return decode(type, start, count, values);
    std::vector<float> whole((first % block + count + block - 1) / block * block);
    decode(type, start, whole.size(), whole.data());
    std::copy_n(whole.begin() + first % block, count, values);
  };
  const std::string_view span(data, source.size() / block * block_bytes);
  source.release = [bytes = std::move(bytes), span] { bytes.release(span); };
  source.uses = {{source.name}};
  if (type == GGML_TYPE_F16) source.epsilon = 0x1p-10f;
  if (type == GGML_TYPE_BF16) source.epsilon = 0x1p-7f;
  return source;
}

Source in_memory(std::string name, Shape shape, std::shared_ptr<const std::vector<float>> values) {
  Source source{std::move(name), std::move(shape), [values](int64_t first, int64_t n, float* out) {
                  std::copy_n(values->begin() + first, n, out);
                }};
  source.uses = {{source.name}};
  return source;
}

Source zeros(Shape shape) {
  return {"", std::move(shape), [](int64_t, int64_t n, float* out) { std::fill_n(out, n, 0.f); }};
}

Source transposed(const Source& source) {
  Source result = made_from({source});
  std::swap(result.shape[0], result.shape[1]);
  const int64_t rows = source.shape[0], columns = source.shape[1];
  const int64_t cell = source.size() / rows / columns, line = rows * cell;
  result.read = [=, read = source.read](int64_t first, int64_t count, float* values) {
    // The range is a band of the source's columns. Reading it row by row keeps to the cache.
    const int64_t left = first / line, width = (first + count - 1) / line - left + 1;
    const int64_t top = width == 1 ? first % line / cell : 0;
    const int64_t bottom = width == 1 ? (first + count - 1) % line / cell + 1 : rows;
    std::vector<float> band(width * cell);
    for (int64_t row = top; row < bottom; ++row) {
      read((row * columns + left) * cell, band.size(), band.data());
      for (int64_t column = 0; column < width; ++column) {
        for (int64_t k = 0; k < cell; ++k) {
          const int64_t at = (left + column) * line + row * cell + k - first;
          if (at >= 0 && at < count) values[at] = band[column * cell + k];
        }
      }
    }
  };
  return result;
}

Source concatenated(const std::vector<Source>& parts) {
  if (parts.size() == 1) return parts.front();
  Source result = made_from(parts);
  result.name = cat(parts.front().name, " and ",
                    parts.size() == 2 ? parts.back().name : cat(parts.size() - 1, " more"));
  int64_t size = 0;
  bool same_rows = true;
  std::vector<Source> unchanged;
  for (const Source& part : parts) {
    size += part.size();
    same_rows &= part.row_size() == parts.front().row_size();
    unchanged.push_back(part.unchanged ? *part.unchanged : part);
    if (part.unchanged) result.omission = part.omission;
  }
  if (!result.omission.empty())
    result.unchanged = std::make_shared<Source>(concatenated(unchanged));
  if (same_rows && !result.shape.empty()) {
    result.shape[0] = size / parts.front().row_size();
  } else {
    result.shape = {size};
  }
  result.read = [parts](int64_t first, int64_t count, float* values) {
    for (const Source& part : parts) {
      const int64_t taken = std::clamp<int64_t>(part.size() - first, 0, count);
      if (taken > 0) part.read(first, taken, values);
      first = std::max<int64_t>(0, first - part.size()), values += taken, count -= taken;
    }
  };
  return result;
}

Source sliced(const Source& source, int64_t first, Shape shape) {
  Source result = made_from({source});
  result.shape = std::move(shape);
  result.read = [first, read = source.read](int64_t from, int64_t count, float* values) {
    read(first + from, count, values);
  };
  for (Source::Use& use : result.uses) {
    use.from = static_cast<double>(first) / source.size();
    use.to = static_cast<double>(first + result.size()) / source.size();
  }
  return result;
}

Source padded(const Source& source, int64_t rows) {
  Source result = concatenated({source, zeros({rows - source.rows(), source.row_size()})});
  result.name = source.name;
  return result;
}

bool can_interleave(const Source& source, int64_t heads) {
  return heads > 0 && source.rows() % (2 * heads) == 0;
}

Source interleaved(const Source& source, int64_t heads) {
  Source result = made_from({source});
  const int64_t head = source.rows() / heads, width = source.row_size();
  result.read = [=, read = source.read](int64_t first, int64_t count, float* values) {
    by_pieces(width, first, count, values, [&](int64_t row, int64_t at, int64_t n, float* part) {
      const int64_t within = row % head;
      read((row - within + within / 2 + within % 2 * (head / 2)) * width + at, n, part);
    });
  };
  return result;
}

Source mapped(const Source& source, std::function<float(float)> function) {
  Source result = computed_from({source});
  result.read = [function, read = source.read](int64_t first, int64_t count, float* values) {
    read(first, count, values);
    std::transform(values, values + count, values, function);
  };
  return result;
}

std::optional<Source> weight_normed(const Source& v, const Source& g) {
  const int64_t groups = g.size();
  const size_t axis = std::find(g.shape.begin(), g.shape.end(), groups) - g.shape.begin();
  if (groups > 1 && (axis >= g.shape.size() || axis >= v.shape.size() || v.shape[axis] != groups)) {
    return {};
  }
  const auto inner = v.shape.begin() + (groups > 1 ? axis + 1 : 0);
  const int64_t run = std::accumulate(inner, v.shape.end(), int64_t{1}, std::multiplies());
  return rescaled(computed_from({v, g}), v, run, [=] {
    std::vector<double> squares(groups);
    std::vector<float> values(run), factors = g.values();
    for (int64_t piece = 0; piece * run < v.size(); ++piece) {
      v.read(piece * run, run, values.data());
      for (const double value : values) squares[piece % groups] += value * value;
    }
    for (int64_t i = 0; i < groups; ++i) factors[i] /= std::sqrt(squares[i]);
    return factors;
  });
}

std::optional<Source> averaged(const Source& sums, const Source& counts) {
  if (counts.size() != sums.rows()) return {};
  return rescaled(computed_from({sums, counts}), sums, sums.row_size(), [counts] {
    std::vector<float> factors = counts.values();
    for (float& factor : factors) factor = 1 / std::max(factor, 1e-5f);
    return factors;
  });
}

std::optional<Source> projected(const Source& table, const std::vector<Source>& layers) {
  const int64_t hidden = layers[0].rows(), width = layers[2].rows();
  if (layers[0].row_size() != table.row_size() || layers[1].size() != hidden ||
      layers[2].row_size() != hidden || layers[3].size() != width) {
    return {};
  }
  Source result = made_from({table, layers[0], layers[1], layers[2], layers[3]});
  // llama.cpp widens bf16 before it computes, and computes f16 as it is.
  result.slack = result.epsilon == 0x1p-10f ? 4 * result.epsilon : kF32Slack;
  result.shape = {table.rows(), width};
  const auto projection = std::make_shared<Projection>(table, layers);
  result.read = [=](int64_t first, int64_t count, float* values) {
    by_pieces(width, first, count, values, [&](int64_t row, int64_t at, int64_t n, float* part) {
      std::copy_n(projection->row(row) + at, n, part);
    });
  };
  return result;
}

Source required(Source changed, const Source& original, std::string omission) {
  changed.unchanged = std::make_shared<Source>(original);
  changed.omission = std::move(omission);
  return changed;
}

}  // namespace voxrecipe
