// What to take from each record, and how to find a column by its name.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "parse/patterns.h"
#include "parse/vocabulary.h"

namespace tf2torch {

// Of a tensor's values, as DLPack describes it.
struct Type {
  uint8_t code = 0;
  uint8_t size = 0;  // in bytes

  static Type int64() { return {0, 8}; }
};

// What a column's items become in a batch, if that takes no more than `finish` does.
struct Form {
  Type type;  // without a size for strings, which stay as they are
  std::vector<int64_t> shape;
  int64_t least = INT64_MIN, most = INT64_MAX;  // that the type holds, of a column of integers
  std::optional<std::string> pad;               // one value's bytes

  bool is_narrower() const { return least != INT64_MIN; }
  size_t item_size() const {
    size_t size = type.size;
    for (const int64_t side : shape) size *= side;
    return size;
  }
};

struct Column {
  std::string name;
  Kind kind = kBytes;
  int64_t width = 1;      // values in one item
  bool variable = false;  // a Feature holds any number of items, rather than one
  bool is_list = false;   // a SequenceExample's feature list
  bool optional = false;  // a missing feature list has no timesteps
  std::optional<std::string> fallback;  // the default, as a serialized Feature plus kSlack
  // Turns each string into an integer. The default is then an integer too.
  std::shared_ptr<const Vocabulary> vocabulary = nullptr;
  std::optional<Form> form = std::nullopt;

  Kind holds() const { return vocabulary ? kInt64 : kind; }  // once it is parsed
  bool is_dense() const { return !variable && !is_list && holds() != kBytes; }
  bool is_scalar() const { return is_dense() && width == 1; }
  size_t value_size() const { return holds() == kInt64 ? 8 : kind == kFloat ? 4 : 1; }
};

// The 6 bytes before a Feature's one packed number, were that empty: field { list { packed {
constexpr uint64_t scalar_prefix(int field, Kind kind) {
  return 0x000a'0200'0400 | (field << 3 | kDelimited) | (kind << 3 | kDelimited) << 16;
}

constexpr uint64_t kLowBytes[8] = {
    0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff};

// A name's first and last 8 bytes and its size: all there is to most names.
struct Key {
  uint64_t head = 0, tail = 0;
  size_t size = 0;

  Key() = default;
  explicit Key(Span name) : size(name.size()) {  // needs kSlack
    head = load<uint64_t>(name.begin);
    if (size < 8) {
      head &= kLowBytes[size];
    } else {
      tail = load<uint64_t>(name.end - 8);
    }
  }
  bool operator==(const Key& other) const {
    return ((head ^ other.head) | (tail ^ other.tail) | (size ^ other.size)) == 0;
  }
};

// A hash table, so that speed does not depend on the order in which a writer put the keys.
class NameTable {
 public:
  struct Slot {
    Key key;
    const char* name = nullptr;
    int column = -1;
    uint64_t scalar_prefix = uint64_t{1} << 63;  // matches nothing, unless the column is scalar
    bool is_float = false;
  };

  NameTable(const std::vector<Column>& columns, bool lists);

  struct Finder {
    const Slot* const* table;
    uint64_t multiplier;
    int shift;

    const Slot* find(Span name) const {
      const Key key(name);
      for (size_t at = hash(key, name);; ++at) {
        const Slot* slot = table[at];
        if (!slot) return nullptr;
        if (slot->key == key && (key.size <= 16 || !std::memcmp(slot->name, name.begin, key.size)))
          return slot;
      }
    }
    size_t hash(const Key& key, Span name) const {
      uint64_t sum = key.head + (key.tail << 13 | key.tail >> 51);
      for (size_t i = 8; i + 8 < key.size; i += 8) sum = sum * 31 + load<uint64_t>(name.begin + i);
      return (sum * multiplier) >> shift;
    }
  };
  Finder finder() const { return {table_.data(), multiplier_, shift_}; }

 private:
  size_t fill(uint64_t multiplier);

  std::vector<Slot> slots_;
  std::vector<const Slot*> table_;
  uint64_t multiplier_ = 0;
  int shift_ = 60;
};

struct Schema {
  // With `whole_records`, the one column receives each payload unparsed.
  Schema(std::vector<Column> wanted, bool whole_records)
      : columns(std::move(wanted)),
        features(columns, false),
        lists(columns, true),
        whole_records(whole_records) {
    for (const Column& column : columns)
      patterns.push_back(column.is_scalar() ? Pattern(column.name, column.kind, column.vocabulary.get())
                                            : Pattern());
  }
  Schema(const Schema&) = delete;

  const std::vector<Column> columns;
  const NameTable features, lists;
  const bool whole_records;
  std::vector<Pattern> patterns;  // of each column
};

}  // namespace tf2torch
