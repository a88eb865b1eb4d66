// A reflected 32-bit CRC in portable code, eight bytes at a time.
#pragma once

#include "base/bytes.h"

namespace tf2torch {

class CrcTable {
 public:
  explicit CrcTable(uint32_t polynomial) {
    for (uint32_t b = 0; b < 256; ++b) {
      uint32_t crc = b;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? polynomial : 0);
      slice_[0][b] = crc;
    }
    for (int k = 1; k < 8; ++k)
      for (int b = 0; b < 256; ++b) slice_[k][b] = step(slice_[k - 1][b], 0);
  }

  // The register after these bytes.
  uint32_t update(uint32_t crc, const uint8_t* p, size_t size) const {
    for (; size >= 8; p += 8, size -= 8) {
      const uint64_t word = load<uint64_t>(p) ^ crc;
      crc = 0;
      for (int k = 0; k < 8; ++k) crc ^= slice_[7 - k][(word >> (8 * k)) & 0xff];
    }
    while (size--) crc = step(crc, *p++);
    return crc;
  }

 private:
  uint32_t step(uint32_t crc, uint8_t byte) const { return (crc >> 8) ^ slice_[0][(crc ^ byte) & 0xff]; }

  uint32_t slice_[8][256];  // [k][b] is the register after byte b and then k zero bytes
};

}  // namespace tf2torch
