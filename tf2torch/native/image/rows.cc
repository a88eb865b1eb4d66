#include "rows.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tf2torch {
namespace {

int32_t half_of(const Taps& taps) { return (1 << taps.shift) / 2; }
uint8_t level_of(int32_t sum, int shift) { return std::clamp(sum >> shift, 0, 255); }

void resize_row_portable(const uint8_t* in, PixelFormat format, const Taps& taps, uint8_t* out) {
  const size_t count = taps.count;
  const int32_t half = half_of(taps), shift = taps.shift;
  const int16_t* weights = taps.weights.data();
  for (const uint32_t first : taps.first) {
    // Always four channels, so that compilers can keep the sums in one vector.
    int32_t sums[4] = {half, half, half, half};
    const uint8_t* pixel = in + first * format.step;
    for (size_t k = 0; k < count; ++k, pixel += format.step)
      for (int c = 0; c < 4; ++c) sums[c] += weights[k] * pixel[c];
    for (int c = 0; c < 4; ++c) out[c] = level_of(sums[c], shift);
    out += format.channels, weights += count;
  }
}

void blend_rows_portable(const uint8_t* in, size_t stride, size_t size, const Taps& taps,
                         const int16_t* weights, uint8_t* out) {
  const int shift = taps.shift;
  for (size_t x = 0; x < size; x += kRowSlack) {
    int32_t sums[kRowSlack];
    std::fill_n(sums, kRowSlack, half_of(taps));
    for (size_t k = 0; k < taps.count; ++k)
      for (size_t i = 0; i < kRowSlack; ++i) sums[i] += weights[k] * in[k * stride + x + i];
    for (size_t i = 0; i < kRowSlack; ++i) out[x + i] = level_of(sums[i], shift);
  }
}

// With a constant step, compilers vectorise this for Arm.
template <size_t kStep>
void take_channel(const uint8_t* __restrict in, size_t count, uint8_t* __restrict out) {
  for (size_t x = 0; x < count; ++x) out[x] = in[x * kStep];
}

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2")))

// A byte shuffle for each size of a pixel, from 1 to 4.
using Shuffles = std::array<std::array<int8_t, 16>, 4>;

// Byte i of the result comes from `source(i, size)`, where -1 gives 0.
template <typename Source>
constexpr Shuffles make_shuffles(Source source) {
  Shuffles shuffles{};
  for (int size = 1; size <= 4; ++size)
    for (int i = 0; i < 16; ++i) shuffles[size - 1][i] = source(i, size);
  return shuffles;
}

// Two pixels as 16-bit r0 r1 g0 g1 b0 b1 a0 a1.
constexpr Shuffles kPairUp =
    make_shuffles([](int i, int size) { return i % 2 ? -1 : i / 4 + i / 2 % 2 * size; });
// Four pixels of four bytes, without the bytes that do not count.
constexpr Shuffles kCloseUp = make_shuffles([](int i, int size) { return i / size * 4 + i % size; });
// Four pixels as rrrr gggg bbbb aaaa.
constexpr Shuffles kByChannel = make_shuffles([](int i, int size) { return i / 4 + i % 4 * size; });

AVX2 __m256i shuffle_for(size_t size, const Shuffles& shuffles) {
  return _mm256_broadcastsi128_si256(
      _mm_loadu_si128(reinterpret_cast<const __m128i*>(shuffles[size - 1].data())));
}

AVX2 __m256i load_halves(const uint8_t* low, const uint8_t* high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high),
                             reinterpret_cast<const __m128i*>(low));
}

// Adds each pair of 16-bit `levels`, times the two `weights`.
AVX2 __m256i add_pair(__m256i sums, __m256i levels, const int16_t* weights) {
  int32_t both;
  std::memcpy(&both, weights, sizeof both);
  return _mm256_add_epi32(sums, _mm256_madd_epi16(levels, _mm256_set1_epi32(both)));
}

AVX2 __m256i levels_of(const __m256i sums[4], __m256i shift) {
  return _mm256_packus_epi16(
      _mm256_packs_epi32(_mm256_srav_epi32(sums[0], shift), _mm256_srav_epi32(sums[1], shift)),
      _mm256_packs_epi32(_mm256_srav_epi32(sums[2], shift), _mm256_srav_epi32(sums[3], shift)));
}

// Each half of a vector works on one row. A `kCount` other than 0 unrolls the taps.
template <size_t kCount>
AVX2 void resize_rows_avx2(const uint8_t* const in[2], PixelFormat format, const Taps& taps,
                           uint8_t* const out[2]) {
  const size_t step = format.step, channels = format.channels, count = kCount ? kCount : taps.count;
  // One load has four pixels, which are two pairs.
  const __m256i near = shuffle_for(step, kPairUp);
  const __m256i far = _mm256_add_epi16(near, _mm256_set1_epi16(2 * step));
  const __m256i close_up = shuffle_for(channels, kCloseUp);
  const __m256i half = _mm256_set1_epi32(half_of(taps)), shift = _mm256_set1_epi32(taps.shift);
  const uint8_t *upper = in[0], *lower = in[1];
  uint8_t *upper_out = out[0], *lower_out = out[1];
  const int16_t* weights = taps.weights.data();
  for (const uint32_t *first = taps.first.data(), *end = first + taps.first.size(); first < end;) {
    __m256i sums[4] = {half, half, half, half};
#pragma GCC unroll 4
    for (__m256i& sum : sums) {
      size_t at = *first++ * step;
      for (size_t k = 0; k < count; k += 4, at += 4 * step) {
        const __m256i pixels = load_halves(upper + at, lower + at);
        sum = add_pair(sum, _mm256_shuffle_epi8(pixels, near), weights + k);
        if (k + 2 < count) sum = add_pair(sum, _mm256_shuffle_epi8(pixels, far), weights + k + 2);
      }
      weights += count;
    }
    _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(lower_out),
                         reinterpret_cast<__m128i*>(upper_out),
                         _mm256_shuffle_epi8(levels_of(sums, shift), close_up));
    upper_out += 4 * channels, lower_out += 4 * channels;
  }
}

AVX2 void blend_rows_avx2(const uint8_t* in, size_t stride, size_t size, const Taps& taps,
                          const int16_t* weights, uint8_t* out) {
  const __m256i half = _mm256_set1_epi32(half_of(taps)), shift = _mm256_set1_epi32(taps.shift);
  const __m256i zero = _mm256_setzero_si256();
  const size_t count = taps.count;
  for (size_t x = 0; x < size; x += 32) {
    __m256i sums[4] = {half, half, half, half};
    const uint8_t* row = in + x;
    for (size_t k = 0; k < count; k += 2, row += 2 * stride) {
      const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row));
      const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row + stride));
      const __m256i low = _mm256_unpacklo_epi8(upper, lower);
      const __m256i high = _mm256_unpackhi_epi8(upper, lower);
      sums[0] = add_pair(sums[0], _mm256_unpacklo_epi8(low, zero), weights + k);
      sums[1] = add_pair(sums[1], _mm256_unpackhi_epi8(low, zero), weights + k);
      sums[2] = add_pair(sums[2], _mm256_unpacklo_epi8(high, zero), weights + k);
      sums[3] = add_pair(sums[3], _mm256_unpackhi_epi8(high, zero), weights + k);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x), levels_of(sums, shift));
  }
}

// Returns how many pixels it did, eight at a time.
AVX2 size_t split_row_avx2(const uint8_t* in, PixelFormat format, size_t width, uint8_t* out,
                           size_t plane_size) {
  const size_t step = format.step, channels = format.channels;
  const __m256i by_channel = shuffle_for(step, kByChannel);
  const __m256i join_halves = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  size_t x = 0;
  for (; x + 8 <= width; x += 8, in += 8 * step) {
    const __m256i planes = _mm256_permutevar8x32_epi32(
        _mm256_shuffle_epi8(load_halves(in, in + 4 * step), by_channel), join_halves);
#pragma GCC unroll 4
    for (size_t c = 0; c < 4; ++c) {
      const int64_t eight = planes[c];
      if (c < channels) std::memcpy(out + c * plane_size + x, &eight, sizeof eight);
    }
  }
  return x;
}
#endif

}  // namespace

void resize_rows(const uint8_t* const in[2], PixelFormat format, const Taps& taps,
                 uint8_t* const out[2]) {
#if defined(__x86_64__)
  if (cpu::has_avx2()) switch (taps.count) {
      case 2: return resize_rows_avx2<2>(in, format, taps, out);
      case 4: return resize_rows_avx2<4>(in, format, taps, out);
      case 6: return resize_rows_avx2<6>(in, format, taps, out);
      default: return resize_rows_avx2<0>(in, format, taps, out);
    }
#endif
  for (int row = 0; row < 2; ++row) resize_row_portable(in[row], format, taps, out[row]);
}

void blend_rows(const uint8_t* in, size_t stride, size_t size, const Taps& taps, size_t y,
                uint8_t* out) {
  const int16_t* weights = &taps.weights[y * taps.count];
  in += taps.first[y] * stride;
#if defined(__x86_64__)
  if (cpu::has_avx2()) return blend_rows_avx2(in, stride, size, taps, weights, out);
#endif
  blend_rows_portable(in, stride, size, taps, weights, out);
}

void split_row(const uint8_t* in, PixelFormat format, size_t width, uint8_t* out,
               size_t plane_size) {
  size_t done = 0;
#if defined(__x86_64__)
  if (cpu::has_avx2()) done = split_row_avx2(in, format, width, out, plane_size);
#endif
  static constexpr decltype(&take_channel<1>) kByStep[] = {take_channel<1>, take_channel<2>,
                                                           take_channel<3>, take_channel<4>};
  for (size_t c = 0; c < format.channels && done < width; ++c)
    kByStep[format.step - 1](in + done * format.step + c, width - done, out + c * plane_size + done);
}

}  // namespace tf2torch
