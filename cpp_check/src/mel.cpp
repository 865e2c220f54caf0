#include "mel.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <functional>
#include <numeric>

namespace voxrecipe {
namespace {

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
const double kLogStep = std::log(6.4) / 27;
double to_mels(double hz) { return hz < 1000 ? hz * 0.015 : 15 + std::log(hz / 1000) / kLogStep; }
double to_hertz(double mel) {
  return mel < 15 ? mel / 0.015 : 1000 * std::exp((mel - 15) * kLogStep);
}

double to_kaldis_mels(double hz) { return std::log1p(hz / 700); }
double from_kaldis_mels(double mel) { return 700 * std::expm1(mel); }

// A filter's height at each frequency. Outside the triangle it is negative.
std::function<double(double)> triangle(const Settings& settings, int64_t index, int64_t count) {
  const bool is_slaneys = settings.features == "qwen3-tts";
  const auto scale = is_slaneys ? to_mels : to_kaldis_mels;
  const double spacing = (scale(settings.fmax) - scale(settings.fmin)) / (count + 1);
  const double peak = scale(settings.fmin) + (index + 1) * spacing;
  if (is_kaldi(settings))
    return [=](double hz) { return 1 - std::fabs(scale(hz) - peak) / spacing; };

  const auto hertz = is_slaneys ? to_hertz : from_kaldis_mels;
  const double left = hertz(peak - spacing), centre = hertz(peak), right = hertz(peak + spacing);
  if (!is_slaneys) return [=](double hz) { return 1 - std::fabs(hz - centre) / (centre - left); };
  return [=](double hz) {
    return std::min((hz - left) / (centre - left), (right - hz) / (right - centre)) * 2 /
           (right - left);
  };
}

double window_at(const Settings& settings, int64_t i) {
  const int64_t period = std::max<int64_t>(settings.win_size - is_kaldi(settings), 1);
  const double cosine = std::cos(2 * kPi * i / period);
  if (settings.features == "speechbrain" || settings.features == "wespeaker")
    return 0.54 - 0.46 * cosine;
  return is_kaldi(settings) ? std::pow(0.5 - 0.5 * cosine, 0.85) : 0.5 - 0.5 * cosine;
}

using Batch = std::array<float, MelFrontEnd::kFramesPerBatch>;

// Each lane holds two real frames, as its real and imaginary part. Symmetry separates them.
Batch powers(const Fft::Point& z, const Fft::Point& mirror) {
  Batch batch;
  for (int lane = 0; lane < Fft::kLanes; ++lane) {
    const double re1 = z.re[lane] + mirror.re[lane], im1 = z.im[lane] - mirror.im[lane];
    const double re2 = z.im[lane] + mirror.im[lane], im2 = z.re[lane] - mirror.re[lane];
    batch[lane] = static_cast<float>((re1 * re1 + im1 * im1) / 4);
    batch[Fft::kLanes + lane] = static_cast<float>((re2 * re2 + im2 * im2) / 4);
  }
  return batch;
}

}  // namespace

std::string describe_features(const Settings& settings) {
  if (settings.features == "speechbrain") return "SpeechBrain's features, in decibels";
  if (!is_kaldi(settings)) return "Qwen3-TTS's features";
  if (settings.features == "sherpa-onnx") return "sherpa-onnx's features";
  return std::string("Kaldi's features, in natural logarithms, with the window of ") +
         (settings.features == "wespeaker" ? "Hamming" : "Povey");
}

MelFrontEnd::MelFrontEnd(const Settings& settings, int64_t n_mels)
    : kind_(is_kaldi(settings)                   ? Kind::kaldi
            : settings.features == "speechbrain" ? Kind::speechbrain
                                                 : Kind::qwen),
      n_fft_(settings.n_fft),
      win_size_(settings.win_size),
      hop_(settings.hop_size),
      frame_size_(kind_ == Kind::kaldi ? win_size_ : n_fft_),
      sample_scale_(settings.architecture == "wespeaker" ? 32768 : 1),
      fft_(n_fft_),
      window_(frame_size_),
      filters_(n_mels) {
  const int64_t overhang = std::max<int64_t>(frame_size_ - hop_, 0) / 2, half = frame_size_ / 2;
  if (kind_ == Kind::qwen) before_ = after_ = overhang;
  if (kind_ == Kind::speechbrain) before_ = after_ = half;
  if (settings.features == "sherpa-onnx") std::tie(before_, after_) = std::pair(overhang, half);

  for (int64_t i = 0; i < win_size_; ++i)
    window_[(frame_size_ - win_size_) / 2 + i] = window_at(settings, i);
  const double bin_width = static_cast<double>(settings.sample_rate) / n_fft_;
  for (int64_t m = 0; m < n_mels; ++m) {
    const auto height_at = triangle(settings, m, n_mels);
    Filter& filter = filters_[m];
    for (int64_t bin = 0; bin <= n_fft_ / 2; ++bin) {
      if (const double height = height_at(bin * bin_width); height > 0) {
        if (filter.weights.empty()) filter.first_bin = bin;
        filter.weights.push_back(static_cast<float>(height));
      }
    }
  }
}

int64_t MelFrontEnd::samples_for(int64_t frames) const {
  return std::max((frames - 1) * hop_ + frame_size_ - before_ - after_, after_ + 1);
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
  const auto first = window_.begin() + (frame_size_ - win_size_) / 2;
  return {{win_size_}, {first, first + win_size_}};
}

float MelFrontEnd::sample_at(const float* pcm, int64_t samples, int64_t position) const {
  if (position >= 0 && position < samples) return pcm[position];
  if (kind_ == Kind::speechbrain) return 0;
  // Kaldi's mirror repeats the outermost sample.
  const int64_t mirrored = position < 0 ? -position - 1 : 2 * samples - 1 - position;
  return pcm[kind_ == Kind::qwen ? reflected(position, samples) : mirrored];
}

void MelFrontEnd::taper(const float* frame, std::vector<double>& tapered) const {
  if (kind_ != Kind::kaldi) {
    for (int64_t i = 0; i < frame_size_; ++i) tapered[i] = window_[i] * frame[i];
    return;
  }
  const double offset = std::accumulate(frame, frame + frame_size_, 0.0) / frame_size_;
  for (int64_t i = 0; i < frame_size_; ++i) {
    const double previous = frame[std::max<int64_t>(i - 1, 0)] - offset;
    tapered[i] = window_[i] * sample_scale_ * (frame[i] - offset - 0.97 * previous);
  }
}

float MelFrontEnd::logarithm(float energy) const {
  if (kind_ == Kind::speechbrain) return 10 * std::log10(std::max(energy, 1e-10f));
  return std::log(std::max(energy, kind_ == Kind::qwen ? 1e-5f : FLT_EPSILON));
}

void MelFrontEnd::compute(const float* pcm, int64_t samples, int64_t begin, int64_t end,
                          float* mel) const {
  std::vector<Fft::Point> points(n_fft_), scratch(n_fft_);
  std::vector<Batch> spectrum(n_fft_ / 2 + 1);
  std::vector<float> padded((kFramesPerBatch - 1) * hop_ + frame_size_);
  std::vector<std::vector<double>> tapered(kFramesPerBatch, std::vector<double>(n_fft_));

  for (int64_t first = begin; first < end; first += kFramesPerBatch) {
    const int64_t frames = std::min(kFramesPerBatch, end - first);
    for (int64_t i = 0; i < (frames - 1) * hop_ + frame_size_; ++i) {
      padded[i] = sample_at(pcm, samples, first * hop_ - before_ + i);
    }
    for (int64_t t = 0; t < kFramesPerBatch; ++t) taper(&padded[t * hop_], tapered[t]);
    for (int64_t i = 0; i < n_fft_; ++i) {
      for (int lane = 0; lane < Fft::kLanes; ++lane) {
        points[i].re[lane] = tapered[lane][i];
        points[i].im[lane] = tapered[Fft::kLanes + lane][i];
      }
    }
    fft_.transform(points, scratch);
    for (size_t bin = 0; bin < spectrum.size(); ++bin) {
      spectrum[bin] = powers(points[bin], points[bin == 0 ? 0 : n_fft_ - bin]);
      if (kind_ != Kind::qwen) continue;
      for (float& power : spectrum[bin]) power = std::sqrt(power + 1e-9f);
    }
    for (size_t m = 0; m < filters_.size(); ++m) {
      const Filter& filter = filters_[m];
      Batch energy{};
      for (size_t i = 0; i < filter.weights.size(); ++i) {
        const Batch& bin = spectrum[filter.first_bin + i];
        for (size_t t = 0; t < energy.size(); ++t) energy[t] += filter.weights[i] * bin[t];
      }
      for (int64_t t = 0; t < frames; ++t) {
        mel[(first + t) * filters_.size() + m] = logarithm(energy[t]);
      }
    }
  }
}

}  // namespace voxrecipe
