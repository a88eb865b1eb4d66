#include "read/lot.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tf2torch {
namespace {

// What one thread reads at a time: soon done, so that it is soon free for a batch that is due.
constexpr size_t kPartBytes = 1 << 20, kPartRuns = 256, kPartSingles = 32;
constexpr int64_t kWidestGap = 4 << 10;  // between two records, that is sooner read than left out

}  // namespace

// A few bits are sorted at a time.
std::vector<uint32_t> rising_order(const int64_t* ids, size_t count) {
  constexpr int kBits = 10;
  const auto [least, most] = std::minmax_element(ids, ids + count);
  std::vector<uint32_t> order(count), sorted(count);
  std::iota(order.begin(), order.end(), 0);
  for (int shift = 0; shift < 63 && (*most - *least) >> shift; shift += kBits) {
    const auto digit = [shift, base = *least](int64_t id) {
      return (id - base) >> shift & ((1 << kBits) - 1);
    };
    uint32_t starts[(1 << kBits) + 1] = {};
    for (size_t i = 0; i < count; ++i) ++starts[digit(ids[i]) + 1];
    std::partial_sum(std::begin(starts), std::end(starts), starts);
    for (const uint32_t place : order) sorted[starts[digit(ids[place])]++] = place;
    order.swap(sorted);
  }
  return order;
}

size_t Lot::begin() noexcept {
  if ((has_bad_id = !catalog.has_all(ids, count))) return 0;
  std::fill_n(table + kBuffer * count, count, kOnDisk);
  std::fill_n(table + kStart * count, count, 0);
  const bool reads = files && memory && count;
  try {
    if (reads || (pages && count)) order_ = rising_order(ids, count);
    if (pages) locating_parts_ = reads ? 0 : (count + kPartRuns - 1) / kPartRuns;
    if (pages && reads) locate_by_pages(0, count);
    if (reads && !has_bad_page) plan_reads();
  } catch (const std::bad_alloc&) {
    has_failed = true;
    parts_to_read_.clear();
    if (pages) return has_bad_page = true, 0;
  }
  return locating_parts_ + parts_to_read_.size();
}

void Lot::run_part(size_t part) noexcept {
  if (part < locating_parts_)
    return pages ? locate_by_pages(part * kPartRuns, std::min(count, (part + 1) * kPartRuns)) : locate();
  const Part& own = parts_to_read_[part - locating_parts_];
  try {
    files->read(own.runs, memory + own.start);
  } catch (const FileError&) {
    has_failed = true;
  }
}

void Lot::locate_by_pages(size_t first, size_t stop) try {
  PageReader reader(*pages);
  int64_t file = -1;
  for (size_t i = first; i < stop; ++i) {
    const size_t place = order_[i];
    const int64_t id = ids[place];
    if (id >= catalog.edges[file + 1]) file = catalog.file_of(id);
    const int64_t number = id - catalog.edges[file];
    const Run found = pages->bodies[file].index < 0
                          ? Run{file, catalog.offset_of(id), catalog.size_of(id)}
                          : reader.place_of(file, number, catalog.edges[file + 1] - catalog.edges[file]);
    table[kSize * count + place] = found.size, table[kOffset * count + place] = found.offset;
    table[kFile * count + place] = file, table[kNumber * count + place] = number;
  }
} catch (const FileError&) {
  has_bad_page = true;
}

void Lot::locate() {
  const Catalog own = catalog;  // which the compiler need not reload after each store
  for (size_t i = 0, n = count; i < n; ++i) {
    if (i + 16 < n) __builtin_prefetch(own.places + Catalog::kPlaceBytes * ids[i + 16]);
    const int64_t id = ids[i], file = own.file_of(id);
    table[kSize * n + i] = own.size_of(id);
    table[kFile * n + i] = file;
    table[kOffset * n + i] = own.offset_of(id);
    table[kNumber * n + i] = id - own.edges[file];
  }
}

void Lot::plan_reads() {
  // Without pages, the table is filled while the runs are read.
  const auto size_at = [&](uint32_t place) { return pages ? table[kSize * count + place] : catalog.size_of(ids[place]); };
  size_t used = 0, records = 0, runs = 0;
  int64_t spare = room, last = -1;
  for (const uint32_t place : order_) spare -= std::exchange(last, ids[place]) == ids[place] ? 0 : size_at(place);
  Run* run = nullptr;
  last = -1;
  for (const uint32_t place : order_) {
    const int64_t id = ids[place], offset = pages ? table[kOffset * count + place] : catalog.offset_of(id);
    const int64_t size = size_at(place);
    if (std::exchange(last, id) != id) {  // the copies of a record share its bytes
      if (used + size > room) break;      // where large records lie together, only some of a lot fit
      const bool is_same_file = run && id < catalog.edges[run->file + 1];
      const bool is_full = !run || used - parts_to_read_.back().start >= kPartBytes;
      const int64_t gap = is_same_file ? offset - run->offset - run->size : -1;
      if (!is_full && gap >= 0 && gap <= std::clamp<int64_t>(spare, 0, kWidestGap)) {
        run->size += gap, used += gap, spare -= gap;
      } else {
        const int64_t file = is_same_file ? run->file : catalog.file_of(id);
        if (is_full || parts_to_read_.back().runs.size() >= (reads_singles ? kPartSingles : kPartRuns))
          parts_to_read_.push_back({{}, used});
        run = &parts_to_read_.back().runs.emplace_back(Run{file, offset, 0});
        ++runs;
      }
      run->size += size, used += size;
    }
    table[kBuffer * count + place] = 0;
    table[kStart * count + place] = used - size;
    ++records;
  }
  // A rank with a small share of a lot has single records, which would only be copied twice.
  if (2 * runs >= records && !reads_singles) {
    std::fill_n(table + kBuffer * count, count, kOnDisk);
    parts_to_read_.clear();
  }
}

}  // namespace tf2torch
