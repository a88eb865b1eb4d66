#include "parse/vocabulary.h"

#include <utility>

namespace tf2torch {
namespace {

// The constants, shifts and order of operations below are what defines the fingerprint.
constexpr uint64_t kPrimes[] = {0xc3a5c85c97cb3127, 0xb492b66fbe98f273, 0x9ae16a3b2f90404f};

uint64_t word(const uint8_t* p) { return load<uint64_t>(p); }
uint64_t turned(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }
uint64_t folded(uint64_t value) { return value ^ value >> 47; }

uint64_t merged(uint64_t first, uint64_t second, uint64_t factor) {
  return folded((second ^ folded((first ^ second) * factor)) * factor) * factor;
}

uint64_t up_to_16(const uint8_t* p, const uint8_t* end, uint64_t size, uint64_t factor) {
  if (size >= 8) {
    const uint64_t head = word(p) + kPrimes[2], tail = word(end - 8);
    return merged(turned(tail, 37) * factor + head, (turned(head, 25) + tail) * factor, factor);
  }
  if (size >= 4)
    return merged(size + (uint64_t{load<uint32_t>(p)} << 3), load<uint32_t>(end - 4), factor);
  if (!size) return kPrimes[2];
  const uint64_t front = p[0] + (p[size / 2] << 8), back = size + (end[-1] << 2);
  return folded(front * kPrimes[2] ^ back * kPrimes[0]) * kPrimes[2];
}

uint64_t up_to_64(const uint8_t* p, const uint8_t* end, uint64_t size, uint64_t factor) {
  const uint64_t first = word(p) * kPrimes[size <= 32 ? 1 : 2], second = word(p + 8);
  const uint64_t last = word(end - 8) * factor;
  const uint64_t sum = turned(first + second, 43) + turned(last, 30) + word(end - 16) * kPrimes[2];
  const uint64_t outer = merged(sum, first + turned(second + kPrimes[2], 18) + last, factor);
  if (size <= 32) return outer;
  const uint64_t third = word(p + 16) * factor, fourth = word(p + 24);
  const uint64_t inner = (sum + word(end - 32)) * factor;
  return merged(turned(third + fourth, 43) + turned(inner, 30) + (outer + word(end - 24)) * factor,
                third + turned(fourth + first, 18) + inner, factor);
}

struct Pair {
  uint64_t low = 0, high = 0;
};

// Takes in 32 bytes.
Pair absorbed(const uint8_t* p, uint64_t one, uint64_t other) {
  const uint64_t begun = one + word(p), sum = begun + word(p + 8) + word(p + 16);
  return {sum + word(p + 24), turned(other + begun + word(p + 24), 21) + turned(sum, 44) + begun};
}

// Blocks of 64 bytes, of which the last overlaps the one before it.
uint64_t of_any_size(const uint8_t* p, const uint8_t* end, uint64_t size) {
  constexpr uint64_t kSeed = 81;
  uint64_t x = kSeed * kPrimes[2] + word(p), y = kSeed * kPrimes[1] + 113;
  uint64_t z = folded(y * kPrimes[2] + 113) * kPrimes[2];
  Pair front, back;
  const auto take_block = [&](const uint8_t* block, uint64_t factor, uint64_t weight) {
    x = (turned(x + y + front.low + word(block + 8), 37) * factor) ^ (back.high * weight);
    y = turned(y + front.high + word(block + 48), 42) * factor + front.low * weight + word(block + 40);
    z = turned(z + back.low, 33) * factor;
    front = absorbed(block, front.high * factor, x + back.low);
    back = absorbed(block + 32, z + back.high, y + word(block + 16));
    std::swap(x, z);
  };
  for (; end - p > 64; p += 64) take_block(p, kPrimes[1], 1);
  const uint64_t factor = kPrimes[1] + 2 * (z & 0xff);
  back.low += (size - 1) % 64;
  front.low += back.low;
  back.low += front.low;
  take_block(end - 64, factor, 9);
  return merged(merged(front.low, back.low, factor) + folded(y) * kPrimes[0] + z,
                merged(front.high, back.high, factor) + x, factor);
}

}  // namespace

uint64_t fingerprint(Span text) {
  const uint64_t size = text.size(), factor = kPrimes[2] + 2 * size;
  if (size <= 16) return up_to_16(text.begin, text.end, size, factor);
  if (size <= 64) return up_to_64(text.begin, text.end, size, factor);
  return of_any_size(text.begin, text.end, size);
}

Vocabulary::Vocabulary(const std::vector<std::string_view>& words, uint64_t buckets)
    : buckets_(buckets) {
  while (mask_ < 2 * words.size()) mask_ = 2 * mask_ + 1;
  slots_.resize(mask_ + 1);
  for (const std::string_view text : words) {
    const auto* begin = reinterpret_cast<const uint8_t*>(text.data());
    const uint64_t hash = fingerprint({begin, begin + text.size()});
    size_t at = hash & mask_;
    while (slots_[at].word) at = (at + 1) & mask_;
    slots_[at] = {static_cast<uint32_t>(hash >> 32), static_cast<uint32_t>(starts_.size())};
    starts_.push_back(letters_.append(text).size());
  }
}

}  // namespace tf2torch
