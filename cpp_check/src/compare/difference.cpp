#include "compare/difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace voxrecipe {
namespace {

// The RMS error of ggml's quantiser, over the largest of each 32 values. In that measure a type's
// error is nearly the same for any weights, which benchmarks/gguf_tolerances.py shows.
float noise_of(ggml_type type) {
  static const std::map<std::string_view, float> noise = {
      {"q8_0", 0.0023f},  {"q6_K", 0.0085f},  {"q5_K", 0.017f},   {"q5_1", 0.018f},
      {"q5_0", 0.019f},   {"q4_K", 0.035f},   {"q4_1", 0.037f},   {"q4_0", 0.039f},
      {"iq4_nl", 0.044f}, {"iq4_xs", 0.044f}, {"q3_K", 0.078f},   {"mxfp4", 0.08f},
      {"nvfp4", 0.095f},  {"iq3_s", 0.12f},   {"iq3_xxs", 0.13f}, {"q2_K", 0.15f},
      {"iq2_s", 0.16f},   {"iq2_xs", 0.2f},   {"iq2_xxs", 0.28f}, {"iq1_s", 0.29f},
      {"iq1_m", 0.31f},   {"q1_0", 0.35f},    {"q2_0", 0.35f},    {"tq1_0", 0.35f},
      {"tq2_0", 0.35f}};
  const auto found = noise.find(ggml_type_name(type));
  return found == noise.end() ? 0 : found->second;
}

struct Squares {
  double error = 0, norm = 0;
};

// In lanes, since a compiler may not reorder a sum of floats to vectorise it.
Squares squares_of(const float* found, const float* wanted, int64_t count) {
  constexpr int kLanes = 32;
  float error[kLanes] = {}, norm[kLanes] = {};
  const auto add = [&](int64_t at, int lane) {
    error[lane] += (found[at] - wanted[at]) * (found[at] - wanted[at]);
    norm[lane] += wanted[at] * wanted[at];
  };
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) add(at + lane, lane);
  }
  for (; at < count; ++at) add(at, 0);
  for (int half = kLanes / 2; half >= 4; half /= 2) {
    for (int lane = 0; lane < half; ++lane) {
      error[lane] += error[lane + half];
      norm[lane] += norm[lane + half];
    }
  }
  return {error[0] + error[1] + error[2] + error[3], norm[0] + norm[1] + norm[2] + norm[3]};
}

constexpr int64_t kGroup = 32, kSpan = 256;

// By their bits, which order magnitudes as integers do, so that the loop vectorises.
float largest_of_group(const float* values) {
  int32_t largest = 0;
#pragma GCC unroll 1
  for (int i = 0; i < kGroup; ++i) {
    int32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    largest = std::max(largest, bits & INT32_MAX);
  }
  float value;
  std::memcpy(&value, &largest, sizeof value);
  return value;
}

// With an importance matrix, a quantiser gives up an outlier that matters little, and so serves its
// neighbours better. This is the error of the few values that have shrunk the most.
double clipped_squares(const float* found, const float* wanted, int64_t count) {
  constexpr int kMostClipped = 3;
  float lost[kSpan] = {};
  for (int64_t i = 0; i < count; ++i) {
    const float kept = found[i] / wanted[i];
    if (kept > 0 && kept < 1) lost[i] = (wanted[i] - found[i]) * (wanted[i] - found[i]);
  }
  std::partial_sort(lost, lost + kMostClipped, lost + kSpan, std::greater());
  return std::accumulate(lost, lost + kMostClipped, 0.0);
}

class Meter {
 public:
  Meter(const Stored& stored, const Source& expected)
      : stored_(stored),
        expected_(expected),
        noise_(noise_of(stored.type)),
        shares_scales_(ggml_blck_size(stored.type) > kGroup),
        row_size_(stored.values.row_size()) {}

  Difference run(bool stop_early) {
    constexpr int64_t kChunk = 1 << 15, kChunksPerRelease = 128;
    const int64_t size = stored_.values.size();
    std::vector<float> found, wanted;
    for (int64_t first = 0, chunks = 1; first < size; first += found.size(), ++chunks) {
      // A wrong guess mostly shows in the first few values.
      found.resize(std::min(size - first, stop_early && first == 0 ? kSpan : kChunk));
      wanted.resize(found.size());
      stored_.values.read(first, found.size(), found.data());
      expected_.read(first, found.size(), wanted.data());
      (noise_ > 0 ? add_quantised(first, found, wanted) : add_floats(first, found, wanted));
      if (stop_early && result_.wrong_rows > 0) break;
      if (chunks % kChunksPerRelease == 0) release();
    }
    release();
    return conclude(size);
  }

 private:
  void release() const {
    stored_.values.release();
    expected_.release();
  }

  void add(const Squares& squares) {
    total_.error += squares.error;
    total_.norm += squares.norm;
  }

  void blame(int64_t position) {
    const int64_t row = position / row_size_;
    if (result_.wrong_rows == 0) result_.first_wrong_row = row;
    result_.wrong_rows += result_.wrong_rows == 0 || row != result_.last_wrong_row;
    result_.last_wrong_row = row;
  }

  // One step, however the converter rounds.
  float float_step() const {
    const ggml_type type = stored_.type;
    return expected_.slack + (type == GGML_TYPE_F16    ? 0x1p-10f
                              : type == GGML_TYPE_BF16 ? 0x1p-7f
                                                       : 0);
  }

  // Each value is held to its own rounding.
  void add_floats(int64_t first, const std::vector<float>& found,
                  const std::vector<float>& wanted) {
    const int64_t count = found.size();
    const Squares squares = squares_of(found.data(), wanted.data(), count);
    add(squares);
    // A computed value near zero is a difference of larger ones. And f16, through which a bf16
    // file may have passed too, runs out of exponent.
    const float step = float_step();
    const float least =
        (expected_.slack > 0 ? expected_.slack * std::sqrt(squares.norm / count) : 0) +
        (step > expected_.slack ? 0x1p-24f : 0);
    const auto is_wrong = [&](int64_t i) {
      return !(std::fabs(found[i] - wanted[i]) <= step * std::fabs(wanted[i]) + least);
    };
    int wrong = 0;
    for (int64_t i = 0; i < count; ++i) wrong |= is_wrong(i);
    for (int64_t i = 0; wrong && i < count; ++i) {
      if (is_wrong(i)) blame(first + i);
    }
  }

  // Each span of a row is held to twice the noise, and the whole to little more than the noise.
  void add_quantised(int64_t first, const std::vector<float>& found,
                     const std::vector<float>& wanted) {
    const int64_t size = found.size();
    for (int64_t at = 0, row_end = row_size_ - first % row_size_, count; at < size; at += count) {
      if (at == row_end) row_end += row_size_;
      count = std::min({kSpan, size - at, row_size_ == 1 ? kSpan : row_end - at});
      const Squares squares = squares_of(&found[at], &wanted[at], count);
      const double expected =
          expected_squares(&wanted[at], count) + squares.norm * expected_.slack * expected_.slack;
      add(squares);
      expected_total_ += expected;
      const auto is_within = [&](double error) {
        return error <= 4 * expected && std::isfinite(error);
      };
      if (is_within(squares.error)) continue;
      // ggml's q8_0 takes no importance matrix.
      const bool may_clip = stored_.type != GGML_TYPE_Q8_0;
      if (!may_clip || !is_within(squares.error - clipped_squares(&found[at], &wanted[at], count)))
        blame(first + at);
    }
  }

  double expected_squares(const float* values, int64_t count) const {
    float largest[kSpan / kGroup] = {}, top = 0, sum = 0;
    for (int64_t i = 0; i < count / kGroup; ++i) {
      top = std::max(top, largest[i] = largest_of_group(values + i * kGroup));
    }
    // Where groups share a scale of their scales, a large one coarsens its neighbours.
    const float lowest = std::max(shares_scales_ ? top / 4 : 0, underflow() / noise_);
    for (int64_t i = 0; i < count / kGroup; ++i) {
      sum += std::max(largest[i], lowest) * std::max(largest[i], lowest);
    }
    return kGroup * noise_ * noise_ * sum;
  }

  // The error of values so small that their block's f16 scale runs out of exponent.
  float underflow() const { return shares_scales_ ? 0x1p-14f : 0x1p-18f; }

  Difference conclude(int64_t size) {
    const double margin = 1.15 + 3 / std::sqrt(size);
    // The coarsest types would otherwise let a tensor of zeros pass.
    const double allowed = std::min(margin * margin * expected_total_,
                                    0.81 * total_.norm + size * underflow() * underflow());
    const auto relative = [&](double squares) {
      const double ratio = squares == 0 ? 0 : std::sqrt(squares / total_.norm);
      return std::isnan(ratio) ? INFINITY : ratio;
    };
    result_.error = relative(total_.error);
    result_.tolerance = noise_ > 0 ? relative(allowed) : float_step();
    result_.within_rounding = result_.wrong_rows == 0 && (noise_ == 0 || total_.error <= allowed);
    return result_;
  }

  const Stored& stored_;
  const Source& expected_;
  const float noise_;
  const bool shares_scales_;
  const int64_t row_size_;
  Squares total_;
  double expected_total_ = 0;
  Difference result_;
};

}  // namespace

bool is_comparable(ggml_type type) {
  return is_decodable(type) && (!ggml_is_quantized(type) || noise_of(type) > 0);
}

Difference measure(const Stored& stored, const Source& expected) {
  return Meter(stored, expected).run(/*stop_early=*/false);
}

bool matches(const Stored& stored, const Source& expected) {
  return stored.values.size() == expected.size() &&
         Meter(stored, expected).run(/*stop_early=*/true).within_rounding;
}

}  // namespace voxrecipe
