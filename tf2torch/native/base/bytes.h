// Views of bytes, and unaligned loads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace tf2torch {

// The parser loads whole words and masks off the excess, so this many bytes after a payload must
// be readable. Their values never affect a result.
constexpr size_t kSlack = 80;

struct Span {
  const uint8_t* begin = nullptr;
  const uint8_t* end = nullptr;

  size_t size() const { return static_cast<size_t>(end - begin); }
  bool empty() const { return begin == end; }
  std::string_view view() const { return {reinterpret_cast<const char*>(begin), size()}; }
};

template <typename T>
inline T load(const uint8_t* p) {
  T value;
  std::memcpy(&value, p, sizeof value);
  return value;
}

}  // namespace tf2torch
