// Inflates the records with some ids from local gzip or zlib files, on several threads.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "inflate/entry_points.h"
#include "read/lot.h"

namespace tf2torch {

// What a pass knows of its files from one lot to the next. It has no lock, so `_Turns` in lots.py
// lets only one lot run at a time. A *lane* is a place from which lot after lot reads on.
struct Streams {
  std::shared_ptr<FileTable> files;
  std::vector<std::string> entry_paths;  // for each file
  double record_size;                    // about
  std::string spill_folder;

  std::list<Cursor> cursors;                        // where earlier lots stopped, the latest first
  std::map<int64_t, std::vector<int64_t>> entries;  // of the last lot's files: each one's record
};

class StreamLot : public Work {
 public:
  ~StreamLot() override;

  std::shared_ptr<Streams> streams;
  Catalog catalog;  // with no places
  const int64_t* ids;
  size_t count;
  int64_t* table;  // [kTableRows, count], which is filled in
  uint8_t* memory = nullptr;  // buffer 0
  size_t room = 0;

  // Lots are sized by the mean record, which says little where large records lie together. What
  // does not fit goes to this file, which has no name, as buffer 1.
  int spill = -1;
  bool has_bad_id = false;
  std::atomic<bool> has_failed{false};  // so nothing must be used

 protected:
  size_t begin() noexcept override;
  void run_part(size_t part) noexcept override;

 private:
  // Rising records of one file, which one cursor takes. It starts where one was parked, or else at
  // an entry point, or else at the file's start.
  struct Part {
    int64_t file;
    size_t first, stop;  // in `order_`
    std::list<Cursor> parked;
    std::optional<size_t> entry;
  };
  class Writer;

  int64_t id_at(size_t place) const { return ids[order_[place]]; }
  void plan();
  void plan_file(int64_t file, size_t first, size_t stop);
  Cursor start_of(Part& part) const;
  void take(Part& part);
  void park(const Cursor& cursor);

  std::vector<Part> parts_;
  std::vector<uint32_t> order_;  // the places of the ids, as those rise
  int64_t lane_gap_ = 0;         // a gap in the ids of more than this may be where a lane stops
  std::atomic<size_t> claimed_{0};
  std::mutex mutex_;  // for `streams->cursors` and the spill file
  size_t spilled_ = 0;
};

}  // namespace tf2torch
