// The bytes of a file, at a cost in memory that does not grow with its size.
#pragma once

#include <cstdio>

#include "findings.h"

namespace voxrecipe {

struct CloseStream {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};

using Stream = std::unique_ptr<std::FILE, CloseStream>;

constexpr char kLfsAdvice[] = "a Git LFS pointer, not the model. Run: git lfs pull";

inline bool is_lfs_pointer(std::string_view bytes) {
  return starts_with(bytes, "version https://git-lfs");
}

class FileBytes {
 public:
  // Gives nothing if the file cannot be read or is over the limit, which is reported.
  // `files` is how many will be open at once.
  static std::optional<FileBytes> open(const std::string& path, Findings& findings,
                                       size_t files = 1);
  // The caller keeps the bytes alive.
  static std::optional<FileBytes> borrow(const void* data, size_t size, Findings& findings);

  std::string_view view() const { return view_; }

  // Lets the system take back the pages of a part that has been read. It stays readable.
  void release(std::string_view part) const;

 private:
  std::string_view view_;
  std::shared_ptr<void> owner_;
  bool mapped_ = false;
};

}  // namespace voxrecipe
