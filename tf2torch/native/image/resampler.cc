#include "resampler.h"

#include <algorithm>
#include <cstring>

namespace tf2torch {

namespace {

// Compilers vectorise this.
void join_row(const uint8_t* a, const uint8_t* b, const uint8_t* c, const uint8_t* d, size_t width,
              uint8_t* __restrict out) {
  for (size_t x = 0; x < width; ++x)
    out[4 * x] = a[x], out[4 * x + 1] = b[x], out[4 * x + 2] = c[x], out[4 * x + 3] = d[x];
}

}  // namespace

Resampler::Resampler(const Box& box, size_t step, Filter filter, const Planes& out)
    : height_(box.height),
      format_{step, out.channels},
      out_(out),
      is_unchanged_(box.height == out.height && box.width == out.width && !box.flipped &&
                    box.down.is_none() && box.across.is_none()) {
  if (is_unchanged_) return;
  across_ = make_taps(box.width, out.width, box.across, filter, box.flipped);
  down_ = make_taps(box.height, out.height, box.down, filter, false);
  stride_ = (out.width * out.channels + 2 * kRowSlack - 1) / kRowSlack * kRowSlack;
  narrowed_.reset(new uint8_t[(height_ + 1) * stride_]);
}

void Resampler::add(const uint8_t* rows, size_t stride, size_t count) {
  count = std::min(count, height_ - added_);
  if (is_unchanged_) {
    for (size_t i = 0; i < count; ++i)
      split_row(rows + i * stride, format_, out_.width, out_.data + added_++ * out_.width,
                out_.height * out_.width);
    return;
  }
  for (size_t i = 0; i < count; i += 2) {
    const size_t next = std::min(i + 1, count - 1);  // an odd row is its own partner
    const uint8_t* const in[] = {rows + i * stride, rows + next * stride};
    uint8_t* const out[] = {narrowed(added_ + i), narrowed(added_ + next)};
    resize_rows(in, format_, across_, out);
  }
  added_ += count;
  if (added_ == height_) finish();
}

void Resampler::finish() {
  // Taps that reach the spare row have no weight, so it can hold each result.
  uint8_t* row = narrowed(height_);
  for (size_t y = 0; y < out_.height; ++y) {
    blend_rows(narrowed(0), stride_, out_.width * out_.channels, down_, y, row);
    split_row(row, {out_.channels, out_.channels}, out_.width, out_.data + y * out_.width,
              out_.height * out_.width);
  }
}

void resample(const uint8_t* pixels, size_t columns, const Box& box, Filter filter,
              const Planes& out) {
  const size_t stride = columns * out.channels, size = box.width * out.channels;
  const uint8_t* rows = pixels + box.top * stride + box.left * out.channels;
  Resampler resampler(box, out.channels, filter, out);
  // The rows below serve as a row's slack. The last few have too little, so they are copied.
  const size_t last = std::min(box.height, (kRowSlack + stride - 1) / stride);
  resampler.add(rows, stride, box.height - last);
  std::vector<uint8_t> copy(last * size + kRowSlack);
  for (size_t i = 0; i < last; ++i)
    std::memcpy(&copy[i * size], rows + (box.height - last + i) * stride, size);
  resampler.add(copy.data(), size, last);
}

void resample_planes(const uint8_t* pixels, size_t rows, size_t columns, const Box& box, Filter filter,
                     const Planes& out) {
  const uint8_t* planes[4];  // of which those beyond the channels do not count
  for (size_t c = 0; c < 4; ++c)
    planes[c] = pixels + (std::min(c, out.channels - 1) * rows + box.top) * columns + box.left;
  Resampler resampler(box, 4, filter, out);
  const size_t size = 4 * box.width;
  std::vector<uint8_t> joined(2 * size + kRowSlack);
  for (size_t y = 0; y < box.height; y += 2) {
    const size_t count = std::min<size_t>(2, box.height - y);
    for (size_t i = 0; i < count; ++i) {
      const size_t at = (y + i) * columns;
      join_row(planes[0] + at, planes[1] + at, planes[2] + at, planes[3] + at, box.width, &joined[i * size]);
    }
    resampler.add(joined.data(), size, count);
  }
}

}  // namespace tf2torch
