// Finds where the records with some ids lie, and reads those that lie together.
#pragma once

#include <algorithm>
#include <optional>

#include "base/pool.h"
#include "read/pages.h"

namespace tf2torch {

// Python's table of records has these rows, and a column for each record.
enum TableRow { kBuffer, kStart, kSize, kFile, kOffset, kNumber, kTableRows };
constexpr int64_t kOnDisk = -1;  // in place of a buffer's number

// Ids number the records of all files in a row. File f has those from edges[f] to edges[f + 1].
struct Catalog {
  static constexpr size_t kPlaceBytes = 12;  // a frame's offset as an int64, and size as a uint32

  const int64_t* edges;
  size_t files;
  const uint8_t* places;

  int64_t records() const { return edges[files]; }
  bool has_all(const int64_t* ids, size_t count) const {
    const auto has = [end = records()](int64_t id) { return 0 <= id && id < end; };
    return count <= UINT32_MAX && std::all_of(ids, ids + count, has);
  }
  int64_t offset_of(int64_t id) const { return load<int64_t>(places + kPlaceBytes * id); }
  int64_t size_of(int64_t id) const { return load<uint32_t>(places + kPlaceBytes * id + 8); }
  int64_t file_of(int64_t id) const {
    const int64_t* first = edges;
    for (size_t count = files; count > 1; count -= count / 2)
      first += first[count / 2] <= id ? count / 2 : 0;
    return first - edges;
  }
};

// The places of one or more ids, in the order in which those rise.
std::vector<uint32_t> rising_order(const int64_t* ids, size_t count);

// Reading only saves time. What is not read stays on disk, where a job reads it, and reports any
// failure with its place.
class Lot : public Work {
 public:
  Catalog catalog;
  std::optional<Pages> pages;
  const int64_t* ids;
  size_t count;
  int64_t* table;  // [kTableRows, count], which is filled in

  // If there is `memory`, as many records are read into it as fit, and it is their buffer 0.
  std::shared_ptr<FileTable> files;
  uint8_t* memory = nullptr;
  size_t room = 0;
  bool reads_singles = false;  // even records that have no neighbours among the ids

  bool has_bad_id = false;
  std::atomic<bool> has_failed{false};    // so the memory must not be used
  std::atomic<bool> has_bad_page{false};  // nor the table

 protected:
  size_t begin() noexcept override;
  void run_part(size_t part) noexcept override;

 private:
  struct Part {
    std::vector<Run> runs;
    size_t start;  // in `memory`
  };

  void locate();
  void locate_by_pages(size_t first, size_t stop);
  void plan_reads();

  std::vector<uint32_t> order_;  // the places of the ids, as those rise
  size_t locating_parts_ = 1;    // which come before those that read
  std::vector<Part> parts_to_read_;
};

}  // namespace tf2torch
