#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace voxrecipe {

// Vector loads that straddle cache lines slow ggml's matrix products badly.
constexpr size_t kCacheLine = 64;

struct AlignedDelete {
  void operator()(char* bytes) const { ::operator delete(bytes, std::align_val_t{kCacheLine}); }
};

using AlignedBytes = std::unique_ptr<char, AlignedDelete>;

inline AlignedBytes allocate_aligned(size_t size) {
  return AlignedBytes(static_cast<char*>(::operator new(size, std::align_val_t{kCacheLine})));
}

}  // namespace voxrecipe
