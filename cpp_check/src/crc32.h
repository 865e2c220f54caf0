#pragma once

#include <cstddef>
#include <cstdint>

namespace voxrecipe {

// The CRC-32 of zlib, written out so that an app need not link zlib for it.
uint32_t crc32(const void* data, size_t size);

}  // namespace voxrecipe
