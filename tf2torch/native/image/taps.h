// Which old pixels make each new one along one axis, and their weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tf2torch {

enum class Filter { kNearest, kBilinear, kBicubic };

// New pixel i is the sum of weights[i * count + k] * old[first[i] + k] over k, shifted right.
// `count` is even, so the last tap can lie one beyond the old pixels, where its weight is 0.
struct Taps {
  size_t count = 0;
  int shift = 0;
  std::vector<uint32_t> first;
  std::vector<int16_t> weights;
};

// How much of the first and of the last old pixel lies outside of what is resized.
struct Inset {
  double first = 0, last = 0;

  bool is_none() const { return !first && !last; }
  bool fits(size_t pixels) const {
    return first >= 0 && first < 1 && last >= 0 && last < 1 && first + last < pixels;
  }
};

// The weights are rounded as those of torch's antialiased `interpolate` on uint8 are. The table is
// padded with pixels of no weight to a multiple of 4.
Taps make_taps(size_t before, size_t after, Inset inset, Filter filter, bool reversed);

}  // namespace tf2torch
