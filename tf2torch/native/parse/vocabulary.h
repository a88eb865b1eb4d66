// Turns strings into numbers, as TensorFlow's hash buckets and vocabulary tables do.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace tf2torch {

// FarmHash's Fingerprint64, whose values are frozen.
uint64_t fingerprint(Span text);

class Vocabulary {
 public:
  static constexpr int64_t kUnknown = -1;

  // The words must differ from one another.
  Vocabulary(const std::vector<std::string_view>& words, uint64_t buckets);

  // The word's place, or else a bucket's after all of those, or else kUnknown.
  int64_t number_of(Span word) const {
    const uint64_t hash = fingerprint(word), size = starts_.size() - 1;
    for (size_t at = hash & mask_; size && slots_[at].word; at = (at + 1) & mask_) {
      const auto [check, place] = slots_[at];
      if (check == hash >> 32 && word_at(place - 1) == word.view()) return place - 1;
    }
    return buckets_ ? static_cast<int64_t>(size + hash % buckets_) : kUnknown;
  }

 private:
  struct Slot {
    uint32_t check = 0;
    uint32_t word = 0;  // its place plus one
  };

  std::string_view word_at(size_t place) const {
    return {letters_.data() + starts_[place], starts_[place + 1] - starts_[place]};
  }

  const uint64_t buckets_;
  std::string letters_;
  std::vector<size_t> starts_ = {0};
  std::vector<Slot> slots_;
  size_t mask_ = 1;
};

}  // namespace tf2torch
