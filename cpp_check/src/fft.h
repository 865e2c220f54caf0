#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace voxrecipe {

// The discrete Fourier transform of any length, on several signals at once, so that every loop
// vectorises. In double: float's noise would show in the logarithm of the quiet bands.
class Fft {
 public:
  static constexpr int kLanes = 8;
  struct alignas(64) Point {
    double re[kLanes], im[kLanes];
  };

  explicit Fft(int64_t size);

  // Both vectors have the transform's size. The result replaces `points`.
  void transform(std::vector<Point>& points, std::vector<Point>& scratch) const;

 private:
  std::vector<std::complex<double>> roots_;
};

constexpr double kPi = 3.14159265358979323846;

}  // namespace voxrecipe
