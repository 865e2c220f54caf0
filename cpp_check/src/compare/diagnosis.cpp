#include "compare/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <set>

namespace voxrecipe {
namespace {

constexpr int64_t kSample = 1 << 16;

// A convolution's kernel, [out, in, taps], in the orders that other frameworks keep it in.
std::string recognise_kernel_order(const Stored& stored, const Source& expected) {
  constexpr int64_t kLargestKernel = 1 << 24;
  if (expected.shape.size() != 3 || expected.shape[2] == 1) return "";
  if (expected.size() > kLargestKernel) return "";
  const std::vector<float> values = expected.values();
  const auto moved = std::make_shared<std::vector<float>>(values.size());
  for (const KernelOrder& order :
       kernel_orders(expected.shape[0], expected.shape[1], expected.shape[2])) {
    order.for_each([&](int64_t usual, int64_t position) { (*moved)[position] = values[usual]; });
    if (matches(stored, in_memory("", expected.shape, moved))) return order.name;
  }
  return "";
}

// How many different values the first blocks of 32 hold, on average.
double levels_in(const std::vector<float>& values) {
  const size_t blocks = values.size() / 32;
  double levels = 0;
  for (size_t i = 0; i < blocks; ++i) {
    levels += std::set<float>(&values[32 * i], &values[32 * i] + 32).size();
  }
  return levels / std::max<size_t>(blocks, 1);
}

bool all_finite(const std::vector<float>& values) {
  return std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
}

// Only inf and NaN differ from themselves.
bool is_finite(const Source& source) { return matches({source, GGML_TYPE_F32}, source); }

}  // namespace

std::vector<KernelOrder> kernel_orders(int64_t outs, int64_t ins, int64_t taps) {
  return {{"transposed", outs, ins, taps, 0, taps, outs * taps, 1},
          {"kernel reversed", outs, ins, taps, taps - 1, ins * taps, taps, -1},
          {"transposed to [out, kernel, in]", outs, ins, taps, 0, ins * taps, 1, ins},
          {"transposed to [kernel, in, out]", outs, ins, taps, 0, 1, outs, ins * outs}};
}

bool is_reshape(const Shape& first, const Shape& second) {
  const auto boundaries = [](const Shape& shape) {
    std::set<int64_t> products = {1};
    for (const int64_t length : shape) products.insert(*products.rbegin() * length);
    return products;
  };
  const auto a = boundaries(first), b = boundaries(second);
  return *a.rbegin() == *b.rbegin() && (std::includes(a.begin(), a.end(), b.begin(), b.end()) ||
                                        std::includes(b.begin(), b.end(), a.begin(), a.end()));
}

std::string recognise_order(const Stored& stored, const Source& expected,
                            const std::vector<int64_t>& heads) {
  if (stored.values.size() != expected.size()) return "";
  if (expected.shape.size() > 1 && matches(stored, transposed(expected))) return "transposed";
  for (const int64_t count : heads) {
    if (can_interleave(expected, count) && matches(stored, interleaved(expected, count))) {
      return "rows interleaved, as only Llama's rotary order needs";
    }
  }
  return recognise_kernel_order(stored, expected);
}

std::string recognise_damage(const Stored& stored, const Source& expected,
                             const Difference& difference) {
  if (matches(stored, zeros(expected.shape))) return "zeroed";
  if (std::isinf(difference.error) && !is_finite(expected))
    return "the checkpoint has inf or NaN here";
  if (std::isinf(difference.error) && !is_finite(stored.values))
    return "inf or NaN, which the checkpoint does not have";
  const std::vector<float> found = stored.values.head(kSample), wanted = expected.head(kSample);
  double product = 0, norm = 0, offset = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    product += double{found[i]} * wanted[i];
    norm += double{wanted[i]} * wanted[i];
    offset += (double{found[i]} - wanted[i]) / found.size();
  }
  const auto is = [&](const std::function<float(float)>& change) {
    Source changed = mapped(expected, change);
    changed.slack = 1e-3f;
    return matches(stored, changed);
  };
  const double gain = product / norm;
  if (std::fabs(gain - 1) > 5e-3 && gain != 0 && is([&](float x) { return gain * x; })) {
    if (gain < 0) return cat("multiplied by ", std::setprecision(3), gain);
    return cat(std::setprecision(3), gain > 1 ? gain : 1 / gain, " times too ",
               gain > 1 ? "large" : "small");
  }
  if (std::fabs(offset) > 1e-2 && is([&](float x) { return x + offset; })) {
    return cat(std::setprecision(3), std::fabs(offset), offset > 0 ? " added to" : " taken from",
               " every value");
  }
  const int64_t rows = stored.values.rows(), wrong = difference.wrong_rows;
  if (wrong == 0 || wrong > std::max<int64_t>(1, rows / 8) || rows == 1) return "";
  const char* unit = stored.values.row_size() == 1 ? "value" : "row";
  if (wrong == 1) return cat(unit, " ", difference.first_wrong_row, " of ", rows, " is wrong");
  return cat(wrong, " of ", rows, " ", unit, "s are wrong, from ", difference.first_wrong_row,
             " to ", difference.last_wrong_row);
}

std::string recognise_loss(const Stored& stored, const Source& expected,
                           const Difference& difference) {
  if (std::isinf(difference.error)) return "";
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16}) {
    if (!ggml_is_quantized(stored.type) && matches({stored.values, type}, expected)) {
      return cat("rounded to ", ggml_type_name(type), " on the way");
    }
  }
  const std::vector<float> found = stored.values.head(kSample), wanted = expected.head(kSample);
  constexpr double kCoarsestRounding = 0.4;
  if (difference.error > kCoarsestRounding || !all_finite(found) || !all_finite(wanted)) return "";
  // Four bits leave 16 levels in a block, and no finer type brings the others back.
  const bool is_fine = 8 * ggml_type_size(stored.type) > 6 * size_t(ggml_blck_size(stored.type));
  if (is_fine && levels_in(found) <= 16 && levels_in(wanted) > 24) {
    return "quantised twice, first to 4 bits or fewer";
  }
  return "";
}

}  // namespace voxrecipe
