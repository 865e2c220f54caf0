// A q8_0 matrix, repacked for products with many frames on x86.
//
// ggml repacks q8_0 for ARM and RISC-V only, and its plain x86 product is slower than f16's. The
// arithmetic here is ggml's: its own quantiser rounds each frame, and blocks multiply as integers.
#pragma once

#include <ggml.h>

#include <vector>

namespace voxrecipe {

class PackedQ8 {
 public:
  // Whether this CPU has the instructions, and the matrix the type and the shape.
  static bool suits(const ggml_tensor& matrix);

  explicit PackedQ8(const ggml_tensor& matrix);

  // Writes the frames [begin, end) of y = matrix * x.
  void multiply(const ggml_tensor* x, ggml_tensor* y, int64_t begin, int64_t end) const;

  static constexpr int kRows = 16, kColumns = 32;
  struct alignas(64) Tile {
    int16_t pairs[kColumns / 2][kRows][2];  // Two neighbouring columns of each row.
    float scales[kRows];
  };

 private:
  int64_t blocks_;           // In a row.
  std::vector<Tile> tiles_;  // Left to right, then top to bottom.
};

}  // namespace voxrecipe
