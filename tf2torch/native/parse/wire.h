// The protobuf wire format. Every read is checked against the end of its span.
#pragma once

#include <stdexcept>

#include "base/bytes.h"

namespace tf2torch {

struct Malformed : std::invalid_argument {
  Malformed() : std::invalid_argument("not a valid protobuf message") {}
};

inline uint64_t read_varint(Span& in) {
  uint64_t value = 0;
  for (int shift = 0; shift < 70 && !in.empty(); shift += 7) {
    const uint8_t byte = *in.begin++;
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  throw Malformed();
}

inline Span read_bytes(Span& in, uint64_t size) {
  if (size > in.size()) throw Malformed();
  in.begin += size;
  return {in.begin - size, in.begin};
}

enum WireType { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

struct Field {
  uint32_t number = 0;
  int type = kVarint;
  uint64_t varint = 0;
  Span bytes;  // of every type but kVarint and the groups

  bool is_message(uint32_t wanted) const { return number == wanted && type == kDelimited; }
};

inline Field read_token(Span& in) {
  const uint64_t tag = read_varint(in);
  if (tag < 8 || tag > UINT32_MAX) throw Malformed();
  Field field{static_cast<uint32_t>(tag >> 3), static_cast<int>(tag & 7), 0, {}};
  switch (field.type) {
    case kDelimited: field.bytes = read_bytes(in, read_varint(in)); break;
    case kVarint: field.varint = read_varint(in); break;
    case kFixed32: field.bytes = read_bytes(in, 4); break;
    case kFixed64: field.bytes = read_bytes(in, 8); break;
    case kGroupStart:
    case kGroupEnd: break;
    default: throw Malformed();
  }
  return field;
}

[[gnu::noinline]] inline Field read_any_field(Span& in) {
  const Field field = read_token(in);
  if (field.type == kGroupEnd) throw Malformed();
  for (size_t depth = field.type == kGroupStart; depth > 0;) {
    const int type = read_token(in).type;
    depth += (type == kGroupStart) - (type == kGroupEnd);
  }
  return field;
}

inline Field read_field(Span& in) {
  // Nearly every field of an Example is a short message with a one-byte tag.
  if (in.size() >= 2 && (in.begin[0] & 0x87) == kDelimited && in.begin[0] >= 8) {
    const uint32_t number = *in.begin++ >> 3;
    const uint64_t size = *in.begin < 0x80 ? *in.begin++ : read_varint(in);
    return {number, kDelimited, 0, read_bytes(in, size)};
  }
  return read_any_field(in);
}

// Takes field `number` from the front of `in` if it is there in its usual form: a message under
// 16 KiB. Needs kSlack.
inline bool take_usual(Span& in, int number, Span& contents) {
  const uint8_t* p = in.begin;
  size_t size = p[1], head = 2;
  if (size >= 0x80) {
    if (p[2] >= 0x80) return false;
    size += (size_t{p[2]} << 7) - 0x80, head = 3;
  }
  if (p[0] != (number << 3 | kDelimited) || head + size > in.size()) return false;
  contents = {p + head, p + head + size};
  in.begin = contents.end;
  return true;
}

// Whether `in` is nothing but one such field.
inline bool is_only(Span in, int number, Span& contents) {
  return take_usual(in, number, contents) && in.empty();
}

// Calls `visit` with the contents of each occurrence of the message field `number`.
template <typename Visit>
inline void for_each_message(Span in, uint32_t number, Visit&& visit) {
  while (!in.empty()) {
    const Field field = read_field(in);
    if (field.is_message(number)) visit(field.bytes);
  }
}

}  // namespace tf2torch
