#include "inflate/checksums.h"

#include <algorithm>

#include "base/cpu.h"
#include "read/crc_table.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tf2torch {
namespace {

constexpr uint32_t kPolynomial = 0xedb88320;
const CrcTable kTable(kPolynomial);

#if defined(__x86_64__)
// x to that power, modulo the polynomial, as a carry-less product of reflected numbers needs it.
constexpr int64_t power_of_x(int exponent) {
  uint32_t value = 1u << 31;
  while (exponent--) value = (value >> 1) ^ (value & 1 ? kPolynomial : 0);
  return int64_t{value} << 1;
}

// Sixteen bytes can be replaced by zeros, if their product with a power of x is added further on.
// That leaves only the last 64 bytes to the table.
__attribute__((target("pclmul"))) uint32_t by_folding(uint32_t crc, const uint8_t*& p, size_t& size) {
  constexpr int64_t kForLow = power_of_x(512 + 32), kForHigh = power_of_x(512 - 32);
  const __m128i factors = _mm_set_epi64x(kForHigh, kForLow);
  __m128i lanes[4];
  std::memcpy(lanes, p, 64);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(crc));
  for (p += 64, size -= 64; size >= 64; p += 64, size -= 64)
    for (int i = 0; i < 4; ++i)
      lanes[i] = _mm_clmulepi64_si128(lanes[i], factors, 0x00) ^
                 _mm_clmulepi64_si128(lanes[i], factors, 0x11) ^
                 _mm_loadu_si128(reinterpret_cast<const __m128i*>(p) + i);
  uint8_t last[64];
  std::memcpy(last, lanes, 64);
  return kTable.update(0, last, 64);
}
#endif

}  // namespace

uint32_t crc32(Span data, uint32_t before) {
  uint32_t crc = ~before;
  size_t size = data.size();
#if defined(__x86_64__)
  if (size >= 128 && cpu::has_carryless_multiply()) crc = by_folding(crc, data.begin, size);
#endif
  return ~kTable.update(crc, data.begin, size);
}

uint32_t adler32(Span data, uint32_t before) {
  constexpr uint32_t kModulus = 65521;
  constexpr size_t kLanes = 16, kMostRounds = 4096;  // within which no lane overflows
  uint64_t sum = before & 0xffff, weighted = before >> 16;
  while (const size_t rounds = std::min(data.size() / kLanes, kMostRounds)) {
    uint32_t sums[kLanes] = {}, earlier[kLanes] = {};  // a loop over lanes is vectorised
    for (size_t round = 0; round < rounds; ++round, data.begin += kLanes)
      for (size_t i = 0; i < kLanes; ++i) earlier[i] += sums[i], sums[i] += data.begin[i];
    weighted += sum * rounds * kLanes;
    for (size_t i = 0; i < kLanes; ++i)
      sum += sums[i], weighted += uint64_t{earlier[i]} * kLanes + uint64_t{sums[i]} * (kLanes - i);
    sum %= kModulus, weighted %= kModulus;
  }
  for (; !data.empty(); ++data.begin) weighted += sum += *data.begin;
  return static_cast<uint32_t>(weighted % kModulus << 16 | sum % kModulus);
}

}  // namespace tf2torch
