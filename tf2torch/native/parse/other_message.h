// Tells an Example from another message that protobuf would take for one with nothing in it.
#pragma once

#include <algorithm>

#include "parse/example.h"

namespace tf2torch {

// Whether a record has no value that an Example could hold, but something else. In a TF-Ranking
// list, whole features pass for the names of empty ones. Throws Malformed.
inline bool is_other_message(Span record) {
  bool has_value = false, has_other = false;
  const auto expect = [&](Span message, uint64_t last_number) {
    while (!message.empty()) {
      const Field field = read_field(message);
      has_other |= field.type != kDelimited || field.number > last_number;
    }
  };
  const auto look_at = [&](const Feature& feature) { has_value |= feature.kind() != kNoKind; };
  expect(record, 2);
  for_each_map(record, [&](bool is_list, Span map) {
    expect(map, 1);
    for_each_message(map, 1, [&](Span entry) {
      expect(entry, 2);
      const Span name = key_of(entry);
      has_other |= std::any_of(name.begin, name.end, [](uint8_t byte) { return byte < ' '; });
      if (!is_list) return look_at(Feature::of_entry(entry));
      for_each_timestep(entry, [&](Span timestep) { look_at(Feature::of_timestep(timestep)); });
    });
  });
  return has_other && !has_value;
}

}  // namespace tf2torch
