// libFuzzer target: an input is 8 bytes that choose a box and a size, and then an image. That is
// resampled as plain pixels on both code paths, and decoded as a JPEG both whole and in part.
#include <cstdlib>

#include "base/cpu.h"
#include "jpeg.h"

using namespace tf2torch;

namespace {

using Bytes = std::vector<uint8_t>;  // of the exact size, so that ASan sees any step beyond

constexpr size_t kMostPixels = 1 << 16;

struct Choices {
  uint8_t top, left, height, width, out_height, out_width, pixel, flags;

  size_t channels() const { return 1 + pixel % 4; }
  unsigned shrink() const { return 1 << pixel / 4 % 4; }
  Filter filter() const { return Filter(flags / 4 % 3); }

  Inset inset(uint8_t first, uint8_t last) const {
    return flags & 128 && !(flags & 2) ? Inset{first % 8 / 8.0, last % (8 - first % 8) / 8.0}
                                       : Inset{};
  }

  Box box(size_t rows, size_t columns) const {
    const size_t y = top % rows, x = left % columns;
    return {y, x, rows - y - height % (rows - y), columns - x - width % (columns - x),
            bool(flags & 1), inset(top, height), inset(left, width)};
  }

  // Planes of the chosen size, or of the box's own, in `memory`.
  Planes planes(const Box& box, Bytes& memory) const {
    const size_t rows = flags & 2 ? box.height : 1 + out_height % 64;
    const size_t columns = flags & 2 ? box.width : 1 + out_width % 64;
    memory = Bytes(channels() * rows * columns);
    return {memory.data(), channels(), rows, columns};
  }
};

Bytes resampled(const Bytes& pixels, size_t columns, const Choices& choices) {
  const Box box = choices.box(pixels.size() / choices.channels() / columns, columns);
  Bytes results[2];
  for (const bool portable : {true, false}) {
    cpu::portable_only = portable;
    resample(pixels.data(), columns, box, choices.filter(), choices.planes(box, results[portable]));
  }
  if (results[0] != results[1]) std::abort();
  return results[0];
}

void try_pixels(const uint8_t* data, size_t size, const Choices& choices) {
  const size_t columns = 1 + data[0], row = columns * choices.channels();
  if (size >= row) resampled(Bytes(data, data + size / row * row), columns, choices);
}

void try_jpeg(const uint8_t* data, size_t size, const Choices& choices) {
  const auto header = read_jpeg_header(data, size);
  if (!header || header->height * header->width > kMostPixels) return;
  const unsigned shrink = choices.shrink();
  const size_t rows = (header->height + shrink - 1) / shrink;
  const size_t columns = (header->width + shrink - 1) / shrink;
  const size_t channels = choices.channels(), area = rows * columns;
  const auto decode = [&](const Box& box, const Planes& out) {
    return decode_jpeg(data, size, shrink, box, choices.filter(), out);
  };

  const Box box = choices.box(rows, columns);
  Bytes part, whole(channels * area), pixels(whole.size());
  const Planes planes = choices.planes(box, part);
  if (decode({box.top, box.left, box.height, columns - box.left + 1, false}, planes)) std::abort();
  const bool has_part = decode(box, planes);
  if (!decode({0, 0, rows, columns, false}, {whole.data(), channels, rows, columns})) return;
  for (size_t i = 0; i < whole.size(); ++i) pixels[i % area * channels + i / area] = whole[i];
  if (!has_part || part != resampled(pixels, columns, choices)) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size <= sizeof(Choices)) return 0;
  const Choices choices = *reinterpret_cast<const Choices*>(data);
  data += sizeof choices, size -= sizeof choices;
  try_pixels(data, size, choices);
  try_jpeg(data, size, choices);
  return 0;
}
