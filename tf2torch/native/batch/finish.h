// Gives parsed columns the form that a user gets: narrowed, padded, and laid out for one copy.
//
// This only saves time. A column whose values do not fit its form is left as it was parsed, for
// its spec to find the fault.
#pragma once

#include "parse/parser.h"

namespace tf2torch {

// Memory that a whole batch is to lie in, which is pinned if the batch is bound for a GPU.
class Slab {
 public:
  // Anything smaller is quicker to copy with others of its kind than by itself.
  static constexpr size_t kLarge = 64 << 10;

  Slab() = default;
  Slab(uint8_t* memory, size_t size) : memory_(memory), size_(size) {}

  explicit operator bool() const { return memory_; }
  size_t start_of(const Buffer& buffer) const { return buffer.data() - memory_; }
  // How large it had to be for all that was asked of it.
  size_t needed() const { return needed_; }

  // Room for `bytes`, right after the last unless `is_aligned`. Empty if they do not fit.
  Buffer take(size_t bytes, bool is_aligned);
  // Memory for a column to be written into: of the slab if it is large and fits, or else any.
  Buffer room_for(size_t bytes);

 private:
  uint8_t* memory_ = nullptr;
  size_t size_ = 0, needed_ = 0;
};

struct Batch {
  std::vector<ColumnData> columns;
  size_t rows = 0;
  Slab slab;
};

// Before a batch of at most `rows` records in `bytes` is parsed, puts into its slab the columns
// that will be right as they are.
void prepare(const Schema& schema, size_t rows, size_t bytes, Batch& batch);
// If no spec will see the batch, this `is_last_stage`. Rows are then padded, and small columns go
// into the slab too, with those of one type side by side.
void finish(const Schema& schema, bool is_last_stage, Batch& batch);

// Copies each row's items to the start of its `width` items in `out`, and fills the rest with `pad`.
// An item has `item_size` bytes, a multiple of those of `pad`: 1, 2, 4, 8 or 16.
void pad_rows(const uint8_t* items, const int64_t* offsets, size_t rows, size_t width,
              size_t item_size, Span pad, uint8_t* out);

}  // namespace tf2torch
