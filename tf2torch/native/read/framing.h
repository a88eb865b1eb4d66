// A frame is: payload length (8 bytes), its CRC (4), the payload, its CRC (4).
#pragma once

#include <vector>

#include "read/crc32c.h"

namespace tf2torch {

constexpr size_t kHeaderSize = 12;
constexpr size_t kFrameOverhead = 16;
constexpr uint64_t kMaxPayload = uint64_t{1} << 31;

inline bool header_is_valid(const uint8_t* header) {
  return mask_crc(crc32c(header, 8)) == load<uint32_t>(header + 8);
}

enum class Damage { kNone, kHeader, kTooLong, kMoved, kPayload, kMissing };

// Checks both CRCs of a frame, and that it is as long as the caller expected.
Damage check_frame(Span frame);

inline Span payload_of(Span frame) { return {frame.begin + kHeaderSize, frame.end - 4}; }

// Writes `payload.size() + kFrameOverhead` bytes.
void write_frame(Span payload, uint8_t* out);
// The same for a payload that is already in its place.
void seal_frame(uint8_t* frame, uint64_t length);

struct Scan {
  std::vector<int64_t> sizes;  // of the whole frames at the front of the data
  size_t consumed = 0;         // their sum
  uint64_t next_size = 0;      // of the unfinished frame after them; 0 if its header is unfinished
  Damage damage = Damage::kNone;
};

// Walks headers only; payload CRCs are checked when a record is used.
Scan scan_frames(Span data);

// The offset of the next frame in data that starts with damage, or -1 if there is none.
int64_t find_next_frame(Span data);

}  // namespace tf2torch
