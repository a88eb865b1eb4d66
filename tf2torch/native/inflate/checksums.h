// The checksums of gzip and of zlib, over what they inflate to.
#pragma once

#include "base/bytes.h"

namespace tf2torch {

uint32_t crc32(Span data, uint32_t before);    // which starts as 0
uint32_t adler32(Span data, uint32_t before);  // which starts as 1

}  // namespace tf2torch
