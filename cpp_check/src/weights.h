// The encoder's tensors by role, picked out of a file in any layout.
#pragma once

#include "aligned_bytes.h"
#include "gguf_file.h"
#include "layouts.h"

namespace voxrecipe {

class Weights {
 public:
  struct Entry {
    std::string role;     // For a tensor that has none, its name.
    ggml_tensor* tensor;  // Named as in the file. Where that is cut short, `data` is null.
    size_t index;         // Its place in the file.
  };

  // Takes the layout that knows most of the file's tensors. Their data stays in the file.
  Weights(const GgufFile& file, Findings& findings);

  // Copies the data, so that it outlives the file. False if that is over the limit.
  bool load(Findings& findings);

  const Layout& layout() const { return *layout_; }
  const std::vector<Entry>& entries() const { return entries_; }  // In file order.
  ggml_tensor* tensor(const std::string& role) const;
  bool holds(const ggml_tensor& stored) const;
  // As the file spells it, or would.
  std::string name_of(const std::string& role) const;

  // The tensors of the file that are not among the entries.
  std::vector<const ggml_tensor*> rest_of(const GgufFile& file) const;

 private:
  const Layout* layout_;
  ggml_context_ptr context_;
  AlignedBytes data_;
  std::vector<Entry> entries_;
  std::map<std::string, ggml_tensor*> by_role_;
};

}  // namespace voxrecipe
