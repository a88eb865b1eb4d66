// Reads records without a schema.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "parse/example.h"

namespace tf2torch {

// A record's map entries by name: [0] its features, [1] its feature lists.
struct Entries {
  explicit Entries(Span record);
  std::map<std::string_view, Span> of[2];
};

struct Tally {
  int kinds = 0;        // bit k is set if Kind k was seen
  int64_t records = 0;  // that have the feature with a kind, or have the feature list
  int64_t fewest = INT64_MAX, most = 0;              // values in one Feature
  int64_t fewest_timesteps = INT64_MAX, most_timesteps = 0;  // in one feature list
};

// Counts what a run of records holds, by name: [0] features, [1] feature lists.
class Survey {
 public:
  void add(Span record);  // throws Malformed

  struct Seen {
    Tally tally;
    Span entry;  // in the record being added
  };
  std::unordered_map<std::string, Seen> of[2];
  int64_t records = 0;
};

}  // namespace tf2torch
