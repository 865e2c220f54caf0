#include "gguf_file.h"

#include <algorithm>

#include "file_bytes.h"
#include "header_scan.h"

namespace voxrecipe {

std::optional<GgufFile> GgufFile::open(std::string_view bytes, Findings& findings) {
  if (!scan_header(bytes, findings)) return {};

  GgufFile file;
  ggml_context* context = nullptr;
  // Through a stream, since the ggml that is installed may be older than gguf_init_from_buffer.
  const Stream stream(fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "rb"));
  if (!stream) throw std::bad_alloc();
  file.header_.reset(gguf_init_from_file_ptr(stream.get(), {/*no_alloc=*/true, &context}));
  file.context_.reset(context);
  if (!file.header_) {
    findings.fail("file.header", "", "ggml ", ggml_version(), " refuses the header");
    return {};
  }
  file.attach_data(bytes, findings);
  findings.otherwise_pass("file.header", "ggml ", ggml_version(), " opens the file");
  return file;
}

void GgufFile::attach_data(std::string_view bytes, Findings& findings) {
  const gguf_context* header = header_.get();
  const uint64_t start = gguf_get_data_offset(header), alignment = gguf_get_alignment(header);
  const uint64_t size = bytes.size();

  uint64_t end = start;
  const char* first_cut = nullptr;
  for (ggml_tensor* tensor = ggml_get_first_tensor(context_.get()); tensor;
       tensor = ggml_get_next_tensor(context_.get(), tensor)) {
    const uint64_t offset = gguf_get_tensor_offset(header, ordered_.size());
    // ggml reads the padding too, so a file that lacks only that fails to load all the same.
    end = start + offset + GGML_PAD(uint64_t{ggml_nbytes(tensor)}, alignment);
    if (end <= size) {
      tensor->data = const_cast<char*>(bytes.data()) + start + offset;
    } else if (!first_cut) {
      first_cut = tensor->name;
    }
    ordered_.push_back(tensor);
  }
  if (first_cut) {
    findings.fail("file.truncated", first_cut, "the file ends in this tensor, after ", size, " of ",
                  end, " bytes. Copy or export it again");
  } else if (size > GGML_PAD(end, alignment)) {
    findings.fail("file.trailing", "", size - end, " bytes follow the last tensor. Was the file ",
                  "appended to, or written over a longer one?");
  }
}

ggml_tensor* GgufFile::tensor(const std::string& name) const {
  return ggml_get_tensor(context_.get(), name.c_str());
}

std::string GgufFile::type_of(const std::string& key) const {
  const int64_t id = find(key);
  if (id < 0) return "";
  const gguf_type type = gguf_get_kv_type(header_.get(), id);
  if (type != GGUF_TYPE_ARRAY) return gguf_type_name(type);
  return cat("arr[", gguf_type_name(gguf_get_arr_type(header_.get(), id)), "]");
}

int64_t GgufFile::length(const std::string& key) const {
  return starts_with(type_of(key), "arr") ? gguf_get_arr_n(header_.get(), find(key)) : 0;
}

bool GgufFile::has_key_under(std::string_view prefix) const {
  for (int64_t id = 0; id < gguf_get_n_kv(header_.get()); ++id) {
    if (starts_with(gguf_get_key(header_.get(), id), prefix)) return true;
  }
  return false;
}

std::optional<uint32_t> GgufFile::u32(const std::string& key) const {
  if (type_of(key) != "u32") return {};
  return gguf_get_val_u32(header_.get(), find(key));
}

std::optional<bool> GgufFile::flag(const std::string& key) const {
  if (type_of(key) != "bool") return {};
  return gguf_get_val_bool(header_.get(), find(key));
}

std::optional<float> GgufFile::f32(const std::string& key) const {
  if (type_of(key) != "f32") return {};
  return gguf_get_val_f32(header_.get(), find(key));
}

std::optional<std::string> GgufFile::text(const std::string& key) const {
  if (type_of(key) != "str") return {};
  return gguf_get_val_str(header_.get(), find(key));
}

std::optional<std::vector<std::string>> GgufFile::texts(const std::string& key) const {
  if (type_of(key) != "arr[str]") return {};
  const int64_t id = find(key);
  std::vector<std::string> values(gguf_get_arr_n(header_.get(), id));
  for (size_t i = 0; i < values.size(); ++i) values[i] = gguf_get_arr_str(header_.get(), id, i);
  return values;
}

template <class Stored, class Wanted>
std::vector<Wanted> GgufFile::array(const std::string& key) const {
  const int64_t id = find(key);
  const auto* first = static_cast<const Stored*>(gguf_get_arr_data(header_.get(), id));
  return std::vector<Wanted>(first, first + gguf_get_arr_n(header_.get(), id));
}

std::optional<std::vector<float>> GgufFile::floats(const std::string& key) const {
  if (type_of(key) != "arr[f32]") return {};
  return array<float, float>(key);
}

std::optional<std::vector<int64_t>> GgufFile::integers(const std::string& key) const {
  // Python's gguf writes a list of integers as i32 unless told otherwise.
  if (type_of(key) == "arr[i32]") return array<int32_t, int64_t>(key);
  if (type_of(key) == "arr[u32]") return array<uint32_t, int64_t>(key);
  if (type_of(key) == "arr[i64]") return array<int64_t, int64_t>(key);
  return {};
}

std::vector<int64_t> shape_of(const ggml_tensor& tensor) {
  return {std::make_reverse_iterator(tensor.ne + ggml_n_dims(&tensor)),
          std::make_reverse_iterator(tensor.ne)};
}

bool has_shape(const ggml_tensor& tensor, std::vector<int64_t> shape) {
  if (shape.size() > GGML_MAX_DIMS) return false;
  std::reverse(shape.begin(), shape.end());
  shape.resize(GGML_MAX_DIMS, 1);
  return std::equal(shape.begin(), shape.end(), tensor.ne);
}

}  // namespace voxrecipe
