// The keys that shape a transformer's computation, against the checkpoint's config.json.
#pragma once

#include "compare/checkpoint.h"
#include "gguf_file.h"

namespace voxrecipe {

// Knows Llama, Qwen2, Qwen3, and Qwen3-TTS in each port's spelling. Any other file is left alone.
void compare_size_keys(const GgufFile& file, const Checkpoint& checkpoint, Findings& findings);

}  // namespace voxrecipe
