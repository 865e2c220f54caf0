#include "file_bytes.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "aligned_bytes.h"
#include "bounds.h"

namespace voxrecipe {
namespace {

// An encoder by itself is read instead: some cloud drives cannot map, and a mapped file that
// shrinks kills its reader.
constexpr uint64_t kSmallestMapped = 64 << 20;

bool within_limit(uint64_t size, Findings& findings) {
  if (size <= bounds::kFileBytes && size <= SIZE_MAX) return true;
  findings.fail("file.limit", "", size, " bytes is over the limit of ", bounds::kFileBytes);
  return false;
}

}  // namespace

std::optional<FileBytes> FileBytes::open(const std::string& path, Findings& findings,
                                         size_t files) {
  // This also refuses pipes and devices, which might never end.
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) {
    findings.fail("file.read", "", "not a regular file: ", error.message());
    return {};
  }
  if (!within_limit(size, findings)) return {};

  FileBytes bytes;
  errno = 0;
  const Stream stream(std::fopen(path.c_str(), "rb"));
  if (stream && size > kSmallestMapped / files) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(stream.get()), 0);
    bytes.mapped_ = start != MAP_FAILED;
    if (bytes.mapped_) bytes.owner_.reset(start, [size](void* pages) { munmap(pages, size); });
  } else if (stream) {
    AlignedBytes copy = allocate_aligned(size);
    if (std::fread(copy.get(), 1, size, stream.get()) == size) bytes.owner_ = std::move(copy);
  }
  if (!bytes.owner_) {
    findings.fail("file.read", "", errno ? std::strerror(errno) : "it ends early");
    return {};
  }
  bytes.view_ = {static_cast<const char*>(bytes.owner_.get()), static_cast<size_t>(size)};
  return bytes;
}

std::optional<FileBytes> FileBytes::borrow(const void* data, size_t size, Findings& findings) {
  if (!within_limit(size, findings)) return {};
  FileBytes bytes;
  bytes.view_ = {static_cast<const char*>(data), size};
  return bytes;
}

void FileBytes::release(std::string_view part) const {
  if (!mapped_) return;
  // One fault may map a huge page, and so bring back what was released before.
  constexpr size_t kHugePage = 2 << 20;
  const size_t into_page = (part.data() - view_.data()) % kHugePage;
  madvise(const_cast<char*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

}  // namespace voxrecipe
