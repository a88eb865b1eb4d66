// Counts a compressed file's records, and notes places from which it can be inflated.
//
// Those are kept in a file: their count, the number of each one's record, a CRC32C of both as an
// int64, and then each EntryPoint followed by its own. They only ever save time.
#pragma once

#include <deque>
#include <string>

#include "inflate/cursor.h"

namespace tf2torch {

class StreamScan {
 public:
  StreamScan(std::shared_ptr<FileTable> files, int64_t file);
  StreamScan(const StreamScan&) = delete;

  // Inflates about that many more bytes. False once the file has ended.
  bool advance(int64_t bytes);
  const Cursor& cursor() const { return cursor_; }
  // The file of entry points. Empty if there are none.
  std::string encoded() const;

 private:
  EntryPoint* entry_at(int64_t bit, int64_t inflated);

  const std::shared_ptr<FileTable> files_;
  Cursor cursor_;
  std::deque<EntryPoint> entries_;
  int64_t stored_apart_, inflated_apart_;
};

// Empty if the file is missing or damaged.
std::vector<int64_t> records_of_entries(const std::string& path);
// Of a file with `count`. False if it is missing or damaged.
bool read_entry(const std::string& path, size_t count, size_t number, EntryPoint& entry);

}  // namespace tf2torch
