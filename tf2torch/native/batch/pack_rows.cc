#include "batch/pack_rows.h"

#include <algorithm>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tf2torch {
namespace {

// A batch of more does not stay in the cache, so its old contents are not worth fetching there.
constexpr size_t kMostCached = 2 << 20;

// Writes word(i) for each i below `count`.
template <typename Word>
void write_words(uint8_t* out, size_t count, [[maybe_unused]] bool past_the_cache, Word word) {
#if defined(__x86_64__)
  if (past_the_cache) {
    for (size_t i = 0; i < count; ++i) _mm_stream_si64(reinterpret_cast<long long*>(out) + i, word(i));
    return;
  }
#endif
  for (size_t i = 0; i < count; ++i) {
    const int64_t value = word(i);
    std::memcpy(out + 8 * i, &value, 8);
  }
}

}  // namespace

bool PackRows::is_sound() const {
  for (size_t row = 0; row + 1 < edges.size(); ++row) {
    uint64_t room = length;
    for (size_t at = edges[row]; at < edges[row + 1]; ++at) {
      const auto [source, start, count] = segments[at];
      if (start < 0 || count < 0 || static_cast<uint64_t>(count) > room) return false;
      room -= count;
      for (const Target& target : targets) {
        if (source < 0) break;
        if (static_cast<size_t>(source) >= target.sources.size()) return false;
        const size_t bytes = target.sources[source].size();
        if (target.value_size && static_cast<uint64_t>(start) + count > bytes / target.value_size)
          return false;
      }
    }
  }
  return true;
}

size_t PackRows::begin() noexcept {
  const size_t rows = edges.size() - 1;
  rows_a_part_ = std::max<size_t>(1, kPartValues / std::max<size_t>(1, length));
  is_large_ = positions && 8 * rows * length * (targets.size() + 2) > kMostCached;
  return (rows + rows_a_part_ - 1) / rows_a_part_;
}

// Calls write(place in the batch, segment, its number in the row or 0), for padding too.
template <typename Write>
void PackRows::for_each_segment(size_t part, Write write) const {
  const size_t stop = std::min(edges.size() - 1, (part + 1) * rows_a_part_);
  for (size_t row = part * rows_a_part_; row < stop; ++row) {
    int64_t place = row * length, number = 0;
    for (size_t at = edges[row]; at < edges[row + 1]; place += segments[at++].count)
      if (segments[at].count) write(place, segments[at], segments[at].source < 0 ? 0 : ++number);
    if (const int64_t rest = (row + 1) * length - place) write(place, Segment{-1, 0, rest}, 0);
  }
}

void PackRows::run_part(size_t part) noexcept {
  for (const Target& target : targets) {
    const size_t size = target.value_size;
    if (!size) continue;
    for_each_segment(part, [&](size_t place, Segment segment, int64_t) {
      uint8_t* const out = target.out + place * size;
      if (segment.source < 0) return void(std::memset(out, 0, segment.count * size));
      const uint8_t* const in = target.sources[segment.source].begin + segment.start * size;
      if (!is_large_ || size % 8) return void(std::memcpy(out, in, segment.count * size));
      write_words(out, segment.count * size / 8, true, [in](size_t i) { return load<int64_t>(in + 8 * i); });
    });
  }
  if (!positions) return;
  for_each_segment(part, [&](size_t place, Segment segment, int64_t number) {
    const size_t mask = number ? SIZE_MAX : 0;
    write_words(positions + 8 * place, segment.count, is_large_, [mask](size_t i) { return i & mask; });
  });
  for_each_segment(part, [&](size_t place, Segment segment, int64_t number) {
    write_words(numbers + 8 * place, segment.count, is_large_, [number](size_t) { return number; });
  });
#if defined(__x86_64__)
  _mm_sfence();  // other threads see such writes only after this
#endif
}

}  // namespace tf2torch
