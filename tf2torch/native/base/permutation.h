// Keyed permutations of any size, without a table of that size.
//
// Saved states stand for these orders, so no result here may ever change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tf2torch {

// 0 to count - 1, sorted by a random number for each, with ties in their own order.
std::vector<uint32_t> order_by_noise(uint64_t salt, size_t count);

// One for a permutation of up to kLargestTable. Four for a larger one: those of its first round's
// row and column, and then of the second's.
using Salts = std::vector<uint64_t>;

// A table when it is small, and otherwise a four-round Feistel network. That splits a position into
// a row and a column of a near-square grid just larger than `size`, so each round is a table of
// about sqrt(size) entries, and few results fall outside.
class Permutation {
 public:
  static constexpr uint64_t kLargestTable = 4096;

  static size_t salts_for(uint64_t size) { return size <= kLargestTable ? 1 : 4; }
  Permutation(uint64_t size, const Salts& salts);

  uint64_t size() const { return size_; }
  uint64_t at(uint64_t position) const {  // which must be below the size
    if (size_ <= kLargestTable) return table_[position];
    do position = encrypt(position);
    while (position >= size_);
    return position;
  }

 private:
  uint64_t encrypt(uint64_t value) const {
    uint64_t row = value >> bits_, column = value & ((uint64_t{1} << bits_) - 1);
    for (int round = 0; round < 2; ++round) {
      row += row_shifts_[round][column];
      row -= row >= rows_ ? rows_ : 0;
      column ^= column_masks_[round][row];
    }
    return row << bits_ | column;
  }

  uint64_t size_, rows_ = 0;
  int bits_;
  std::vector<uint32_t> table_, row_shifts_[2], column_masks_[2];
};

// Equal blocks of ids in a shuffled order, after which a short last block stays last. All ids are
// then rotated.
class ShuffledBlocks {
 public:
  ShuffledBlocks(uint64_t size, uint64_t block, uint64_t rotation, const Salts& salts)
      : size_(size), block_(block), rotation_(rotation), order_(size / block, salts) {}

  uint64_t size() const { return size_; }
  uint64_t at(uint64_t position) const { return rotated(start_of(position / block_) + position % block_); }
  // Fills `out` with at(start + order.at(i)), for `count` of the i from `first` on.
  void mix(uint64_t start, const Permutation& order, size_t first, size_t count, int64_t* out) const;

 private:
  uint64_t start_of(uint64_t block) const { return (block < order_.size() ? order_.at(block) : block) * block_; }
  uint64_t rotated(uint64_t id) const { return id + rotation_ - (id + rotation_ >= size_ ? size_ : 0); }

  uint64_t size_, block_, rotation_;
  Permutation order_;
};

}  // namespace tf2torch
