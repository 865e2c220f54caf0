// Qwen3-TTS's log-mel spectrogram: reflect padding, a periodic Hann window, Slaney's filters.
#pragma once

#include "fft.h"
#include "voxrecipe.h"

namespace voxrecipe {

// The index that reflect padding reads for `position`, which is less than `size` out of range.
inline int64_t reflected(int64_t position, int64_t size) {
  return position < 0 ? -position : position < size ? position : 2 * (size - 1) - position;
}

class MelFrontEnd {
 public:
  static constexpr int64_t kFramesPerBatch = 2 * Fft::kLanes;

  MelFrontEnd(const Settings& settings, int64_t n_mels);

  int64_t frames_in(int64_t samples) const { return (samples + 2 * padding_ - n_fft_) / hop_ + 1; }
  // The fewest samples that give at least this many frames.
  int64_t samples_for(int64_t frames) const;

  // Writes the frames [begin, end) of `mel`, which is [frames, n_mels].
  void compute(const float* pcm, int64_t samples, int64_t begin, int64_t end, float* mel) const;

  // As [n_mels, n_fft / 2 + 1], and as [win_size].
  Array filter_bank() const;
  Array window() const;

 private:
  struct Filter {
    size_t first_bin = 0;
    std::vector<float> weights;
  };

  int64_t n_fft_, win_size_, hop_, padding_;
  Fft fft_;
  std::vector<double> window_;
  std::vector<Filter> filters_;
};

}  // namespace voxrecipe
