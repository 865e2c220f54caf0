#include "weights.h"

#include <algorithm>
#include <cstring>

#include "bounds.h"

namespace voxrecipe {
namespace {

// ggml cuts names at 63 bytes, so a port may keep the full ones in a key.
std::vector<std::string> full_names(const GgufFile& file, const Layout& layout) {
  const auto listed = file.texts(layout.names_key);
  if (listed && listed->size() == file.tensors().size()) return *listed;
  std::vector<std::string> names;
  for (const ggml_tensor* tensor : file.tensors()) names.push_back(tensor->name);
  return names;
}

// Not by general.architecture: one value stands for several layouts, and one layout has several.
const Layout& recognise(const GgufFile& file) {
  const Layout* best = &layouts().front();
  size_t most = 0;
  for (const Layout& layout : layouts()) {
    size_t known = 0;
    for (const std::string& name : full_names(file, layout)) {
      known += layout.role_by_name.count(name);
    }
    if (known > most) best = &layout;
    most = std::max(most, known);
  }
  return *best;
}

}  // namespace

Weights::Weights(const GgufFile& file, Findings& findings)
    : layout_(&recognise(file)),
      context_(ggml_init(
          {(file.tensors().size() + 1) * ggml_tensor_overhead(), nullptr, /*no_alloc=*/true})) {
  const std::vector<std::string> names = full_names(file, *layout_);
  for (size_t i = 0; i < names.size(); ++i) {
    const ggml_tensor* stored = file.tensors()[i];
    const std::string& name = names[i];
    if (name != stored->name) findings.explain(stored->name, name);

    const auto known = layout_->role_by_name.find(name);
    const bool has_role = known != layout_->role_by_name.end();
    const bool is_aside = name == layout_->filter_bank || name == layout_->window ||
                          (layout_->norm && ends_with(name, ".num_batches_tracked"));
    if (!has_role && (is_aside || !starts_with(name, layout_->reserved))) continue;

    ggml_tensor* tensor = ggml_set_name(ggml_dup_tensor(context_.get(), stored), stored->name);
    tensor->data = stored->data;
    entries_.push_back({has_role ? known->second : name, tensor, i});
    by_role_.emplace(entries_.back().role, tensor);
  }
}

bool Weights::load(Findings& findings) {
  uint64_t size = 0;
  for (const Entry& entry : entries_) {
    if (entry.tensor->data) size += GGML_PAD(ggml_nbytes(entry.tensor), kCacheLine);
  }
  if (size > bounds::kEncoderBytes) {
    findings.fail("file.limit", "", "the encoder's ", size, " bytes are over the limit of ",
                  bounds::kEncoderBytes, ". A speaker encoder takes under 100 MB");
    return false;
  }
  data_ = allocate_aligned(size);
  char* next = data_.get();
  for (const Entry& entry : entries_) {
    if (!entry.tensor->data) continue;
    entry.tensor->data = std::memcpy(next, entry.tensor->data, ggml_nbytes(entry.tensor));
    next += GGML_PAD(ggml_nbytes(entry.tensor), kCacheLine);
  }
  return true;
}

ggml_tensor* Weights::tensor(const std::string& role) const {
  const auto found = by_role_.find(role);
  return found == by_role_.end() ? nullptr : found->second;
}

bool Weights::holds(const ggml_tensor& stored) const {
  return ggml_get_tensor(context_.get(), stored.name) != nullptr;
}

std::string Weights::name_of(const std::string& role) const {
  if (const ggml_tensor* found = tensor(role)) return found->name;
  const auto spelt = layout_->name_by_role.find(role);
  return spelt == layout_->name_by_role.end() ? role : spelt->second;
}

std::vector<const ggml_tensor*> Weights::rest_of(const GgufFile& file) const {
  std::vector<const ggml_tensor*> rest(file.tensors().begin(), file.tensors().end());
  for (const Entry& entry : entries_) rest[entry.index] = nullptr;
  rest.erase(std::remove(rest.begin(), rest.end(), nullptr), rest.end());
  return rest;
}

}  // namespace voxrecipe
