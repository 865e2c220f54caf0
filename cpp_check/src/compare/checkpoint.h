// A checkpoint in safetensors, whole or sharded, with the settings that lie beside it.
#pragma once

#include "compare/json.h"
#include "compare/source.h"

namespace voxrecipe {

// Qwen3-TTS keeps its codec in this subfolder. The codec's tensors have it before their names.
constexpr char kCodecFolder[] = "speech_tokenizer/";

struct Checkpoint {
  // A .safetensors file, its index, or a folder. Gives nothing for a fault, which is reported.
  static std::optional<Checkpoint> open(const std::string& path, Findings& findings);

  // What stands before the speaker encoder's names, if there is exactly one encoder.
  std::optional<std::string> encoder_prefix() const;
  // Puts the encoder as PyTorch loaded it in place of the stored one. `reference` must outlive it.
  void adopt(const Reference& reference);

  std::map<std::string, Source> tensors;
  Json config, generation_config, tokenizer_config;
};

}  // namespace voxrecipe
