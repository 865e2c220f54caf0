#include "q8_product.h"

#include <ggml-cpu.h>

#include <algorithm>
#include <cstring>

#include "graph.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define VOXRECIPE_AVX2
#endif

namespace voxrecipe {
namespace {

constexpr int kRows = PackedQ8::kRows, kColumns = PackedQ8::kColumns;
constexpr int kFrames = 4;  // With 16 rows, their sums take half of the 16 vector registers.
constexpr int64_t kFramesInCache = 64;

struct StoredBlock {
  ggml_fp16_t scale;
  int8_t values[kColumns];
};

// The same block of each of a few frames.
struct FrameBlocks {
  int16_t values[kFrames][kColumns];
  float scales[kFrames];
};

using Products = float[kFrames][kRows];

#ifdef VOXRECIPE_AVX2

bool has_instructions() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

[[gnu::target("avx2,fma")]] void multiply_row_of_tiles(const PackedQ8::Tile* tiles,
                                                       const FrameBlocks* inputs, int64_t blocks,
                                                       Products& products) {
  std::memset(products, 0, sizeof products);
  for (int64_t b = 0; b < blocks; ++b) {
    // As __m256i, GCC would copy each sum to another register and back at every step.
    using Sums = int32_t __attribute__((vector_size(32)));
    Sums sums[kFrames][2] = {};
#pragma GCC unroll 16
    for (int pair = 0; pair < kColumns / 2; ++pair) {
      const auto* stored = reinterpret_cast<const __m256i*>(tiles[b].pairs[pair]);
      __m256i weights[2] = {stored[0], stored[1]};
      // These empty statements pin values in registers. Without them GCC loads the weights for
      // each frame again, and reorders the additions until it runs out of registers.
      asm("" : "+x"(weights[0]), "+x"(weights[1]));
      for (int t = 0; t < kFrames; ++t) {
        int32_t two;
        std::memcpy(&two, &inputs[b].values[t][2 * pair], sizeof two);
        for (int half = 0; half < 2; ++half) {
          sums[t][half] += Sums(_mm256_madd_epi16(weights[half], _mm256_set1_epi32(two)));
          asm("" : "+x"(sums[t][half]));
        }
      }
    }
    for (int t = 0; t < kFrames; ++t) {
      for (int half = 0; half < 2; ++half) {
        const __m256 scale = _mm256_mul_ps(_mm256_load_ps(tiles[b].scales + 8 * half),
                                           _mm256_set1_ps(inputs[b].scales[t]));
        float* total = products[t] + 8 * half;
        _mm256_storeu_ps(total, _mm256_fmadd_ps(scale, _mm256_cvtepi32_ps(__m256i(sums[t][half])),
                                                _mm256_loadu_ps(total)));
      }
    }
  }
}

#else

bool has_instructions() { return false; }
void multiply_row_of_tiles(const PackedQ8::Tile*, const FrameBlocks*, int64_t, Products&) {}

#endif

}  // namespace

bool PackedQ8::suits(const ggml_tensor& matrix) {
  return matrix.type == GGML_TYPE_Q8_0 && matrix.ne[1] % kRows == 0 && has_instructions();
}

PackedQ8::PackedQ8(const ggml_tensor& matrix)
    : blocks_(matrix.ne[0] / kColumns), tiles_(matrix.ne[1] / kRows * blocks_) {
  for (int64_t row = 0; row < matrix.ne[1]; ++row) {
    const auto* stored = reinterpret_cast<const StoredBlock*>(
        static_cast<const char*>(matrix.data) + row * matrix.nb[1]);
    for (int64_t b = 0; b < blocks_; ++b) {
      Tile& tile = tiles_[row / kRows * blocks_ + b];
      tile.scales[row % kRows] = ggml_fp16_to_fp32(stored[b].scale);
      for (int c = 0; c < kColumns; ++c)
        tile.pairs[c / 2][row % kRows][c % 2] = stored[b].values[c];
    }
  }
}

void PackedQ8::multiply(const ggml_tensor* x, ggml_tensor* y, int64_t begin, int64_t end) const {
  const auto quantise = ggml_get_type_traits_cpu(GGML_TYPE_Q8_0)->from_float;
  std::vector<StoredBlock> rounded(blocks_);
  std::vector<FrameBlocks> inputs(kFramesInCache / kFrames * blocks_);
  for (int64_t first = begin; first < end; first += kFramesInCache) {
    const int64_t frames = std::min(kFramesInCache, end - first);
    for (int64_t t = 0; t < frames; ++t) {
      quantise(frame(x, first + t), rounded.data(), blocks_ * kColumns);
      for (int64_t b = 0; b < blocks_; ++b) {
        FrameBlocks& input = inputs[t / kFrames * blocks_ + b];
        input.scales[t % kFrames] = ggml_fp16_to_fp32(rounded[b].scale);
        std::copy_n(rounded[b].values, kColumns, input.values[t % kFrames]);
      }
    }
    for (int64_t row = 0; row < y->ne[0]; row += kRows) {
      for (int64_t t = 0; t < frames; t += kFrames) {
        Products products;
        multiply_row_of_tiles(&tiles_[row / kRows * blocks_], &inputs[t / kFrames * blocks_],
                              blocks_, products);
        for (int64_t i = 0; i < std::min<int64_t>(kFrames, frames - t); ++i) {
          std::copy_n(products[i], kRows, frame(y, first + t + i) + row);
        }
      }
    }
  }
}

}  // namespace voxrecipe
