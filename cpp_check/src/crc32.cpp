#include "crc32.h"

#include <array>

namespace voxrecipe {
namespace {

constexpr size_t kStride = 16;
using Tables = std::array<std::array<uint32_t, 256>, kStride>;

// tables[n][b] is the remainder of the byte b followed by n zero bytes.
constexpr Tables make_tables() {
  Tables tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder & 1) * 0xEDB88320;
      table[byte] = remainder;
    }
  }
  return tables;
}

constexpr Tables kTables = make_tables();

}  // namespace

uint32_t crc32(const void* data, size_t size) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  uint32_t crc = ~0u;
  for (; size >= kStride; size -= kStride, bytes += kStride) {
    uint32_t next = 0;
    for (size_t i = 4; i < kStride; ++i) next ^= kTables[kStride - 1 - i][bytes[i]];
    for (size_t i = 0; i < 4; ++i)
      next ^= kTables[kStride - 1 - i][bytes[i] ^ (crc >> 8 * i & 255)];
    crc = next;
  }
  for (; size > 0; --size) crc = (crc >> 8) ^ kTables[0][(crc ^ *bytes++) & 255];
  return ~crc;
}

}  // namespace voxrecipe
