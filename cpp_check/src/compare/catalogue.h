// What a checkpoint offers a converter: its tensors, what is derived from them, and its parts.
#pragma once

#include "compare/checkpoint.h"

namespace voxrecipe {

class Catalogue {
 public:
  explicit Catalogue(Checkpoint checkpoint);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Json& config() const { return checkpoint_.config; }
  const std::optional<std::string>& encoder_prefix() const { return encoder_prefix_; }

  // The tensors, and under names of their own: X.weight for a folded weight norm, X.codebook for
  // the mean of a codebook's accumulators, and X.alpha.folded and X.beta.folded for SnakeBeta.
  const std::map<std::string, Source>& sources() const { return sources_; }
  const Source* find(const std::string& name) const;

  // A network that a file may rightly hold or leave out as a whole, such as "talker".
  std::string part_of(const std::string& tensor) const;
  bool has_part(const std::string& part) const { return part_sizes_.count(part) > 0; }
  // Whether it has Qwen3-TTS's encoder without the talker, as a training of the encoder leaves it.
  bool is_encoder_only() const;

  // Whether a runtime does without it: a mask, a counter, a head that is tied to the embedding.
  bool is_dispensable(const std::string& tensor) const;
  // Whether ports copy it into the file of another part, so that it says nothing of its own.
  static bool is_shared(const std::string& tensor);

 private:
  void derive_from(const std::string& name, const Source& tensor);

  Checkpoint checkpoint_;
  std::optional<std::string> encoder_prefix_;
  std::map<std::string, Source> sources_;
  std::map<std::string, size_t> module_sizes_, part_sizes_;
};

constexpr char kEncoderPart[] = "speaker encoder";

// The part of Qwen3-TTS that a tensor of its checkpoint belongs to, or null.
const char* qwen3_tts_part(std::string_view tensor);

// Without kCodecFolder, so that a codec's names are the same in a checkpoint of its own.
std::string_view outside_folder(std::string_view tensor);

}  // namespace voxrecipe
