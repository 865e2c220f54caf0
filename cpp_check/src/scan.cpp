#include "scan.h"

#include <algorithm>
#include <cstring>

namespace voxrecipe {
namespace {

// A float within each block of a type. It is inf or NaN when all its exponent's bits are set.
struct Float {
  int offset;  // From the block's start, or if negative from its end.
  size_t width;
  uint64_t exponent;
};

constexpr Float half_at(int offset) { return {offset, 2, 0x7c00}; }

// Whatever the other bits of a block are, they stand for small integers. So a block is finite when
// its scales are, and nothing needs to be dequantised. By name, since types come and go in ggml.
const std::vector<Float>* floats_in(ggml_type type) {
  static const std::vector<std::pair<std::vector<std::string_view>, std::vector<Float>>> table = {
      {{"f16", "q1_0", "q2_0", "q4_0", "q5_0", "q8_0", "iq1_s", "iq2_xxs", "iq2_xs", "iq2_s",
        "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"},
       {half_at(0)}},
      {{"q4_1", "q5_1", "q8_1", "q4_K", "q5_K"}, {half_at(0), half_at(2)}},
      {{"q2_K"}, {half_at(-4), half_at(-2)}},
      {{"q3_K", "q6_K", "tq1_0", "tq2_0"}, {half_at(-2)}},
      {{"f32", "q8_K"}, {{0, 4, 0x7f800000}}},
      {{"bf16"}, {{0, 2, 0x7f80}}},
      {{"f64"}, {{0, 8, 0x7ff0000000000000}}},
      {{"mxfp4"}, {{0, 1, 0xff}}},
      {{"iq1_m"}, {{-4, 4, 0x7000c000}}},  // An f16, spread over the top bits of four words.
      {{"i8", "i16", "i32", "i64", "nvfp4"}, {}},
  };
  for (const auto& [names, floats] : table) {
    if (std::count(names.begin(), names.end(), ggml_type_name(type))) return &floats;
  }
  return nullptr;
}

template <class Word>
uint32_t count_saturated(const char* first, size_t count, size_t stride, Word exponent) {
  const auto count_at = [&](size_t step) {
    uint32_t found = 0;
    for (size_t i = 0; i < count; ++i) {
      Word word;
      std::memcpy(&word, first + i * step, sizeof word);
      found += (word & exponent) == exponent;
    }
    return found;
  };
  // The loop vectorises only where the compiler knows the step.
  return stride == sizeof(Word) ? count_at(sizeof(Word)) : count_at(stride);
}

uint32_t count_not_finite(std::string_view blocks, size_t block_size, const Float& field) {
  const char* first = blocks.data() + (field.offset < 0 ? block_size : 0) + field.offset;
  const size_t count = blocks.size() / block_size;
  switch (field.width) {
    case 1:
      return count_saturated<uint8_t>(first, count, block_size, field.exponent);
    case 2:
      return count_saturated<uint16_t>(first, count, block_size, field.exponent);
    case 4:
      return count_saturated<uint32_t>(first, count, block_size, field.exponent);
    default:
      return count_saturated<uint64_t>(first, count, block_size, field.exponent);
  }
}

// Zero is not always zero bytes: q4_0 stores it as 8. This stops at the first other value.
bool is_zero(std::string_view blocks, ggml_type type) {
  const auto zero = [](auto value) { return value == 0; };
  const ggml_type_traits& traits = *ggml_get_type_traits(type);
  if (!traits.to_float) return std::all_of(blocks.begin(), blocks.end(), zero);

  const size_t most_blocks = std::max<size_t>(1, 1024 / traits.blck_size);
  std::vector<char> aligned;
  std::vector<float> values;
  for (; !blocks.empty(); blocks.remove_prefix(aligned.size())) {
    const std::string_view part = blocks.substr(0, most_blocks * traits.type_size);
    aligned.assign(part.begin(), part.end());
    values.resize(part.size() / traits.type_size * traits.blck_size);
    traits.to_float(aligned.data(), values.data(), values.size());
    if (!std::all_of(values.begin(), values.end(), zero)) return false;
  }
  return true;
}

void scan(const ggml_tensor& tensor, const std::vector<Float>& floats, const FileBytes& bytes,
          Findings& findings) {
  // Small enough to stay in the cache from one of a block's floats to the next.
  const size_t block_size = ggml_type_size(tensor.type);
  const size_t window = (1 << 20) / block_size * block_size;
  const std::string_view data(static_cast<const char*>(tensor.data), ggml_nbytes(&tensor));
  uint64_t not_finite = 0;
  bool all_zero = true;
  for (size_t start = 0; start < data.size(); start += window) {
    const std::string_view blocks = data.substr(start, window);
    for (const Float& field : floats) not_finite += count_not_finite(blocks, block_size, field);
    all_zero = all_zero && is_zero(blocks, tensor.type);
    bytes.release(blocks);
  }

  const char* type = ggml_type_name(tensor.type);
  if (not_finite > 0) {
    findings.fail("tensor.finite", tensor.name, not_finite, " inf or NaN among ",
                  data.size() / block_size * floats.size(), " ", type,
                  ggml_is_quantized(tensor.type) ? " scales" : " values",
                  ". Convert the model again; if they come back, use a wider type");
  } else if (all_zero && ggml_nelements(&tensor) > 1) {
    // A bias or a table of indices may well be zero. A matrix of weights that is passes nothing on.
    const bool matrix =
        ggml_n_dims(&tensor) > 1 && (!floats.empty() || ggml_is_quantized(tensor.type));
    findings.add(matrix ? Status::fail : Status::warn, "tensor.constant", tensor.name,
                 cat("all ", ggml_nelements(&tensor), " values are 0, so it was never ",
                     matrix ? "filled in" : "trained, or never written"));
  }
}

}  // namespace

size_t scan_tensors(const std::vector<const ggml_tensor*>& tensors, const FileBytes& bytes,
                    Findings& findings) {
  size_t scanned = 0;
  for (const ggml_tensor* tensor : tensors) {
    const std::vector<Float>* floats = floats_in(tensor->type);
    if (!floats) {
      findings.warn("tensor.type", tensor->name, ggml_type_name(tensor->type),
                    " is newer than this voxrecipe, so its values were not scanned");
    } else if (tensor->data) {
      scan(*tensor, *floats, bytes, findings);
      ++scanned;
    }
  }
  return scanned;
}

}  // namespace voxrecipe
