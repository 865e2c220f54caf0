// How each port spells the encoder's tensors and keys, and what its reader insists on.
//
// Elsewhere a tensor is known by its role, which is its name in PyTorch: "mfa.conv.weight".
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "voxrecipe.h"

namespace voxrecipe {

struct Layout {
  // A key that holds a setting. A setting may have several, or none: then it is a constant.
  struct Key {
    std::string setting, name;
    bool required = false;
    std::string type = "u32";
  };

  // A key that must have one value.
  struct Marker {
    std::string name, type, value;
    bool required = true;
  };

  // What becomes of a bias that is F16 or BF16.
  enum class NarrowBias { aborts, unusual, usual };

  std::string name;
  std::string prefix;
  // After the prefix, in the order of PyTorch's. N stands for the block and J for the branch.
  std::array<const char*, 10> modules;
  // What follows a unit's name in that of its batch norm, and the pooling's, as a suffix of
  // "asp_bn".
  std::optional<std::string> norm;
  std::string pooled_norm;
  // A tensor whose name starts so belongs to the encoder. The others are the rest of the model.
  std::string reserved;
  std::vector<Marker> markers;  // The first says what kind of model this is.
  std::vector<Key> keys;
  std::string key_prefix;                                   // Only our own layouts have one.
  Settings usual = {24000, 1024, 256, 1024, 0, 12000, {}};  // What its reader has built in.
  std::string doubt;  // About its front end, where no checkpoint settles it.
  NarrowBias narrow_bias = NarrowBias::aborts;
  bool flat_kernels = false;    // Whether its reader takes a kernel as [out, in * kernel].
  bool flat_pointwise = false;  // Whether it takes a kernel of 1 as [out, in], in any type.

  // Keys that list every tensor's full name, rank and shape, where the port has them.
  std::string names_key, ranks_key, shapes_key;
  // Tensors that hold the front end, where the port has them.
  std::string filter_bank, window;

  // Worked out from the above, for every tensor that an encoder within the limits can have.
  std::map<std::string, std::string> name_by_role, role_by_name;

  bool is_ours() const { return !key_prefix.empty(); }
};

constexpr const char* kNormParts[] = {".weight", ".bias", ".running_mean", ".running_var"};

// Ours are the first two: for Qwen3-TTS's encoder, and for those with batch norms.
const std::vector<Layout>& layouts();

// Whether any encoder has a tensor with this role.
bool is_role(const std::string& name);

}  // namespace voxrecipe
