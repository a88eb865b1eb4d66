// Serializes columns of values as framed Examples or SequenceExamples, one for each row.
#pragma once

#include <string_view>
#include <vector>

#include "parse/example.h"

namespace tf2torch {

// One feature of all rows. Its values lie end to end, and are divided among Features.
struct Written {
  std::string_view name;
  Kind kind = kNoKind;
  const void* values = nullptr;  // int64s, floats or Spans
  size_t value_count = 0, feature_count = 0;

  const int64_t* edges = nullptr;  // where each Feature's values begin, and then the last one's end
  size_t width = 0;                // or else how many each has
  const bool* absent = nullptr;    // the Features that have no kind
  const int64_t* steps = nullptr;  // of a feature list: where each row's Features begin, likewise

  // Whether every row's Features, and every Feature's values, are among those that there are.
  bool fits(size_t rows) const;
};

struct Encoder {
  std::vector<Written> features, lists;
  bool has_lists = false;  // so it is a SequenceExample, even with none

  // Of each row's frame. One can be more than a record may have.
  std::vector<uint64_t> sizes(size_t rows) const;
  // The frames of all rows. `sizes` are theirs, and add up to the room in `out`.
  void write(const std::vector<uint64_t>& sizes, uint8_t* out) const;
};

}  // namespace tf2torch
