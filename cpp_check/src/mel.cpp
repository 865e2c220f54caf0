#include "mel.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace voxrecipe {
namespace {

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
const double kLogStep = std::log(6.4) / 27;
double to_mels(double hz) { return hz < 1000 ? hz * 0.015 : 15 + std::log(hz / 1000) / kLogStep; }
double to_hertz(double mel) {
  return mel < 15 ? mel / 0.015 : 1000 * std::exp((mel - 15) * kLogStep);
}

using Batch = std::array<float, MelFrontEnd::kFramesPerBatch>;

// Each lane holds two real frames, as its real and imaginary part. Symmetry separates them.
Batch magnitudes(const Fft::Point& z, const Fft::Point& mirror) {
  Batch batch;
  for (int lane = 0; lane < Fft::kLanes; ++lane) {
    const double re1 = z.re[lane] + mirror.re[lane], im1 = z.im[lane] - mirror.im[lane];
    const double re2 = z.im[lane] + mirror.im[lane], im2 = z.re[lane] - mirror.re[lane];
    batch[lane] = static_cast<float>((re1 * re1 + im1 * im1) / 4);
    batch[Fft::kLanes + lane] = static_cast<float>((re2 * re2 + im2 * im2) / 4);
  }
  for (float& power : batch) power = std::sqrt(power + 1e-9f);
  return batch;
}

}  // namespace

MelFrontEnd::MelFrontEnd(const Settings& settings, int64_t n_mels)
    : n_fft_(settings.n_fft),
      win_size_(settings.win_size),
      hop_(settings.hop_size),
      padding_((n_fft_ - hop_) / 2),
      fft_(n_fft_),
      window_(n_fft_),
      filters_(n_mels) {
  for (int64_t i = 0, size = settings.win_size; i < size; ++i) {
    window_[(n_fft_ - size) / 2 + i] = 0.5 - 0.5 * std::cos(2 * kPi * i / size);
  }
  const double lowest = to_mels(settings.fmin);
  const double spacing = (to_mels(settings.fmax) - lowest) / (n_mels + 1);
  const double bin_width = static_cast<double>(settings.sample_rate) / n_fft_;
  for (int64_t m = 0; m < n_mels; ++m) {
    const auto edge = [&](int i) { return to_hertz(lowest + (m + i) * spacing); };
    const double left = edge(0), centre = edge(1), right = edge(2);
    Filter& filter = filters_[m];
    filter.first_bin = static_cast<size_t>(left / bin_width) + 1;
    for (int64_t bin = filter.first_bin; bin <= n_fft_ / 2 && bin * bin_width < right; ++bin) {
      const double hz = bin * bin_width;
      const double height =
          std::min((hz - left) / (centre - left), (right - hz) / (right - centre));
      filter.weights.push_back(static_cast<float>(height * 2 / (right - left)));
    }
  }
}

int64_t MelFrontEnd::samples_for(int64_t frames) const {
  return std::max((frames - 1) * hop_ + n_fft_ - 2 * padding_, padding_ + 1);
}

Array MelFrontEnd::filter_bank() const {
  const int64_t mels = filters_.size(), bins = n_fft_ / 2 + 1;
  Array bank{{mels, bins}, std::vector<float>(mels * bins)};
  for (int64_t m = 0; m < mels; ++m) {
    const Filter& filter = filters_[m];
    for (size_t i = 0; i < filter.weights.size(); ++i) {
      bank.values[m * bins + filter.first_bin + i] = filter.weights[i];
    }
  }
  return bank;
}

Array MelFrontEnd::window() const {
  const auto first = window_.begin() + (n_fft_ - win_size_) / 2;
  return {{win_size_}, {first, first + win_size_}};
}

void MelFrontEnd::compute(const float* pcm, int64_t samples, int64_t begin, int64_t end,
                          float* mel) const {
  std::vector<Fft::Point> points(n_fft_), scratch(n_fft_);
  std::vector<Batch> spectrum(n_fft_ / 2 + 1);
  std::vector<float> padded((kFramesPerBatch - 1) * hop_ + n_fft_);

  for (int64_t first = begin; first < end; first += kFramesPerBatch) {
    const int64_t frames = std::min(kFramesPerBatch, end - first);
    for (int64_t i = 0; i < (frames - 1) * hop_ + n_fft_; ++i) {
      padded[i] = pcm[reflected(first * hop_ - padding_ + i, samples)];
    }
    for (int64_t i = 0; i < n_fft_; ++i) {
      for (int lane = 0; lane < Fft::kLanes; ++lane) {
        points[i].re[lane] = window_[i] * padded[lane * hop_ + i];
        points[i].im[lane] = window_[i] * padded[(Fft::kLanes + lane) * hop_ + i];
      }
    }
    fft_.transform(points, scratch);
    for (size_t bin = 0; bin < spectrum.size(); ++bin) {
      spectrum[bin] = magnitudes(points[bin], points[bin == 0 ? 0 : n_fft_ - bin]);
    }
    for (size_t m = 0; m < filters_.size(); ++m) {
      const Filter& filter = filters_[m];
      Batch energy{};
      for (size_t i = 0; i < filter.weights.size(); ++i) {
        const Batch& bin = spectrum[filter.first_bin + i];
        for (size_t t = 0; t < energy.size(); ++t) energy[t] += filter.weights[i] * bin[t];
      }
      for (int64_t t = 0; t < frames; ++t) {
        mel[(first + t) * filters_.size() + m] = std::log(std::max(energy[t], 1e-5f));
      }
    }
  }
}

}  // namespace voxrecipe
