// Resizes and mirrors an image as its rows arrive, and lays it out channels first.
#pragma once

#include <memory>

#include "rows.h"

namespace tf2torch {

struct Box {
  size_t top, left, height, width;
  bool flipped;
  Inset down{}, across{};  // for an image that was decoded at a smaller size

  bool lies_within(size_t rows, size_t columns) const {
    return height && width && top < rows && left < columns && height <= rows - top &&
           width <= columns - left && down.fits(height) && across.fits(width);
  }
};

// [channels, height, width], with 1 to 4 channels and no empty side.
struct Planes {
  uint8_t* data;
  size_t channels, height, width;
};

class Resampler {
 public:
  // The box's rows will have `step` bytes a pixel, of which the first make the channels.
  Resampler(const Box& box, size_t step, Filter filter, const Planes& out);

  // Takes the box's next rows, each followed by kRowSlack readable bytes. The planes are complete
  // once it has had all.
  void add(const uint8_t* rows, size_t stride, size_t count);

 private:
  uint8_t* narrowed(size_t row) { return narrowed_.get() + row * stride_; }
  void finish();

  const size_t height_;
  const PixelFormat format_;
  const Planes out_;
  const bool is_unchanged_;
  size_t added_ = 0, stride_ = 0;
  Taps across_, down_;
  std::unique_ptr<uint8_t[]> narrowed_;  // the rows at their new width, and a spare one
};

// Writes the box of `pixels`, which are [rows, columns, out.channels] and hold it.
void resample(const uint8_t* pixels, size_t columns, const Box& box, Filter filter,
              const Planes& out);
// The same for `pixels` that are [out.channels, rows, columns].
void resample_planes(const uint8_t* pixels, size_t rows, size_t columns, const Box& box, Filter filter,
                     const Planes& out);

}  // namespace tf2torch
