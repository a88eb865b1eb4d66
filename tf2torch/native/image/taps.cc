#include "taps.h"

#include <algorithm>
#include <cmath>

namespace tf2torch {
namespace {

constexpr int kMostShift = 22;  // leaves an int32 room for 8 bits of pixel, and for overshoot

double weight_at(double distance, Filter filter) {
  const double x = std::abs(distance);
  if (filter == Filter::kNearest) return 1;
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;  // Catmull-Rom
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

}  // namespace

Taps make_taps(size_t before, size_t after, Inset inset, Filter filter, bool reversed) {
  if (before == after && inset.is_none()) filter = Filter::kNearest;
  const double scale = (before - inset.first - inset.last) / after;
  const double stretch = std::max(scale, 1.0);  // this is the antialiasing
  const double reach = filter == Filter::kBicubic ? 2 * stretch : stretch;
  const auto centre = [&](size_t i) { return inset.first + scale * (i + 0.5); };
  const auto span = [&](size_t i) -> std::pair<size_t, size_t> {
    if (filter == Filter::kNearest) {
      const size_t under = (2 * i + 1) * before / (2 * after);
      return {under, under + 1};
    }
    return {size_t(std::max(centre(i) - reach + 0.5, 0.0)),
            std::min(size_t(centre(i) + reach + 0.5), before)};
  };

  size_t widest = 1;
  for (size_t i = 0; i < after; ++i) widest = std::max(widest, span(i).second - span(i).first);
  Taps taps;
  taps.count = widest + widest % 2;
  taps.first.resize((after + 3) / 4 * 4);
  std::vector<double> exact(taps.first.size() * taps.count);
  const double squeeze = 1 / stretch;
  for (size_t i = 0; i < after; ++i) {
    const auto [start, stop] = span(i);
    const size_t place = reversed ? after - 1 - i : i, first = std::min(start, before - widest);
    double* weights = &exact[place * taps.count + (start - first)];
    double total = 0;
    for (size_t old = start; old < stop; ++old)
      total += weights[old - start] = weight_at((old - centre(i) + 0.5) * squeeze, filter);
    for (size_t k = 0; k < stop - start; ++k) weights[k] /= total;
    taps.first[place] = first;
  }

  const double largest = *std::max_element(exact.begin(), exact.end());
  while (taps.shift < kMostShift && largest * (2 << taps.shift) + 0.5 < INT16_MAX + 1) ++taps.shift;
  const double one = 1 << taps.shift;
  taps.weights.resize(exact.size());
  std::transform(exact.begin(), exact.end(), taps.weights.begin(),
                 [=](double weight) { return int16_t(weight * one + std::copysign(0.5, weight)); });
  return taps;
}

}  // namespace tf2torch
