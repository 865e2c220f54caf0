// How each port of Qwen3-TTS spells the encoder's tensors and keys, and what its reader insists on.
//
// Elsewhere a tensor is known by its role, which is its name in PyTorch: "mfa.conv.weight".
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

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
  // A tensor whose name starts so belongs to the encoder. The others are the rest of the model.
  std::string reserved;
  std::vector<Marker> markers;  // The first says what kind of model this is.
  std::vector<Key> keys;
  NarrowBias narrow_bias = NarrowBias::aborts;
  bool flat_kernels = false;  // Whether its reader takes a kernel as [out, in * kernel].

  // Keys that list every tensor's full name, rank and shape, where the port has them.
  std::string names_key, ranks_key, shapes_key;
  // Tensors that hold the front end, where the port has them.
  std::string filter_bank, window;

  // Worked out from the above, for every tensor that an encoder within the limits can have.
  std::map<std::string, std::string> name_by_role, role_by_name;

  bool is_ours() const { return reserved.empty(); }
};

// Ours is the first.
const std::vector<Layout>& layouts();

// The full name of a key of our layout.
std::string our_key(const std::string& name);

}  // namespace voxrecipe
