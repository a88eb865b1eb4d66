#include "base/permutation.h"

#include <numeric>

namespace tf2torch {
namespace {

// SplitMix64's output at that place, less its lowest bit.
uint64_t noise(uint64_t salt, uint64_t place) {
  uint64_t x = (place + 1) * 0x9e3779b97f4a7c15 + salt;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return (x ^ x >> 31) >> 1;
}

int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

std::vector<uint32_t> noise_below(uint64_t salt, size_t count, uint64_t bound) {
  std::vector<uint32_t> table(count);
  for (size_t i = 0; i < count; ++i) table[i] = static_cast<uint32_t>(noise(salt, i) % bound);
  return table;
}

}  // namespace

// The keys are uniform, so their first bits nearly sort them, and insertion does the rest.
std::vector<uint32_t> order_by_noise(uint64_t salt, size_t count) {
  const int bits = bit_length(count) + 1;
  std::vector<uint64_t> keys(count);
  std::vector<uint32_t> starts((size_t{1} << bits) + 1);
  for (size_t i = 0; i < count; ++i) ++starts[((keys[i] = noise(salt, i)) >> (63 - bits)) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint32_t> order(count);
  for (uint32_t i = 0; i < count; ++i) order[starts[keys[i] >> (63 - bits)]++] = i;
  for (size_t i = 1; i < count; ++i)
    for (size_t at = i; at && keys[order[at]] < keys[order[at - 1]]; --at)
      std::swap(order[at], order[at - 1]);
  return order;
}

Permutation::Permutation(uint64_t size, const Salts& salts)
    : size_(size), bits_(bit_length(size) / 2) {
  if (size <= kLargestTable) {
    table_ = order_by_noise(salts[0], size);
    return;
  }
  const uint64_t columns = uint64_t{1} << bits_;
  rows_ = (size + columns - 1) / columns;
  for (int round = 0; round < 2; ++round) {
    row_shifts_[round] = noise_below(salts[2 * round], columns, rows_);
    column_masks_[round] = noise_below(salts[2 * round + 1], rows_, columns);
  }
}

void ShuffledBlocks::mix(uint64_t start, const Permutation& order, size_t first, size_t count,
                         int64_t* out) const {
  std::vector<uint64_t> starts;
  for (uint64_t block = start / block_; block * block_ < start + order.size(); ++block)
    starts.push_back(start_of(block));
  const uint64_t skipped = start % block_;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t place = skipped + order.at(first + i);
    out[i] = rotated(starts[place / block_] + place % block_);
  }
}

}  // namespace tf2torch
