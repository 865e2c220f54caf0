// What each known converter calls a checkpoint's tensors, and what it must do to them.
#pragma once

#include "compare/catalogue.h"

namespace voxrecipe {

// What the file says of itself. Of split files, only the first says it.
struct Identity {
  std::string architecture;
  int64_t tokens = 0, heads = 0, kv_heads = 0;
};

struct Convention {
  // By the name in the file. One that uses no tensor is an extra, which the file must have.
  std::map<std::string, Source> sources;
  // Whether the runtime is known well enough to say that it needs no other order of the values.
  bool is_certain = true;
};

// Every convention, applied to this checkpoint. The more specific come first.
std::vector<Convention> conventions_for(const Catalogue& catalogue, Identity identity);

// The role in a transformer's layer that a name states, in llama.cpp's words. Or else empty.
std::string layer_role(std::string_view name);

// The part of Qwen3-TTS that a port keeps under such a name, or null.
const char* part_named(std::string_view name);

}  // namespace voxrecipe
