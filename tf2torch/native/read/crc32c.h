#pragma once

#include "base/bytes.h"

namespace tf2torch {

// The CRC32C of `data`, continuing from the CRC of what came before it.
uint32_t crc32c(const uint8_t* data, size_t size, uint32_t before = 0);

// TFRecord stores CRCs rotated and offset, so that data containing CRCs checksums well.
inline uint32_t mask_crc(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

}  // namespace tf2torch
