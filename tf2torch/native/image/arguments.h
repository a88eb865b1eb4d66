// The arguments that the two image modules share, checked on their way in from Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "resampler.h"

namespace nb = nanobind;

namespace tf2torch {

template <typename Byte>
using ImageArray = nb::ndarray<Byte, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using BoxFields = std::tuple<size_t, size_t, size_t, size_t, bool,
                             std::tuple<double, double, double, double>>;

inline Box box_of(const BoxFields& fields) {
  const auto [top, left, height, width, flipped, insets] = fields;
  const auto [above, before, below, after] = insets;
  return {top, left, height, width, flipped, {above, below}, {before, after}};
}

inline Planes planes_of(const ImageArray<uint8_t>& array) {
  if (!array.size() || array.shape(0) > 4)
    throw nb::value_error("the planes need some pixels, and 1 to 4 channels");
  return {array.data(), array.shape(0), array.shape(1), array.shape(2)};
}

inline Filter filter_of(std::string_view name) {
  if (name == "nearest") return Filter::kNearest;
  if (name == "bilinear") return Filter::kBilinear;
  if (name == "bicubic") return Filter::kBicubic;
  throw nb::value_error("the filter must be nearest, bilinear or bicubic");
}

}  // namespace tf2torch
