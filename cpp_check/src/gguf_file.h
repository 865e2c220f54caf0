// A GGUF file, opened by ggml's loader, with lookups that cannot abort.
#pragma once

#include <ggml-cpp.h>

#include "findings.h"

namespace voxrecipe {

class GgufFile {
 public:
  // The tensors' data stays in `bytes`, at any alignment.
  static std::optional<GgufFile> open(std::string_view bytes, Findings& findings);

  // In file order. Where the file is cut short, a tensor's `data` is null.
  const std::vector<ggml_tensor*>& tensors() const { return ordered_; }
  ggml_tensor* tensor(const std::string& name) const;

  // As ggml spells it: "u32", "str", "arr[f32]". Empty for an absent key.
  std::string type_of(const std::string& key) const;
  // Of an array. 0 for any other key.
  int64_t length(const std::string& key) const;
  bool has_key_under(std::string_view prefix) const;

  // Each gives nothing if the key is absent or has another type.
  std::optional<uint32_t> u32(const std::string& key) const;
  std::optional<bool> flag(const std::string& key) const;
  std::optional<float> f32(const std::string& key) const;
  std::optional<std::string> text(const std::string& key) const;
  std::optional<std::vector<std::string>> texts(const std::string& key) const;
  std::optional<std::vector<float>> floats(const std::string& key) const;
  std::optional<std::vector<int64_t>> integers(const std::string& key) const;

 private:
  int64_t find(const std::string& key) const { return gguf_find_key(header_.get(), key.c_str()); }
  template <class Stored, class Wanted>
  std::vector<Wanted> array(const std::string& key) const;
  void attach_data(std::string_view bytes, Findings& findings);

  gguf_context_ptr header_;
  ggml_context_ptr context_;
  std::vector<ggml_tensor*> ordered_;
};

// In PyTorch's order. ggml cannot tell [1, n] from [n], so leading ones are left out.
std::vector<int64_t> shape_of(const ggml_tensor& tensor);
bool has_shape(const ggml_tensor& tensor, std::vector<int64_t> shape);

}  // namespace voxrecipe
