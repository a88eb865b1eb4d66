#include "read/framing.h"

#include <algorithm>

namespace tf2torch {

Damage check_frame(Span frame) {
  if (frame.size() < kFrameOverhead) return Damage::kMissing;
  if (!header_is_valid(frame.begin)) return Damage::kHeader;
  const Span payload = payload_of(frame);
  if (load<uint64_t>(frame.begin) != payload.size()) return Damage::kMoved;
  if (mask_crc(crc32c(payload.begin, payload.size())) != load<uint32_t>(payload.end))
    return Damage::kPayload;
  return Damage::kNone;
}

void write_frame(Span payload, uint8_t* out) {
  std::copy(payload.begin, payload.end, out + kHeaderSize);
  seal_frame(out, payload.size());
}

void seal_frame(uint8_t* frame, uint64_t length) {
  std::memcpy(frame, &length, 8);
  const uint32_t length_crc = mask_crc(crc32c(frame, 8));
  const uint32_t payload_crc = mask_crc(crc32c(frame + kHeaderSize, length));
  std::memcpy(frame + 8, &length_crc, 4);
  std::memcpy(frame + kHeaderSize + length, &payload_crc, 4);
}

Scan scan_frames(Span data) {
  Scan scan;
  while (data.size() - scan.consumed >= kHeaderSize) {
    const uint8_t* header = data.begin + scan.consumed;
    const uint64_t length = load<uint64_t>(header);
    if (!header_is_valid(header)) {
      scan.damage = Damage::kHeader;
    } else if (length > kMaxPayload) {
      scan.damage = Damage::kTooLong;
    } else if (length + kFrameOverhead > data.size() - scan.consumed) {
      scan.next_size = length + kFrameOverhead;
    } else {
      scan.sizes.push_back(static_cast<int64_t>(length + kFrameOverhead));
      scan.consumed += length + kFrameOverhead;
      continue;
    }
    break;
  }
  return scan;
}

int64_t find_next_frame(Span data) {
  // A payload may itself contain frames. If only the header was hit, the payload's own CRC marks
  // its true end, so that place is preferred to the first thing that looks like a header.
  int64_t first = -1;
  uint32_t crc = 0;
  size_t summed = kHeaderSize;
  for (size_t at = 1; at <= data.size(); ++at) {
    const uint8_t* p = data.begin + at;
    const bool is_header =
        data.size() - at >= kHeaderSize && load<uint64_t>(p) <= kMaxPayload && header_is_valid(p);
    if (!is_header && at != data.size()) continue;
    if (is_header && first < 0) first = static_cast<int64_t>(at);
    if (at < kFrameOverhead) continue;
    crc = crc32c(data.begin + summed, at - 4 - summed, crc);
    summed = at - 4;
    if (mask_crc(crc) == load<uint32_t>(p - 4)) return static_cast<int64_t>(at);
  }
  return first;
}

}  // namespace tf2torch
