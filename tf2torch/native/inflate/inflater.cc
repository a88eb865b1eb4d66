#include "inflate/inflater.h"

#include <algorithm>

#include "base/cpu.h"

namespace tf2torch {
namespace {

// A table's entry has, from its lowest bit up: the bits to use up (8), how many of those are the
// code and not its extra bits (4), these flags, and a value (16).
constexpr uint32_t kLiteral = 1 << 12, kEndOfBlock = 1 << 13, kSecondLevel = 1 << 14, kRare = 1 << 15;
constexpr uint32_t kInvalid = kRare;
constexpr int kLongestCode = 15, kSymbolBits = 11, kDistanceBits = 8;

constexpr uint32_t with_extra_bits(uint32_t base, uint32_t extra) { return base << 16 | extra; }

uint32_t symbol_meaning(size_t symbol) {
  if (symbol < 256) return symbol << 16 | kLiteral;
  if (symbol == 256) return kRare | kEndOfBlock;
  if (symbol > 285) return kInvalid;
  if (symbol == 285) return with_extra_bits(258, 0);
  const uint32_t code = symbol - 257, extra = code < 8 ? 0 : code / 4 - 1;
  return with_extra_bits(3 + (code < 8 ? code : (4 + code % 4) << extra), extra);
}

uint32_t distance_meaning(size_t code) {
  if (code > 29) return kInvalid;
  const uint32_t extra = code < 4 ? 0 : code / 2 - 1;
  return with_extra_bits(1 + (code < 4 ? code : (2 + code % 2) << extra), extra);
}

uint32_t length_meaning(size_t symbol) { return symbol << 16; }

uint32_t reversed(uint32_t code, int length) {
  code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
  code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
  code = (code & 0x0f0f) << 4 | (code >> 4 & 0x0f0f);
  return __builtin_bswap16(static_cast<uint16_t>(code)) >> (16 - length);
}

// May write up to 47 bytes more.
[[gnu::always_inline]] inline void copy_match(uint8_t* out, size_t distance, size_t length) {
  const uint8_t *from = out - distance, *const end = out + length;
  if (__builtin_expect(distance >= 16, 1)) {
    do {
      std::memcpy(out, from, 16);
      std::memcpy(out + 16, from + 16, 16);
      out += 32, from += 32;
    } while (out < end);
  } else if (distance == 1) {
    for (const uint8_t byte = *from; out < end; out += 32) std::memset(out, byte, 32);
  } else {
    // Each word has `distance` right bytes, or all eight. The next overwrites the rest.
    for (const size_t step = std::min<size_t>(distance, 8); out < end; out += step, from += step) {
      const uint64_t word = load<uint64_t>(from);
      std::memcpy(out, &word, 8);
    }
  }
}

}  // namespace

class Inflater::Bits {
 public:
  explicit Bits(const Buffers& buffers) : next_(buffers.in + buffers.bit / 8) {
    refill();
    drop(buffers.bit % 8);
  }

  // After this, 56 bits or more are at hand.
  void refill() {
    held_ |= load<uint64_t>(next_) << (count_ & 63);
    next_ += (~count_ & 63) / 8;
    count_ |= 56;
  }
  uint64_t peek() const { return held_; }
  // Only the low six bits count, so a table's entry can be passed as it is.
  void drop(uint32_t count) { held_ >>= count & 63, count_ -= count; }
  uint32_t take(int count) {
    refill();
    const uint32_t value = held_ & ((1u << count) - 1);
    drop(count);
    return value;
  }
  // Uses up a code and its extra bits.
  uint32_t take_value(uint32_t entry) {
    const uint64_t own = held_ & ((uint64_t{1} << (entry & 63)) - 1);
    drop(entry);
    return (entry >> 16) + static_cast<uint32_t>(own >> (entry >> 8 & 15));
  }
  uint32_t second_level(const uint32_t* table, uint32_t entry) {
    drop(entry);
    return table[(entry >> 16) + (held_ & ((1u << (entry >> 8 & 15)) - 1))];
  }
  const uint8_t* next() const { return next_; }
  size_t place_in(const uint8_t* in) const { return 8 * (next_ - in) - (count_ & 63); }

 private:
  const uint8_t* next_;
  uint64_t held_ = 0;
  uint32_t count_ = 0;
};

// Codes that a sender left unused are invalid only once they are met.
bool Inflater::Table::build(const uint8_t* lengths, size_t count, int most_bits,
                            uint32_t (*meaning)(size_t)) {
  uint32_t counts[kLongestCode + 1] = {}, next[kLongestCode + 1] = {};
  for (size_t i = 0; i < count; ++i) ++counts[lengths[i]];
  int longest = 1;
  counts[0] = 0;
  for (int length = 1; length <= kLongestCode; ++length) {
    next[length] = 2 * (next[length - 1] + counts[length - 1]);
    if (next[length] + counts[length] > 1u << length) return false;
    if (counts[length]) longest = length;
  }
  const int first = std::min(longest, most_bits), second = longest - first;
  mask = (1u << first) - 1;
  entries.assign(mask + 1, kInvalid);
  for (size_t symbol = 0; symbol < count; ++symbol) {
    int length = lengths[symbol];
    if (!length) continue;
    uint32_t code = reversed(next[length]++, length), start = 0, size = mask + 1;
    if (length > first) {
      if (entries[code & mask] == kInvalid) {
        entries[code & mask] = entries.size() << 16 | kRare | kSecondLevel | second << 8 | first;
        entries.resize(entries.size() + (size_t{1} << second), kInvalid);
      }
      start = entries[code & mask] >> 16, size = 1u << second;
      code >>= first, length -= first;
    }
    const uint32_t entry = meaning(symbol) + (length << 8) + length;
    for (; code < size; code += 1u << length) entries[start + code] = entry;
  }
  return true;
}

Inflater::Status Inflater::run(Buffers& buffers) {
  if (buffers.bit / 8 >= buffers.in_limit || buffers.out >= buffers.out_limit) return kAtLimit;
  if (state_ == kBetweenBlocks) {
    Bits bits(buffers);
    if (!read_header(bits)) return kDamaged;
    buffers.bit = bits.place_in(buffers.in);
  }
  const Status status = state_ == kStored   ? copy_stored(buffers)
                        : cpu::has_bmi2() ? decode_with_bmi2(buffers)
                                            : decode(buffers);
  if (status != kBlockEnded) return status;
  state_ = kBetweenBlocks;
  return is_last_block_ ? kStreamEnded : kBlockEnded;
}

bool Inflater::read_header(Bits& bits) {
  is_last_block_ = bits.take(1);
  const uint32_t kind = bits.take(2);
  state_ = kind ? kCoded : kStored;
  if (kind == 0) {
    bits.take(-bits.place_in(bits.next()) % 8);
    stored_left_ = bits.take(16);
    return (stored_left_ ^ bits.take(16)) == 0xffff;
  }
  if (kind != 1) return has_fixed_codes_ = false, kind == 2 && read_codes(bits);
  if (has_fixed_codes_) return true;
  uint8_t lengths[288 + 32];
  for (size_t i = 0; i < sizeof lengths; ++i)
    lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
  return has_fixed_codes_ = symbols_.build(lengths, 288, kSymbolBits, symbol_meaning) &&
                            distances_.build(lengths + 288, 32, kDistanceBits, distance_meaning);
}

// This takes at most 320 codes of 14 bits, which is within kInputMargin.
bool Inflater::read_codes(Bits& bits) {
  constexpr uint8_t kOrder[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  const size_t symbols = 257 + bits.take(5), distances = 1 + bits.take(5), given = 4 + bits.take(4);
  uint8_t lengths[288 + 32] = {};
  for (size_t i = 0; i < given; ++i) lengths[kOrder[i]] = bits.take(3);
  Table& code = distances_;  // until that is built
  if (!code.build(lengths, std::size(kOrder), 7, length_meaning)) return false;
  for (size_t at = 0; at < symbols + distances;) {
    bits.refill();
    const uint32_t entry = code.entries[bits.peek() & code.mask], symbol = entry >> 16;
    if (entry & kRare || (symbol == 16 && !at)) return false;
    bits.drop(entry);
    const size_t times = symbol < 16 ? 1 : symbol == 18 ? 11 + bits.take(7) : 3 + bits.take(symbol - 14);
    if (times > symbols + distances - at) return false;
    std::fill_n(lengths + at, times, symbol < 16 ? symbol : symbol == 16 ? lengths[at - 1] : 0);
    at += times;
  }
  return symbols_.build(lengths, symbols, kSymbolBits, symbol_meaning) &&
         distances_.build(lengths + symbols, distances, kDistanceBits, distance_meaning);
}

Inflater::Status Inflater::copy_stored(Buffers& buffers) {
  const size_t at = buffers.bit / 8, room = buffers.out_limit - buffers.out;
  const size_t count = std::min({stored_left_, room, buffers.in_limit - std::min(at, buffers.in_limit)});
  std::memcpy(buffers.out, buffers.in + at, count);
  buffers.bit += 8 * count, buffers.out += count, stored_left_ -= count;
  return stored_left_ ? kAtLimit : kBlockEnded;
}

[[gnu::always_inline]] inline Inflater::Status Inflater::decode(Buffers& buffers) const {
  // Locals, which the compiler need not reload after each store.
  const uint32_t *const symbols = symbols_.entries.data(), *const distances = distances_.entries.data();
  const uint32_t symbol_mask = symbols_.mask, distance_mask = distances_.mask;
  const uint8_t *const history = buffers.history, *const out_limit = buffers.out_limit;
  const uint8_t* const in_limit = buffers.in + buffers.in_limit + 16;  // as `bits` reads ahead
  uint8_t* out = buffers.out;
  Bits bits(buffers);
  Status status = kAtLimit;
  bits.refill();
  // The next entry is looked up early, so that the wait for it overlaps the last one's work.
  for (uint32_t entry = symbols[bits.peek() & symbol_mask]; out < out_limit && bits.next() < in_limit;) {
    const auto take_literal = [&] {
      bits.drop(entry);
      *out++ = static_cast<uint8_t>(entry >> 16);
      entry = symbols[bits.peek() & symbol_mask];
      return entry & kLiteral;
    };
    if (entry & kLiteral) {
      // Four literals and the look-up after them take 55 bits at most.
      const bool goes_on = take_literal() && take_literal() && take_literal() && take_literal();
      bits.refill();
      if (goes_on) continue;
    }
    if (__builtin_expect(entry & kRare, 0)) {
      if (entry & kSecondLevel) entry = bits.second_level(symbols, entry);
      if (entry & kLiteral) {
        take_literal();
        bits.refill();
        continue;
      }
      if (entry & kRare) {
        bits.drop(entry);
        status = entry & kEndOfBlock ? kBlockEnded : kDamaged;
        break;
      }
    }
    const size_t length = bits.take_value(entry);  // of 20 bits at most, and its distance of 28
    entry = distances[bits.peek() & distance_mask];
    if (__builtin_expect(entry & kSecondLevel, 0)) entry = bits.second_level(distances, entry);
    const size_t distance = bits.take_value(entry);
    if (entry & kRare || distance > static_cast<size_t>(out - history)) {
      status = kDamaged;
      break;
    }
    bits.refill();
    entry = symbols[bits.peek() & symbol_mask];
    copy_match(out, distance, length);
    out += length;
  }
  buffers.bit = bits.place_in(buffers.in), buffers.out = out;
  return status;
}

#if defined(__x86_64__)
__attribute__((target("bmi,bmi2")))
#endif
Inflater::Status Inflater::decode_with_bmi2(Buffers& buffers) const {
  return decode(buffers);
}

}  // namespace tf2torch
