// Fits records of known lengths into rows of one length.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace tf2torch {

// Puts each record, in the order given, into the first row that has room for it, and returns the
// number of rows. Each record's row goes to `rows`. No length may exceed `capacity`.
inline size_t first_fit(const uint32_t* lengths, size_t count, uint32_t capacity, int64_t* rows) {
  // Any two rows hold more than one could, which bounds their number.
  const uint64_t total = std::accumulate(lengths, lengths + count, uint64_t{0});
  size_t leaves = 1;
  while (leaves < 2 * (total / capacity + 1)) leaves *= 2;
  // A binary tree in an array. A leaf has a row's room, and any other node the most below it.
  std::vector<uint32_t> room(2 * leaves, capacity);
  size_t used = 0;
  for (size_t i = 0; i < count; ++i) {
    size_t node = 1;
    while (node < leaves) node = 2 * node + (room[2 * node] < lengths[i]);
    rows[i] = node - leaves;
    if (lengths[i]) used = std::max(used, node - leaves + 1);
    uint32_t most = room[node] -= lengths[i];
    for (; node > 1; node /= 2) room[node / 2] = most = std::max(most, room[node ^ 1]);
  }
  return used;
}

// As `first_fit`, where a record has a length for each of `keys`, and a row has room for each.
class JointFit {
 public:
  JointFit(const uint32_t* capacities, size_t keys, size_t most_rows) : keys_(keys) {
    while (leaves_ < most_rows) leaves_ *= 2;
    for (size_t node = 0; node < 2 * leaves_; ++node) room_.insert(room_.end(), capacities, capacities + keys);
  }

  // Returns the record's row. It must fit into an empty one.
  size_t add(const uint32_t* lengths) { return put(lengths, 1) - leaves_; }

 private:
  // A node has the most room below it for each key, which may be in different rows. So the search
  // can fail below a node that seems to fit, and then gives 0.
  size_t put(const uint32_t* lengths, size_t node) {
    uint32_t* const room = &room_[node * keys_];
    for (size_t key = 0; key < keys_; ++key)
      if (room[key] < lengths[key]) return 0;
    if (node >= leaves_) {
      for (size_t key = 0; key < keys_; ++key) room[key] -= lengths[key];
      return node;
    }
    size_t leaf = put(lengths, 2 * node);
    if (!leaf) leaf = put(lengths, 2 * node + 1);
    const uint32_t* const left = &room_[2 * node * keys_];
    for (size_t key = 0; leaf && key < keys_; ++key) room[key] = std::max(left[key], left[keys_ + key]);
    return leaf;
  }

  size_t keys_, leaves_ = 1;
  std::vector<uint32_t> room_;
};

// Sorts from the longest down, a byte at a time: comparing would mispredict at every step.
inline void sort_falling(std::vector<uint32_t>& lengths, uint32_t longest) {
  std::vector<uint32_t> sorted(lengths.size());
  for (int shift = 0; shift < 32 && longest >> shift; shift += 8) {
    const auto digit = [shift](uint32_t length) { return 255 - (length >> shift & 255); };
    size_t starts[257] = {};
    for (const uint32_t length : lengths) ++starts[digit(length) + 1];
    std::partial_sum(starts, starts + 257, starts);
    for (const uint32_t length : lengths) sorted[starts[digit(length)]++] = length;
    lengths.swap(sorted);
  }
}

}  // namespace tf2torch
