// The log-mel spectrograms of Qwen3-TTS, of SpeechBrain and of Kaldi, before any mean is removed.
#pragma once

#include "fft.h"
#include "voxrecipe.h"

namespace voxrecipe {

// The index that reflect padding reads for `position`, which is less than `size` out of range.
inline int64_t reflected(int64_t position, int64_t size) {
  return position < 0 ? -position : position < size ? position : 2 * (size - 1) - position;
}

inline bool is_kaldi(const Settings& settings) {
  return settings.features != "qwen3-tts" && settings.features != "speechbrain";
}

std::string describe_features(const Settings& settings);

class MelFrontEnd {
 public:
  static constexpr int64_t kFramesPerBatch = 2 * Fft::kLanes;

  MelFrontEnd(const Settings& settings, int64_t n_mels);

  int64_t frames_in(int64_t samples) const {
    return (samples + before_ + after_ - frame_size_) / hop_ + 1;
  }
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

  enum class Kind { qwen, speechbrain, kaldi };

  float sample_at(const float* pcm, int64_t samples, int64_t position) const;
  void taper(const float* frame, std::vector<double>& tapered) const;
  float logarithm(float energy) const;

  Kind kind_;
  int64_t n_fft_, win_size_, hop_, frame_size_;
  int64_t before_ = 0, after_ = 0;  // Samples added at a clip's ends.
  double sample_scale_;
  Fft fft_;
  std::vector<double> window_;
  std::vector<Filter> filters_;
};

}  // namespace voxrecipe
