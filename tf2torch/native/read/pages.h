// Finds records by reading a little of their file's index, where a table of them all is too large.
#pragma once

#include "read/file_table.h"

namespace tf2torch {

// An index has each record's size as a uint32, and a page is kPage of those. A file has a mark for
// each page, which is its first record's offset, and then one for its end.
struct Pages {
  static constexpr int64_t kPage = 256;

  struct Body {
    int64_t index;  // in `indexes`; negative if the file's records are in the table after all
    int64_t offset, first_mark;
  };

  std::shared_ptr<FileTable> indexes;
  const Body* bodies;  // for each file
  const int64_t* marks;
  size_t mark_count;
};

// Holds the page that it read last.
class PageReader {
 public:
  explicit PageReader(const Pages& pages) : pages_(pages) {}

  // Of one of a file's `records`. Throws FileError, also if the page does not fit its marks.
  Run place_of(int64_t file, int64_t record, int64_t records);

 private:
  void load(int64_t file, int64_t page, int64_t count);

  const Pages& pages_;
  int64_t file_ = -1, page_ = -1;
  int64_t offsets_[Pages::kPage + 1];
};

}  // namespace tf2torch
