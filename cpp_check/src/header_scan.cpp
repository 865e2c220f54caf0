#include "header_scan.h"

#include <gguf.h>

#include <cstring>
#include <set>

#include "bounds.h"
#include "file_bytes.h"

namespace voxrecipe {
namespace {

// By gguf_type. Strings and arrays have no fixed size.
constexpr uint64_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Stops at the first fault, since nothing after it can be located. Reads then give zeros.
class Scanner {
 public:
  Scanner(std::string_view file, Findings& findings) : file_(file), findings_(findings) {}

  bool scan() {
    if (!starts_with(file_, GGUF_MAGIC)) {
      refuse("file.format", file_.empty() ? "the file is empty"
                            : is_lfs_pointer(file_)
                                ? kLfsAdvice
                                : cat("not GGUF: it starts with \"", escaped(file_.substr(0, 8)),
                                      "\". Convert a checkpoint with the export op"));
    }
    take(4);
    if (const auto version = read<uint32_t>(); version != 2 && version != 3) {
      refuse("file.format", "GGUF version ", version, "; ggml reads 2 and 3, little-endian");
    }
    const auto tensors = read<uint64_t>(), keys = read<uint64_t>();
    if (tensors > bounds::kTensors || keys > bounds::kKeys) {
      refuse("file.limit", "the header claims ", tensors, " tensors and ", keys,
             " keys; the limits are ", bounds::kTensors, " and ", bounds::kKeys);
    }
    for (uint64_t i = 0; ok_ && i < keys; ++i) scan_key();
    names_.clear();
    for (uint64_t i = 0; ok_ && i < tensors; ++i) scan_tensor();
    subject_ = {};
    if (tensors > 0) take(GGML_PAD(position_, alignment_) - position_);
    return ok_;
  }

 private:
  template <class... Parts>
  void refuse(const char* id, const Parts&... message) {
    if (ok_) findings_.fail(id, subject_, message...);
    ok_ = false;
  }

  std::string_view take(uint64_t bytes) {
    if (bytes > file_.size() - position_) {
      refuse("file.truncated", "the header runs past the end of the file, from byte ", position_,
             ". Copy or export the file again");
    } else if (position_ + bytes > bounds::kHeaderBytes) {
      refuse("file.limit", "the header is over the limit of ", bounds::kHeaderBytes, " bytes");
    }
    if (!ok_) return {};
    position_ += bytes;
    return file_.substr(position_ - bytes, bytes);
  }

  template <class T>
  T read() {
    T value{};
    if (const auto bytes = take(sizeof value); ok_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  void scan_name() {
    subject_ = {};
    subject_ = take(read<uint64_t>());
    if (subject_.empty() || subject_.find('\0') != subject_.npos) {
      refuse("file.header", "the name before byte ", position_, " is empty or holds a NUL");
    }
    if (!names_.insert(subject_).second) refuse("file.header", "appears twice");
  }

  void scan_key() {
    scan_name();
    auto type = read<uint32_t>();
    if (subject_ == GGUF_KEY_GENERAL_ALIGNMENT) {
      alignment_ = read<uint32_t>();
      if (type != GGUF_TYPE_UINT32 || alignment_ < 8 || (alignment_ & (alignment_ - 1))) {
        refuse("file.header", "must be a u32 power of two, 8 or more");
      }
      return;
    }
    uint64_t count = 1;
    if (type == GGUF_TYPE_ARRAY) {
      type = read<uint32_t>();
      count = read<uint64_t>();
    }
    if (count > bounds::kHeaderBytes) {
      refuse("file.limit", "claims ", count, " elements, more than a header may hold");
    } else if (type == GGUF_TYPE_STRING) {
      for (uint64_t i = 0; ok_ && i < count; ++i) take(read<uint64_t>());
    } else if (type < std::size(kValueBytes) && type != GGUF_TYPE_ARRAY) {
      take(count * kValueBytes[type]);
    } else {
      refuse("file.header", "has value type ", type, ", which ggml does not read");
    }
  }

  void scan_tensor() {
    scan_name();
    if (subject_.size() >= GGML_MAX_NAME) {
      refuse("file.header", "the name has ", subject_.size(), " bytes; ggml allows ",
             GGML_MAX_NAME - 1);
    }
    const auto rank = read<uint32_t>();
    if (rank > GGML_MAX_DIMS) {
      refuse("file.header", "has ", rank, " dimensions; ggml allows ", GGML_MAX_DIMS);
    }
    uint64_t row = 1, elements = 1;
    for (uint32_t axis = 0; ok_ && axis < rank; ++axis) {
      const auto length = read<uint64_t>();
      if (length == 0) refuse("file.header", "has a dimension of 0");
      if (length > bounds::kFileBytes / elements) {
        refuse("file.limit", "claims more than ", bounds::kFileBytes, " elements");
      }
      if (axis == 0) row = length;
      elements *= length;
    }
    const auto code = read<uint32_t>();
    const auto offset = read<uint64_t>();
    if (code >= GGML_TYPE_COUNT || ggml_blck_size(static_cast<ggml_type>(code)) == 0) {
      refuse("file.header", "has type ", code, ", which ggml does not know");
    }
    if (!ok_) return;

    const auto type = static_cast<ggml_type>(code);
    const uint64_t block = ggml_blck_size(type);
    if (row % block != 0) {
      refuse("file.header", ggml_type_name(type), " needs rows that divide by ", block, ", not ",
             row, ". Store a quantised kernel as [out, in * kernel]");
    }
    if (offset != data_bytes_) {
      refuse("file.header", "its data is at offset ", offset, "; ggml requires ", data_bytes_,
             ", straight after the tensor before it",
             offset < data_bytes_ ? ". The two overlap" : "");
    }
    data_bytes_ += GGML_PAD(elements / block * ggml_type_size(type), alignment_);
  }

  std::string_view file_, subject_;
  Findings& findings_;
  std::set<std::string_view> names_;
  uint64_t position_ = 0, data_bytes_ = 0, alignment_ = GGUF_DEFAULT_ALIGNMENT;
  bool ok_ = true;
};

}  // namespace

bool scan_header(std::string_view file, Findings& findings) {
  return Scanner(file, findings).scan();
}

}  // namespace voxrecipe
