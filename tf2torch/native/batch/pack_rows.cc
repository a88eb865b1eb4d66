#include "batch/pack_rows.h"

#include <algorithm>
#include <numeric>

namespace tf2torch {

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
  return (rows + rows_a_part_ - 1) / rows_a_part_;
}

void PackRows::run_part(size_t part) noexcept {
  const size_t stop = std::min(edges.size() - 1, (part + 1) * rows_a_part_);
  for (size_t row = part * rows_a_part_; row < stop; ++row) {
    int64_t place = row * length, number = 0;
    for (size_t at = edges[row]; at < edges[row + 1]; place += segments[at++].count)
      write(place, segments[at], segments[at].source < 0 ? 0 : ++number);
    if (const int64_t rest = (row + 1) * length - place) write(place, {-1, 0, rest}, 0);
  }
}

// Stores that bypass the cache were no quicker, even for batches that do not fit there.
void PackRows::write(size_t place, Segment segment, int64_t number) const {
  const auto [source, start, count] = segment;
  if (!count) return;
  for (const auto& [sources, size, out] : targets) {
    if (size && number) std::memcpy(out + place * size, sources[source].begin + start * size, count * size);
    if (size && !number) std::memset(out + place * size, 0, count * size);
  }
  if (!positions) return;
  if (number) std::iota(positions + place, positions + place + count, int64_t{0});
  else std::fill_n(positions + place, count, 0);
  std::fill_n(numbers + place, count, number);
}

}  // namespace tf2torch
