// Limits far above any real file. They bound the time and memory that a file can demand.
#pragma once

#include <cstdint>

namespace voxrecipe::bounds {

constexpr uint64_t kFileBytes = uint64_t{1} << 40;
constexpr uint64_t kEncoderBytes = 1 << 30;
constexpr uint64_t kHeaderBytes = 64 << 20;  // Qwen's tokenizer takes 6 MB.
constexpr uint64_t kKeys = 4096;
constexpr uint64_t kTensors = 8192;
constexpr uint64_t kJsonBytes = 16 << 20;  // A checkpoint's header, index or settings.
constexpr uint64_t kCheckpointTensors = 1 << 17;

constexpr int64_t kSampleRate = 384000;
constexpr int64_t kFftSize = 8192;
constexpr int64_t kFftFactor = 1024;  // The transform is quadratic in each prime factor.
constexpr int64_t kMels = 1024;
constexpr int64_t kWidth = 16384;
constexpr int64_t kBlocks = 16;
constexpr int64_t kRes2NetScale = 32;
constexpr int64_t kKernel = 15;
constexpr int64_t kDilation = 32;

constexpr int64_t kStoredProbeFrames = 256;
constexpr int64_t kFrames = 1 << 18;
constexpr float kLoudestSample = 16;  // 24 dB over full scale.
constexpr int kThreads = 256;

}  // namespace voxrecipe::bounds
