// The module that needs libjpeg-turbo. `_jpeg.pyi` documents it.
#include <nanobind/stl/optional.h>

#include "arguments.h"
#include "jpeg.h"

namespace tf2torch {
namespace {

using Decoding = std::tuple<nb::bytes, unsigned, BoxFields, ImageArray<uint8_t>>;

const uint8_t* start_of(const nb::bytes& data) {
  return reinterpret_cast<const uint8_t*>(data.c_str());
}

std::optional<std::tuple<size_t, size_t, size_t>> header(const nb::bytes& data) {
  const auto found = read_jpeg_header(start_of(data), data.size());
  if (!found) return {};
  return std::tuple(found->height, found->width, found->channels);
}

std::vector<bool> decode_all(const std::vector<Decoding>& images, std::string_view filter_name) {
  const Filter filter = filter_of(filter_name);
  std::vector<std::pair<const uint8_t*, size_t>> encoded;
  for (const auto& [data, shrink, box, planes] : images) {
    if (shrink != 1 && shrink != 2 && shrink != 4 && shrink != 8)
      throw nb::value_error("shrink must be 1, 2, 4 or 8");
    encoded.emplace_back(start_of(data), data.size());
  }
  nb::gil_scoped_release release;
  std::vector<bool> done;
  for (const auto& [data, shrink, box, planes] : images) {
    const auto [start, size] = encoded[done.size()];
    done.push_back(decode_jpeg(start, size, shrink, box_of(box), filter, planes_of(planes)));
  }
  return done;
}

}  // namespace
}  // namespace tf2torch

NB_MODULE(_jpeg, module) {
  using namespace tf2torch;
  module.def("header", header);
  module.def("decode", decode_all, nb::arg().noconvert(), nb::arg());
}
