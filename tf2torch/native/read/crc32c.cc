#include "read/crc32c.h"

#include "base/cpu.h"
#include "read/crc_table.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE_CRC __attribute__((target("sse4.2")))
#elif defined(__aarch64__) && defined(__clang__)
#define HARDWARE_CRC __attribute__((target("crc")))
#elif defined(__aarch64__)
#define HARDWARE_CRC __attribute__((target("+crc")))
#endif

namespace tf2torch {
namespace {

const CrcTable kTable(0x82f63b78);

#ifdef HARDWARE_CRC

#if defined(__x86_64__)
HARDWARE_CRC inline uint64_t step8(uint64_t crc, uint64_t word) { return _mm_crc32_u64(crc, word); }
HARDWARE_CRC inline uint32_t step1(uint32_t crc, uint8_t byte) { return _mm_crc32_u8(crc, byte); }
#else
// Assembly, because compilers disagree on when <arm_acle.h> declares the CRC intrinsics.
HARDWARE_CRC inline uint64_t step8(uint64_t crc, uint64_t word) {
  asm("crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}
HARDWARE_CRC inline uint32_t step1(uint32_t crc, uint8_t byte) {
  asm("crc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
  return crc;
}
#endif

// Advances a register over `Zeros` zero bytes, which is linear in the register's bits.
template <size_t Zeros>
struct Shift {
  uint32_t part[4][256] = {};

  Shift() {
    static const uint8_t zeros[Zeros] = {};
    for (int bit = 0; bit < 32; ++bit) {
      const uint32_t image = kTable.update(1u << bit, zeros, Zeros);
      for (int b = 0; b < 256; ++b)
        if (b >> (bit % 8) & 1) part[bit / 8][b] ^= image;
    }
  }
  uint64_t operator()(uint64_t crc) const {
    return part[0][crc & 0xff] ^ part[1][(crc >> 8) & 0xff] ^ part[2][(crc >> 16) & 0xff] ^
           part[3][(crc >> 24) & 0xff];
  }
};
const Shift<1024> kLong;
const Shift<128> kMedium;
const Shift<32> kShort;

// The instruction takes three cycles but a new one can start every cycle, so run three streams.
template <size_t Block>
HARDWARE_CRC inline void three_streams(const Shift<Block>& shift, uint64_t& crc, const uint8_t*& p,
                                       size_t& size) {
  for (; size >= 3 * Block; p += 3 * Block, size -= 3 * Block) {
    uint64_t second = 0, third = 0;
    for (size_t i = 0; i < Block; i += 8) {
      crc = step8(crc, load<uint64_t>(p + i));
      second = step8(second, load<uint64_t>(p + Block + i));
      third = step8(third, load<uint64_t>(p + 2 * Block + i));
    }
    crc = shift(shift(crc) ^ second) ^ third;
  }
}

HARDWARE_CRC uint32_t hardware(uint64_t crc, const uint8_t* p, size_t size) {
  three_streams(kLong, crc, p, size);
  three_streams(kMedium, crc, p, size);
  three_streams(kShort, crc, p, size);
  for (; size >= 8; p += 8, size -= 8) crc = step8(crc, load<uint64_t>(p));
  uint32_t tail = static_cast<uint32_t>(crc);
  while (size--) tail = step1(tail, *p++);
  return tail;
}

#endif  // HARDWARE_CRC

}  // namespace

uint32_t crc32c(const uint8_t* data, size_t size, uint32_t before) {
#ifdef HARDWARE_CRC
  if (cpu::has_crc32c()) return ~hardware(static_cast<uint32_t>(~before), data, size);
#endif
  return ~kTable.update(~before, data, size);
}

}  // namespace tf2torch
