// The keys that readers of this architecture rely on.
#pragma once

#include "gguf_file.h"

namespace voxrecipe {

// The full name of one of the architecture's keys.
std::string key(std::string_view name);

// A size is 0 where its key is unusable, which has then been reported.
struct Metadata {
  Settings settings;
  int64_t n_mels = 0, channels = 0, n_blocks = 0, embedding_dim = 0;
};

// Gives nothing for a file of another architecture, whose tensors there is no point in listing.
std::optional<Metadata> read_metadata(const GgufFile& file, Findings& findings);

// The dilations in the file, or else Qwen3-TTS's.
std::vector<int64_t> read_dilations(const GgufFile& file, int64_t blocks, Findings& findings);

}  // namespace voxrecipe
