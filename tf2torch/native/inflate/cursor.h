// Moves forward through the records of a local gzip or zlib file.
#pragma once

#include <algorithm>
#include <functional>

#include "base/buffer.h"
#include "inflate/inflater.h"
#include "read/file_table.h"

namespace tf2torch {

// Anything but a sound stream of sound headers. Python's reader finds out what, and words it.
struct Irregular {};

// All that a cursor needs to start at the edge of a deflate block. It is stored as it lies in memory.
struct EntryPoint {
  int64_t bit;              // in the file
  int64_t record, offset;   // of the next frame, once inflated
  int64_t distance;         // from here to that frame
  uint32_t checksum, size;  // of the member so far
  uint32_t is_zlib, history;
  uint8_t window[Inflater::kWindow];  // of which the first `history` bytes are used
};

// Its methods throw Irregular and FileError.
class Cursor {
 public:
  Cursor(FileTable& files, int64_t file) : files_(&files), file_(file) {}
  Cursor(FileTable& files, int64_t file, const EntryPoint& entry);

  int64_t file() const { return file_; }
  int64_t record() const { return record_; }  // the next one's number
  int64_t offset() const { return offset_; }  // of its frame, once inflated
  int64_t bytes_read() const { return bit_ / 8; }

  // About how many more bytes will be asked for. What is inflated beyond them has to be kept.
  void expect(double bytes) { expected_ = bytes; }
  // The size of the next frame, or 0 if the file ends here. `pass` must follow.
  size_t next_size();
  // Moves past that frame, and gives its bytes to `take`, in pieces.
  template <typename Take>
  void pass(size_t size, Take&& take) {
    frame_end_ = offset_ + size;
    for (size_t piece; size; size -= piece, used_ += piece, offset_ += piece) {
      if (used_ == filled_ && !inflate_more()) throw Irregular();
      take(Span{output_.data() + used_, output_.data() + used_ + (piece = std::min(size, filled_ - used_))});
    }
    ++record_;
  }
  // A cursor at the same place that holds little memory.
  Cursor parked() const;

  // Is asked at each block's edge whether to note an entry point there, and gives its memory.
  std::function<EntryPoint*(int64_t bit, int64_t inflated)> wants_entry;

 private:
  bool inflate_more();
  void make_room();
  void load_input();
  uint8_t take_byte();
  uint32_t take_number(int bytes);
  bool begin_member();
  void end_member();
  void note_entry();

  FileTable* files_;
  int64_t file_, record_ = 0, offset_ = 0, frame_end_ = 0;
  double expected_ = 1e18;

  // The file's bytes from `input_start_` on, and then zeros.
  Buffer input_;
  int64_t bit_ = 0, input_start_ = 0;

  Inflater inflater_;
  bool is_in_member_ = false, is_at_edge_ = false, is_zlib_ = false;
  uint32_t checksum_ = 0, member_size_ = 0;

  // The bytes from `used_` to `filled_` are next, and matches reach back to `history_`.
  Buffer output_;
  size_t history_ = 0, used_ = 0, filled_ = 0;
};

}  // namespace tf2torch
