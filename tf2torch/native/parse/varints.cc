#include "parse/varints.h"

#include <algorithm>

#include "base/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tf2torch {
namespace {

size_t portable(Span& in, int64_t* out, size_t room) {
  size_t count = 0;
  for (; count < room && !in.empty(); ++count) {
    const uint64_t word = load<uint64_t>(in.begin);
    const uint64_t ends = ~word & kContinuationBits;
    if (ends == 0) {
      out[count] = static_cast<int64_t>(read_varint(in));
    } else {
      read_bytes(in, __builtin_ctzll(ends) / 8 + 1);
      out[count] = static_cast<int64_t>(join_groups(word & (ends ^ (ends - 1))));
    }
  }
  return count;
}

#if defined(__x86_64__)
// The bits that hold a varint's value, by its size. The zeros after the ninth item are read too:
// once `ends` runs out, decode_long finds an end at byte 64, which makes a "size" of up to 64.
constexpr uint64_t kGroups[65] = {
    0, 0x7f, 0x7f7f, 0x7f7f7f, 0x7f7f7f7f, 0x7f7f7f7f7f, 0x7f7f7f7f7f7f, 0x7f7f7f7f7f7f7f,
    0x7f7f7f7f7f7f7f7f};

#define VECTORISED __attribute__((target("avx2,bmi,bmi2,popcnt")))

// How to spread four varints of up to four bytes over four words. In a code, bit i is the low bit
// of varint i's size less one, and bit 4 + i the high bit.
struct Quads {
  alignas(32) uint8_t shuffle[256][32];
  uint8_t size[256] = {};

  Quads() {
    std::memset(shuffle, 0x80, sizeof shuffle);  // which selects a zero
    for (int code = 0; code < 256; ++code)
      for (int i = 0; i < 4; ++i)
        for (int byte = 0; byte <= (code >> i & 1) + 2 * (code >> (4 + i) & 1); ++byte)
          shuffle[code][8 * i + byte] = size[code]++;
  }
};
const Quads kQuads;

// Each of these decodes a fixed number of the varints at `p`, because a loop of varying length is
// mispredicted. `ends` has a bit for the last byte of each. If it has too few, the other values are
// rubbish, and are overwritten or never counted.
constexpr size_t kShortRound = 24, kLongRound = 16;

// For varints of up to four bytes, such as tokens and most ids.
VECTORISED inline void decode_short(const uint8_t* p, uint64_t ends, int64_t* out) {
  // At a varint's end: whether it has a second byte, a third, and a fourth.
  const uint64_t two = ~ends << 1, three = two & two << 1, four = three & two << 2;
  const uint64_t codes = _pdep_u64(_pext_u64(two ^ three ^ four, ends), 0x0f0f0f0f0f0f0f0f) |
                         _pdep_u64(_pext_u64(three, ends), 0xf0f0f0f0f0f0f0f0);
#pragma GCC unroll 6
  for (size_t quad = 0; quad < kShortRound / 4; ++quad) {
    const uint8_t code = static_cast<uint8_t>(codes >> 8 * quad);
    __m256i words = _mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p))),
        _mm256_load_si256(reinterpret_cast<const __m256i*>(kQuads.shuffle[code])));
    // Joins the 7-bit groups in pairs, and then the pairs.
    words = _mm256_and_si256(words, _mm256_set1_epi8(0x7f));
    words = _mm256_maddubs_epi16(_mm256_set1_epi16(static_cast<int16_t>(128 << 8 | 1)), words);
    words = _mm256_madd_epi16(words, _mm256_set1_epi32(1 << 14 << 16 | 1));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + 4 * quad), words);
    p += kQuads.size[code];
  }
}

// For varints of up to eight bytes.
VECTORISED inline void decode_long(const uint8_t* p, uint64_t ends, int64_t* out) {
  ptrdiff_t last = -1;
#pragma GCC unroll 16
  for (size_t i = 0; i < kLongRound; ++i) {
    const auto end = static_cast<ptrdiff_t>(_tzcnt_u64(ends));
    out[i] = static_cast<int64_t>(_pext_u64(load<uint64_t>(p + (last + 1)), kGroups[end - last]));
    ends = _blsr_u64(ends);
    last = end;
  }
}

// One mask gives the ends of all varints in 64 bytes, so no value waits for the one before it.
VECTORISED size_t vectorised(Span& unread, int64_t* out, size_t room) {
  Span in = unread;  // a copy, which the compiler need not reload after each store
  size_t count = 0;
  while (!in.empty() && room - count >= kShortRound) {
    const auto* vectors = reinterpret_cast<const __m256i*>(in.begin);
    const uint64_t low = static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_loadu_si256(vectors)));
    const uint64_t high =
        static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_loadu_si256(vectors + 1)));
    uint64_t continued = low | high << 32, ends = ~continued;
    if (in.size() < 64) continued = _bzhi_u64(continued, in.size()), ends = _bzhi_u64(ends, in.size());
    const size_t found = _mm_popcnt_u64(ends);
    if (found == 0) throw Malformed();

    const uint64_t over_two = continued & continued >> 1, over_four = over_two & over_two >> 2;
    size_t taken;
    if (!over_four) {
      decode_short(in.begin, ends, out + count);
      taken = std::min(found, kShortRound);
    } else if (!(over_four & over_four >> 4)) {
      decode_long(in.begin, ends, out + count);
      taken = std::min(found, kLongRound);
    } else {
      unread = in;
      count += portable(unread, out + count, std::min(found, room - count));
      in = unread;
      continue;
    }
    for (size_t ahead = 128; ahead < 128 + kShortRound; ahead += 8)
      __builtin_prefetch(out + count + ahead, 1);
    in.begin += _tzcnt_u64(_pdep_u64(uint64_t{1} << (taken - 1), ends)) + 1;
    count += taken;
  }
  unread = in;
  return count + portable(unread, out + count, room - count);
}
#endif

}  // namespace

size_t decode_varints(Span& in, int64_t* out, size_t room) {
#if defined(__x86_64__)
  if (cpu::has_fast_pext()) return vectorised(in, out, room);
#endif
  return portable(in, out, room);
}

}  // namespace tf2torch
