// Fills a batch of packed rows from the values of their records.
#pragma once

#include "base/bytes.h"
#include "base/pool.h"

namespace tf2torch {

class PackRows : public Work {
 public:
  static constexpr size_t kPartValues = 1 << 16;  // that one thread fills at a time

  // `count` values of a source from its `start`th on. A negative source stands for padding.
  struct Segment {
    int64_t source, start, count;
  };
  // One feature's values.
  struct Target {
    std::vector<Span> sources;
    size_t value_size;
    uint8_t* out;
  };

  size_t length;  // of a row
  std::vector<Segment> segments;
  std::vector<size_t> edges = {0};  // row i is made of the segments from edges[i] to edges[i + 1]
  std::vector<Target> targets;
  // Each value's place in its segment, and its segment's number in the row, from 1. May be null.
  int64_t *positions = nullptr, *numbers = nullptr;

  // Whether the segments stay within their sources and their rows.
  bool is_sound() const;

 protected:
  size_t begin() noexcept override;
  void run_part(size_t part) noexcept override;

 private:
  void write(size_t place, Segment segment, int64_t number) const;  // which is 0 for padding

  size_t rows_a_part_ = 1;
};

}  // namespace tf2torch
