#pragma once

#include "parse/wire.h"

namespace tf2torch {

constexpr uint64_t kContinuationBits = 0x8080808080808080;

// Joins the 7-bit groups of a varint of up to 8 bytes. Bytes past its end must be zero.
inline uint64_t join_groups(uint64_t word) {
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

// Decodes varints from the front of `in` until it is empty or `room` are written, and returns how
// many were. Needs kSlack.
size_t decode_varints(Span& in, int64_t* out, size_t room);

}  // namespace tf2torch
