// The messages inside Example and SequenceExample, with protobuf's rules for repeated fields.
//
//   record:  1 = map of name -> Feature,  2 = map of name -> FeatureList
//   map:     1 = entry (1 = name, 2 = value)
//   FeatureList: 1 = Feature
//   Feature: one of 1 = bytes, 2 = floats, 3 = int64s, each a list of field 1
#pragma once

#include "base/buffer.h"
#include "parse/varints.h"

namespace tf2torch {

enum Kind : int { kNoKind, kBytes, kFloat, kInt64 };

// Calls `visit(is_list, map)` for each of a record's maps.
template <typename Visit>
inline void for_each_map(Span record, Visit&& visit) {
  bool plausible = record.empty();
  while (!record.empty()) {
    const Field field = read_field(record);
    if (!field.is_message(1) && !field.is_message(2)) continue;
    plausible = true;
    visit(field.number == 2, field.bytes);
  }
  // Protobuf would call any other message an empty Example with unknown fields.
  if (!plausible) throw Malformed();
}

inline Span key_of(Span entry) {
  Span key{entry.begin, entry.begin};
  for_each_message(entry, 1, [&](Span found) { key = found; });
  return key;
}

// Calls `visit` with each Feature of a FeatureList's map entry.
template <typename Visit>
inline void for_each_timestep(Span entry, Visit&& visit) {
  for_each_message(entry, 2, [&](Span list) { for_each_message(list, 1, visit); });
}

inline void append_varints(Span packed, Buffer& values) {
  while (!packed.empty()) {
    auto* out = reinterpret_cast<int64_t*>(values.reserve(8));
    values.commit(8 * decode_varints(packed, out, values.spare() / 8));
  }
}

// One Feature. It may come in pieces, which merge: lists of one kind add up, another kind replaces.
class Feature {
 public:
  static Feature of_entry(Span entry) { return Feature(entry, true); }
  static Feature of_timestep(Span timestep) { return Feature(timestep, false); }

  Kind kind() const { return kind_; }

  // Calls `visit` with each field that holds values: one value, or a packed run of numbers.
  template <typename Visit>
  void for_each_run(Visit&& visit) const {
    const int single = kind_ == kFloat ? kFixed32 : kind_ == kInt64 ? kVarint : kDelimited;
    const auto read = [&](Span list) {
      while (!list.empty()) {
        const Field field = read_field(list);
        if (field.number != 1 || (field.type != kDelimited && field.type != single)) continue;
        if (kind_ == kFloat && field.bytes.size() % 4) throw Malformed();
        visit(field);
      }
    };
    if (lists_ == 1) return read(first_);
    for_each_list([&](Kind, Span list) {
      if (list.begin >= first_.begin) read(list);
    });
  }

  int64_t count() const {
    int64_t total = 0;
    for_each_run([&](const Field& run) {
      if (kind_ == kBytes || run.type == kVarint) {
        ++total;
      } else if (kind_ == kFloat) {
        total += run.bytes.size() / 4;
      } else {
        for (const uint8_t* p = run.bytes.begin; p < run.bytes.end; ++p) total += *p < 0x80;
      }
    });
    return total;
  }

  // Appends the values and returns their number. Byte strings are joined, and where each ends is
  // appended to `ends`. Needs kSlack.
  int64_t append_to(Buffer& values, Buffer& ends) const {
    const size_t values_before = values.size(), ends_before = ends.size();
    for_each_run([&](const Field& run) {
      if (kind_ != kInt64) {
        values.append(run.bytes);
        if (kind_ == kBytes) ends.push(static_cast<int64_t>(values.size()));
      } else if (run.type == kVarint) {
        values.push(static_cast<int64_t>(run.varint));
      } else {
        append_varints(run.bytes, values);
      }
    });
    if (kind_ == kBytes) return (ends.size() - ends_before) / 8;
    return (values.size() - values_before) / (kind_ == kFloat ? 4 : 8);
  }

 private:
  Feature(Span source, bool is_entry) : source_(source), is_entry_(is_entry) {
    for_each_list([&](Kind kind, Span list) {
      if (kind != kind_) kind_ = kind, first_ = list, lists_ = 0;
      ++lists_;
    });
  }

  template <typename Visit>
  void for_each_list(Visit&& visit) const {
    const auto read = [&](Span piece) {
      while (!piece.empty()) {
        const Field field = read_field(piece);
        if (field.type == kDelimited && field.number <= kInt64)
          visit(static_cast<Kind>(field.number), field.bytes);
      }
    };
    is_entry_ ? for_each_message(source_, 2, read) : read(source_);
  }

  Span source_;
  bool is_entry_;
  Kind kind_ = kNoKind;
  Span first_;  // the first list that no other kind replaced
  size_t lists_ = 0;
};

}  // namespace tf2torch
