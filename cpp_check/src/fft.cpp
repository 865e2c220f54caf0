#include "fft.h"

namespace voxrecipe {
namespace {

using Point = Fft::Point;

void butterfly(const Point& a, const Point& b, std::complex<double> root, Point& __restrict sum,
               Point& __restrict difference) {
  for (int lane = 0; lane < Fft::kLanes; ++lane) {
    const double re = a.re[lane] - b.re[lane], im = a.im[lane] - b.im[lane];
    sum.re[lane] = a.re[lane] + b.re[lane];
    sum.im[lane] = a.im[lane] + b.im[lane];
    difference.re[lane] = re * root.real() - im * root.imag();
    difference.im[lane] = re * root.imag() + im * root.real();
  }
}

void accumulate(const Point& term, std::complex<double> root, Point& __restrict sum) {
  for (int lane = 0; lane < Fft::kLanes; ++lane) {
    sum.re[lane] += term.re[lane] * root.real() - term.im[lane] * root.imag();
    sum.im[lane] += term.re[lane] * root.imag() + term.im[lane] * root.real();
  }
}

}  // namespace

Fft::Fft(int64_t size) : roots_(size) {
  for (int64_t k = 0; k < size; ++k) roots_[k] = std::polar(1.0, -2 * kPi * k / size);
}

// Stockham's algorithm: each pass splits off one prime factor, and the output ends up in order.
void Fft::transform(std::vector<Point>& points, std::vector<Point>& scratch) const {
  const size_t size = roots_.size();
  for (size_t stride = 1, radix = 2; stride < size; stride *= radix) {
    while (size / stride % radix != 0) ++radix;
    const size_t span = size / radix;
    for (size_t group = 0; group < span; group += stride) {
      for (size_t q = 0; q < stride; ++q) {
        const Point* in = &points[group + q];
        Point* out = &scratch[radix * group + q];
        if (radix == 2) {
          butterfly(in[0], in[span], roots_[group], out[0], out[stride]);
          continue;
        }
        for (size_t k = 0; k < radix; ++k) {
          out[k * stride] = {};
          for (size_t j = 0; j < radix; ++j) {
            accumulate(in[j * span], roots_[k * (j * span + group) % size], out[k * stride]);
          }
        }
      }
    }
    points.swap(scratch);
  }
}

}  // namespace voxrecipe
