// The loops over rows of pixels. Each has an AVX2 form and a portable one, with equal results.
#pragma once

#include "taps.h"

namespace tf2torch {

// The vector forms may read, and all but `split_row` may write, this far beyond a row.
constexpr size_t kRowSlack = 32;

struct PixelFormat {
  size_t step;      // bytes from one pixel to the next, 1 to 4
  size_t channels;  // how many of them count
};

// Resizes two rows along their length. The results have no bytes between pixels.
void resize_rows(const uint8_t* const in[2], PixelFormat format, const Taps& taps,
                 uint8_t* const out[2]);

// Makes new row `y`, of `size` bytes, from old rows that lie `stride` apart.
void blend_rows(const uint8_t* in, size_t stride, size_t size, const Taps& taps, size_t y,
                uint8_t* out);

// Writes each channel of a row to its own plane. They lie `plane_size` apart.
void split_row(const uint8_t* in, PixelFormat format, size_t width, uint8_t* out,
               size_t plane_size);

}  // namespace tf2torch
