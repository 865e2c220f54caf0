// The optional "voxrecipe." keys, in which the exporter records what the file should compute.
#pragma once

#include "architecture.h"

namespace voxrecipe {

constexpr char kProbeAudioKey[] = "voxrecipe.probe.audio";

struct Record {
  std::string source_sha256;
  std::map<std::string, int64_t> crc32;  // Of each tensor's stored bytes.
  Settings settings;                     // Those that PyTorch ran the probe with.
  // Their layers have no shape, and may be samples.
  Probe probe;                   // From the checkpoint's weights.
  std::optional<Probe> rounded;  // From those weights once rounded to their stored types.
};

// Gives nothing if the file has no record, or a damaged one, which is reported.
std::optional<Record> read_record(const GgufFile& file, const Architecture& model,
                                  Findings& findings);

// Where the i-th of the `stored` values of a layer lies among all `size` of them.
size_t sampled_position(size_t i, size_t stored, size_t size);

}  // namespace voxrecipe
