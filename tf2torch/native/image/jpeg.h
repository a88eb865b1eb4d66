// Decodes the usual kinds of JPEG with the system's libjpeg-turbo, only as far as a box needs.
//
// It gives up on every other kind, and at the least sign of damage. The caller's other decoders
// then judge the whole image, so whether it is an error never depends on the box.
#pragma once

#include <optional>

#include "resampler.h"

namespace tf2torch {

struct JpegHeader {
  size_t height, width, channels;
};

std::optional<JpegHeader> read_jpeg_header(const uint8_t* data, size_t size);

// Writes the box of the image, which is first made `shrink` (1, 2, 4 or 8) times smaller, as grey,
// RGB or RGBA. After a false, `out` holds anything. The caller limits the header's size.
bool decode_jpeg(const uint8_t* data, size_t size, unsigned shrink, const Box& box, Filter filter,
                 const Planes& out);

}  // namespace tf2torch
