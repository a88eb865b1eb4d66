#include "varints.h"

#include <algorithm>

#include "cpu.h"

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
// The bits that hold a varint's value, by its size.
constexpr uint64_t kGroups[66] = {
    0, 0x7f, 0x7f7f, 0x7f7f7f, 0x7f7f7f7f, 0x7f7f7f7f7f, 0x7f7f7f7f7f7f, 0x7f7f7f7f7f7f7f,
    0x7f7f7f7f7f7f7f7f};

// One mask gives the ends of all varints in 64 bytes, so no value waits for the one before it.
__attribute__((target("avx2,bmi,bmi2,popcnt"))) size_t vectorised(Span& in, int64_t* out,
                                                                 size_t room) {
  size_t count = 0;
  while (!in.empty() && count < room) {
    const uint8_t* p = in.begin;
    const auto* vectors = reinterpret_cast<const __m256i*>(p);
    const uint64_t low = static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_loadu_si256(vectors)));
    const uint64_t high =
        static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_loadu_si256(vectors + 1)));
    const uint64_t continued = low | high << 32;
    uint64_t ends = in.size() < 64 ? _bzhi_u64(~continued, in.size()) : ~continued;
    const size_t found = _mm_popcnt_u64(ends);
    if (found == 0) throw Malformed();

    uint64_t run = continued & continued >> 1;
    run &= run >> 2;
    run &= run >> 4;
    if (in.size() < 64 ? _bzhi_u64(run, in.size()) : run) {  // some value is longer than a word
      count += portable(in, out + count, std::min(found, room - count));
      continue;
    }
    // A fixed number of values a round, because a loop of varying length is mispredicted. In a
    // short round the extra values are rubbish, and are overwritten or never counted.
    const size_t taken = std::min<size_t>(found, 16);
    if (room - count < 16) return count + portable(in, out + count, room - count);
    in.begin += _tzcnt_u64(_pdep_u64(uint64_t{1} << (taken - 1), ends)) + 1;
    __builtin_prefetch(out + count + 128, 1);
    __builtin_prefetch(out + count + 136, 1);
    ptrdiff_t last = -1;
#pragma GCC unroll 16
    for (size_t i = 0; i < 16; ++i) {
      const auto end = static_cast<ptrdiff_t>(_tzcnt_u64(ends));
      const uint64_t word = load<uint64_t>(p + (last + 1));
      out[count + i] = static_cast<int64_t>(_pext_u64(word, kGroups[end - last]));
      ends = _blsr_u64(ends);
      last = end;
    }
    count += taken;
  }
  return count;
}
#endif

}  // namespace

size_t decode_varints(Span& in, int64_t* out, size_t room) {
#if defined(__x86_64__)
  if (cpu::has_fast_pext()) return vectorised(in, out, room);
#endif
  return portable(in, out, room);
}

size_t encode_varints(const int64_t* values, size_t count, uint8_t* out) {
  uint8_t* p = out;
  for (size_t i = 0; i < count; ++i) {
    auto value = static_cast<uint64_t>(values[i]);
    for (; value >= 0x80; value >>= 7) *p++ = static_cast<uint8_t>(value | 0x80);
    *p++ = static_cast<uint8_t>(value);
  }
  return static_cast<size_t>(p - out);
}

}  // namespace tf2torch
