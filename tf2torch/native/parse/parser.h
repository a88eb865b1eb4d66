// Parses records, one after another, into the columns of a batch.
#pragma once

#include "parse/schema.h"

namespace tf2torch {

// A valid Example that does not fit its column.
struct Mismatch {
  enum Problem { kMissing, kWrongKind, kWrongCount, kUnknownWord };
  Problem problem = kMissing;
  int column = -1;
  Kind kind = kNoKind;  // as found
  int64_t count = 0;    // as found
  int64_t timestep = -1;  // within a feature list
  std::string word = {};
};

// The last three hold int64 offsets that start with 0, and are empty where a column needs none.
struct ColumnData {
  Buffer values;
  Buffer ends;     // byte string -> its bytes in `values`
  Buffer offsets;  // Feature -> its items, if the column is variable
  Buffer timesteps;    // record -> its Features, if the column is a feature list

  // In its column's form. Its rows are then all in `offsets`, unless they are `padded_to` one length.
  bool is_finished = false;
  std::optional<int64_t> padded_to;
};

class Parser {
 public:
  explicit Parser(const Schema& schema);

  // Starts a batch of at most `rows` records that take `bytes` in all. A dense column whose
  // `values` were borrowed beforehand is written there.
  void begin(std::vector<ColumnData>& batch, size_t rows, size_t bytes);
  // Throws Malformed or Mismatch, after which the batch is unusable. Needs kSlack.
  void add(Span record);
  size_t rows() const { return rows_; }
  // Completes the batch's sizes.
  void finish();

  // The first name that was met and is in no column.
  const std::optional<std::string>& unknown_name() const { return unknown_name_; }

 private:
  enum State : uint8_t { kDone, kAbsent, kFound };

  void reserve_for_the_rest();
  void read_features(Span map);
  void learn_order(Span map);
  template <bool kOnlyFirst>
  int read_entries(Span& unread);
  const NameTable::Slot* note_entry(const NameTable& names, Span entry);
  void check_absence(int column) const;
  void store(int column);
  bool store_usual(int column, Span feature, int64_t timestep);
  void store_feature(int column, const Feature& feature, int64_t timestep);
  void store_word(int column, Span word, int64_t timestep);
  void count_in(int column, int64_t values, int64_t timestep);

  const Schema& schema_;
  ColumnData* batch_ = nullptr;
  Span record_;  // the current one
  bool has_lists_ = false;
  size_t rows_ = 0;
  size_t bytes_ = 0, bytes_seen_ = 0;  // of the batch
  std::vector<uint8_t> states_;     // a State for the current record, padded to whole words
  std::vector<Span> entries_;       // the last map entry of each kFound column
  std::vector<uint8_t*> scalars_;   // where each column of single numbers starts
  std::vector<int> order_;          // the columns in the first record's order, and then -1
  std::vector<size_t> places_;      // each column's place in that; 0 if it has none
  size_t in_other_orders_ = 0;      // records of the batch; if they are many, `order_` is given up
  std::optional<std::string> unknown_name_;
};

}  // namespace tf2torch
