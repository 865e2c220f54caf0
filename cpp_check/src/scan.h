// The checks that need no architecture, for the tensors that are not the encoder's.
#pragma once

#include "file_bytes.h"
#include "gguf_file.h"

namespace voxrecipe {

// Looks for inf and NaN, in values and in the scales of quantised blocks, and for tensors that are
// all zero. It reads each byte once. Returns how many tensors it could scan.
size_t scan_tensors(const std::vector<const ggml_tensor*>& tensors, const FileBytes& bytes,
                    Findings& findings);

}  // namespace voxrecipe
