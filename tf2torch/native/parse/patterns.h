// Takes single numbers from a record without looking their names up.
//
// Most writers put the keys of every record in one order. Knowing which entry comes next, one
// comparison checks its name and all of its tags and sizes. This only saves time: an entry that is
// not as expected is left to the parser.
#pragma once

#include <string>
#include <vector>

#include "parse/example.h"
#include "parse/vocabulary.h"

namespace tf2torch {

// The bytes of a map entry that come before its one packed number, or its one word.
struct alignas(32) Pattern {
  static constexpr size_t kBytes = 64;

  Pattern() = default;  // matches nothing
  Pattern(const std::string& name, Kind kind, const Vocabulary* vocabulary);

  // An entry's second byte is its size. `expected` lacks that wherever `adds_size` is set.
  uint8_t expected[kBytes] = {}, adds_size[kBytes] = {}, is_compared[kBytes] = {};
  uint8_t size = 0;
  bool is_float = false;
  const Vocabulary* vocabulary = nullptr;
};

// Where the numbers of one record go. Both arrays have an item for each column.
struct ScalarRow {
  static constexpr uint8_t kStored = 0;

  uint8_t* const* columns;
  uint8_t* states;  // set to kStored where a number is stored
  size_t row;
};

bool can_match_patterns();

// Takes entries from the front of `map` for as long as they match the patterns of the columns from
// `next` on, which ends with -1. Returns the first column that did not match. Needs kSlack.
const int* take_matching(Span& map, const Pattern* patterns, const int* next, ScalarRow into);

}  // namespace tf2torch
