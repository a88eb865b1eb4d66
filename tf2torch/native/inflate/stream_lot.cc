#include "inflate/stream_lot.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include <algorithm>

namespace tf2torch {
namespace {

constexpr size_t kMostLanes = 96, kMostCursors = 2 * kMostLanes;  // each holds about 70 kB
constexpr double kPartBytes = 1 << 20;      // from which on another thread takes over if it can
constexpr double kWorthSkipping = 64 << 10;  // about what it costs to start or to park a cursor
constexpr size_t kClaim = 64 << 10;          // of the lot's memory at a time

}  // namespace

// Copies one part's frames into the lot's memory, or its spill file.
class StreamLot::Writer {
 public:
  explicit Writer(StreamLot& lot) : lot_(lot) {}

  // The frame's buffer, and its start there.
  std::pair<int64_t, int64_t> write(Cursor& cursor, size_t size) {
    if (size <= end_ - next_ || claim(size)) {
      uint8_t* out = lot_.memory + next_;
      cursor.pass(size, [&](Span piece) { out = std::copy(piece.begin, piece.end, out); });
      return {0, std::exchange(next_, next_ + size)};
    }
    const size_t start = claim_on_disk(size);
    size_t at = start;
    cursor.pass(size, [&](Span piece) {
      if (pwrite(lot_.spill, piece.begin, piece.size(), at) != ssize_t(piece.size())) throw Irregular();
      at += piece.size();
    });
    return {1, start};
  }

 private:
  bool claim(size_t size) {
    const size_t bytes = size < kClaim ? kClaim / size * size : size;
    size_t start = lot_.claimed_;
    do
      if (bytes > lot_.room - start) return false;
    while (!lot_.claimed_.compare_exchange_weak(start, start + bytes));
    next_ = start == end_ ? next_ : start, end_ = start + bytes;
    return true;
  }

  size_t claim_on_disk(size_t size) {
    std::lock_guard lock(lot_.mutex_);
    if (lot_.spill < 0) {
      std::string path = lot_.streams->spill_folder + "/tf2torch-XXXXXX";
      if ((lot_.spill = mkostemp(path.data(), O_CLOEXEC)) < 0) throw Irregular();
      unlink(path.c_str());
    }
    return std::exchange(lot_.spilled_, lot_.spilled_ + size);
  }

  StreamLot& lot_;
  size_t next_ = 0, end_ = 0;
};

StreamLot::~StreamLot() {
  if (spill >= 0) close(spill);
}

size_t StreamLot::begin() noexcept {
  if ((has_bad_id = !catalog.has_all(ids, count)) || !count) return 0;
  try {
    plan();
  } catch (const std::exception&) {
    return has_failed = true, 0;
  }
  return parts_.size();
}

void StreamLot::plan() {
  order_ = rising_order(ids, count);
  std::vector<int64_t> gaps;
  lane_gap_ = 1 + static_cast<int64_t>(kWorthSkipping / streams->record_size);
  for (size_t i = 1; i < count; ++i)
    if (const int64_t gap = id_at(i) - id_at(i - 1); gap > lane_gap_) gaps.push_back(gap);
  if (gaps.size() > kMostLanes) {
    std::nth_element(gaps.begin(), gaps.begin() + kMostLanes, gaps.end(), std::greater());
    lane_gap_ = gaps[kMostLanes];
  }
  auto known = std::exchange(streams->entries, {});
  for (size_t first = 0, stop; first < count; first = stop) {
    const int64_t file = catalog.file_of(id_at(first));
    for (stop = first + 1; stop < count && id_at(stop) < catalog.edges[file + 1];) ++stop;
    const auto found = known.find(file);
    streams->entries[file] =
        found != known.end() ? std::move(found->second) : records_of_entries(streams->entry_paths[file]);
    plan_file(file, first, stop);
  }
}

// A new part begins wherever a parked cursor or an entry point is nearer than the last part's cursor.
void StreamLot::plan_file(int64_t file, size_t first, size_t stop) {
  std::multimap<int64_t, std::list<Cursor>::iterator> parked;
  for (auto cursor = streams->cursors.begin(); cursor != streams->cursors.end(); ++cursor)
    if (cursor->file() == file) parked.emplace(cursor->record(), cursor);
  const std::vector<int64_t>& entries = streams->entries[file];
  auto next_parked = parked.begin();
  size_t next_entry = 0;
  int64_t reached = 0;  // by the last part
  for (size_t place = first; place < stop; parts_.back().stop = ++place) {
    const int64_t record = id_at(place) - catalog.edges[file];
    auto cursor = parked.end();
    std::optional<size_t> entry;
    for (; next_parked != parked.end() && next_parked->first <= record; ++next_parked) cursor = next_parked;
    for (; next_entry < entries.size() && entries[next_entry] <= record; ++next_entry) entry = next_entry;
    if (cursor != parked.end() && (!entry || cursor->first >= entries[*entry])) {
      Part& part = parts_.emplace_back(Part{file, place, place, {}, {}});
      part.parked.splice(part.parked.end(), streams->cursors, cursor->second);
    } else if (place == first ||
               (entry && ((entries[*entry] - reached) * streams->record_size > kWorthSkipping ||
                          (place - parts_.back().first) * streams->record_size >= kPartBytes))) {
      parts_.push_back({file, place, place, {}, entry});
    }
    reached = record + 1;
  }
}

void StreamLot::run_part(size_t part) noexcept {
  try {
    if (!has_failed) take(parts_[part]);
  } catch (...) {
    has_failed = true;
  }
}

Cursor StreamLot::start_of(Part& part) const {
  if (!part.parked.empty()) return std::move(part.parked.front());
  if (part.entry) {
    const std::vector<int64_t>& records = streams->entries.at(part.file);
    const auto entry = std::make_unique<EntryPoint>();
    if (read_entry(streams->entry_paths[part.file], records.size(), *part.entry, *entry) &&
        entry->record == records[*part.entry])
      return Cursor(*streams->files, part.file, *entry);
  }
  return Cursor(*streams->files, part.file);
}

void StreamLot::take(Part& part) {
  Cursor cursor = start_of(part);
  Writer writer(*this);
  const int64_t first_id = catalog.edges[part.file], records = catalog.edges[part.file + 1] - first_id;
  int64_t row[kTableRows] = {};
  for (size_t place = part.first, lane_end = place; place < part.stop; ++place) {
    if (place == lane_end) {
      if (place > part.first) park(cursor);
      for (++lane_end; lane_end < part.stop && id_at(lane_end) - id_at(lane_end - 1) <= lane_gap_;) ++lane_end;
      cursor.expect((id_at(lane_end - 1) - first_id - cursor.record()) * streams->record_size * 0.9);
    }
    // An id that is asked for again keeps its row.
    for (const int64_t record = id_at(place) - first_id; cursor.record() <= record;) {
      const size_t size = cursor.next_size();
      if (!size) throw Irregular();
      if (cursor.record() < record) {
        if (is_abandoned()) throw Irregular();
        cursor.pass(size, [](Span) {});
        continue;
      }
      row[kSize] = size, row[kFile] = part.file, row[kOffset] = cursor.offset(), row[kNumber] = record;
      std::tie(row[kBuffer], row[kStart]) = writer.write(cursor, size);
    }
    for (int field = 0; field < kTableRows; ++field) table[field * count + order_[place]] = row[field];
  }
  if (cursor.record() < records) park(cursor);
  else if (cursor.next_size()) throw Irregular();  // which also checks the last trailer
  streams->files->check_unchanged(part.file);
}

void StreamLot::park(const Cursor& cursor) {
  Cursor parked = cursor.parked();
  std::lock_guard lock(mutex_);
  streams->cursors.push_front(std::move(parked));
  if (streams->cursors.size() > kMostCursors) streams->cursors.pop_back();
}

}  // namespace tf2torch
