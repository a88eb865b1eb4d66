#include "jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>  // jpeglib.h needs it first
#include <cstring>

#include <jpeglib.h>

namespace tf2torch {
namespace {

// The library takes a slower Huffman loop once less than 512 bytes for each block of an MCU are
// left, which is most of a small image. It stops at the end marker, so it never uses the padding.
constexpr size_t kPadding = 512 * D_MAX_BLOCKS_IN_MCU;
// Colours are interpolated from their neighbours, so the edges of a decoded part are inexact.
constexpr size_t kMargin = 4;
constexpr size_t kStripRows = 16;
// The library writes aligned rows around the cache, but we read them again at once.
constexpr size_t kMisalignment = 8;

// One for each image: the library would lend an earlier image's tables to one that lacks them.
class Decoder {
 public:
  Decoder() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = &escape_;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr common, int level) {
      if (level < 0) give_up(common);  // a warning
    };
  }
  Decoder(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info); }

  // False if the library complains. It jumps out of `calls`, which must need no destructor.
  template <typename Calls>
  [[gnu::noinline]] bool attempt(Calls calls) {
    if (setjmp(escape_)) return false;
    calls();
    return true;
  }

  bool open(const uint8_t* data, size_t size) {
    const auto read_header = [&] {
      jpeg_create_decompress(&info);
      jpeg_mem_src(&info, data, size);
      jpeg_read_header(&info, TRUE);
    };
    return attempt(read_header) && is_usual();
  }

  jpeg_decompress_struct info{};

 private:
  [[noreturn]] static void give_up(j_common_ptr common) {
    std::longjmp(*static_cast<std::jmp_buf*>(common->client_data), 1);
  }

  // 8-bit grey, 4:4:4, 4:2:2 or 4:2:0, with Huffman codes.
  bool is_usual() const {
    const auto is_sampled = [&](int component, int across, int down) {
      const jpeg_component_info& found = info.comp_info[component];
      return found.h_samp_factor == across && found.v_samp_factor == down;
    };
    if (info.data_precision != 8 || info.arith_code) return false;
    if (info.jpeg_color_space == JCS_GRAYSCALE) return is_sampled(0, 1, 1);
    return info.jpeg_color_space == JCS_YCbCr && is_sampled(1, 1, 1) && is_sampled(2, 1, 1) &&
           (is_sampled(0, 1, 1) || is_sampled(0, 2, 1) || is_sampled(0, 2, 2));
  }

  jpeg_error_mgr errors_;
  std::jmp_buf escape_;
};

// Whether a scan's data reaches the image's end marker, with only restart markers on the way.
// This finds a cut or a stray marker in rows that are never decoded.
bool runs_to_the_end(const uint8_t* next, const uint8_t* end) {
  while (end - next > 1) {
    next = static_cast<const uint8_t*>(std::memchr(next, 0xff, end - next - 1));
    if (!next) break;
    const uint8_t marker = next[1];
    if (marker == JPEG_EOI) return true;
    if (marker != 0 && (marker < JPEG_RST0 || marker > JPEG_RST0 + 7)) break;
    next += 2;
  }
  return false;
}

// The library guesses at what a progressive image's scans leave out, and each version differently.
bool lacks_scans(const jpeg_decompress_struct& info) {
  for (int c = 0; info.progressive_mode && c < info.num_components; ++c)
    for (const int missing_bits : info.coef_bits[c])
      if (missing_bits) return true;
  return false;
}

}  // namespace

std::optional<JpegHeader> read_jpeg_header(const uint8_t* data, size_t size) {
  Decoder decoder;
  if (!decoder.open(data, size)) return {};
  const jpeg_decompress_struct& info = decoder.info;
  return JpegHeader{info.image_height, info.image_width, size_t(info.num_components)};
}

bool decode_jpeg(const uint8_t* data, size_t size, unsigned shrink, const Box& box, Filter filter,
                 const Planes& out) {
  const std::unique_ptr<uint8_t[]> padded(new uint8_t[size + kPadding]);
  std::fill_n(std::copy_n(data, size, padded.get()), kPadding, 0);
  Decoder decoder;
  jpeg_decompress_struct& info = decoder.info;
  if (out.channels == 2 || !decoder.open(padded.get(), size + kPadding)) return false;

  const size_t step = out.channels == 1 ? 1 : 4;
  info.out_color_space = step == 1 ? JCS_GRAYSCALE : JCS_EXT_RGBA;
  info.scale_num = 1, info.scale_denom = shrink;
  bool is_whole = false;
  const auto start = [&] {
    jpeg_start_decompress(&info);  // reads to the end marker if there are several scans
    is_whole = jpeg_has_multiple_scans(&info)
                   ? info.src->bytes_in_buffer >= kPadding && !lacks_scans(info)
                   : runs_to_the_end(info.src->next_input_byte, padded.get() + size);
  };
  if (!decoder.attempt(start) || !is_whole) return false;
  if (!box.lies_within(info.output_height, info.output_width)) return false;

  JDIMENSION left = box.left - std::min(box.left, kMargin);
  JDIMENSION width = std::min<size_t>(box.left + box.width + kMargin, info.output_width) - left;
  const auto seek = [&] {
    jpeg_crop_scanline(&info, &left, &width);  // widens them to whole blocks
    if (box.top) jpeg_skip_scanlines(&info, box.top);
  };
  if (!decoder.attempt(seek) || info.output_scanline != box.top) return false;

  const size_t stride = (info.output_width * step + 2 * kRowSlack - 1) / kRowSlack * kRowSlack;
  const std::unique_ptr<uint8_t[]> strip(new uint8_t[kMisalignment + kStripRows * stride]);
  JSAMPROW rows[kStripRows];
  for (size_t i = 0; i < kStripRows; ++i) rows[i] = &strip[kMisalignment + i * stride];
  Resampler resampler(box, step, filter, out);
  for (size_t done = 0; done < box.height; done += kStripRows) {
    const size_t count = std::min(kStripRows, box.height - done);
    const auto read = [&] {
      for (size_t i = 0; i < count;) i += jpeg_read_scanlines(&info, rows + i, count - i);
    };
    if (!decoder.attempt(read)) return false;
    resampler.add(rows[0] + (box.left - left) * step, stride, count);
  }
  return true;
}

}  // namespace tf2torch
