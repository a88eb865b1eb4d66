// Rearranges decoded pixels.
#pragma once

#include "bytes.h"
#include "cpu.h"

namespace tf2torch {

[[gnu::always_inline]] inline void split_rgb_loop(const uint8_t* __restrict in, size_t pixels,
                                                  uint8_t* __restrict red, uint8_t* __restrict green,
                                                  uint8_t* __restrict blue) {
  for (size_t i = 0; i < pixels; ++i)
    red[i] = in[3 * i], green[i] = in[3 * i + 1], blue[i] = in[3 * i + 2];
}

#if defined(__x86_64__)
// Compilers vectorise the loop only where there is a byte shuffle, which plain x86-64 lacks.
__attribute__((target("avx2"))) inline void split_rgb_avx2(const uint8_t* in, size_t pixels,
                                                           uint8_t* out) {
  split_rgb_loop(in, pixels, out, out + pixels, out + 2 * pixels);
}
#endif

// [pixels, 3] -> [3, pixels]
inline void split_rgb(const uint8_t* in, size_t pixels, uint8_t* out) {
#if defined(__x86_64__)
  if (cpu::has_avx2()) return split_rgb_avx2(in, pixels, out);
#endif
  split_rgb_loop(in, pixels, out, out + pixels, out + 2 * pixels);
}

}  // namespace tf2torch
