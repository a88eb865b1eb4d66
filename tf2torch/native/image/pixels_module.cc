// The module for decoded pixels. `_pixels.pyi` documents it.
#include <cstring>

#include "arguments.h"
#include "base/cpu.h"

namespace tf2torch {
namespace {

using Resampling = std::tuple<ImageArray<const uint8_t>, BoxFields, ImageArray<uint8_t>, bool>;
using Copying = std::tuple<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>,
                           nb::ndarray<nb::c_contig, nb::device::cpu>>;

void resample_all(const std::vector<Resampling>& images, std::string_view filter_name) {
  const Filter filter = filter_of(filter_name);
  nb::gil_scoped_release release;
  for (const auto& [pixels, fields, planes, is_planar] : images) {
    const Box box = box_of(fields);
    const Planes out = planes_of(planes);
    const size_t rows = pixels.shape(is_planar), columns = pixels.shape(is_planar + 1);
    if (pixels.shape(is_planar ? 0 : 2) != out.channels || !box.lies_within(rows, columns))
      throw nb::value_error("the pixels do not fit the box or the planes");
    if (is_planar) resample_planes(pixels.data(), rows, columns, box, filter, out);
    else resample(pixels.data(), columns, box, filter, out);
  }
}

void copy_all(const std::vector<Copying>& pairs) {
  nb::gil_scoped_release release;
  for (const auto& [source, target] : pairs) {
    if (source.nbytes() != target.nbytes()) throw nb::value_error("the arrays differ in size");
    if (source.nbytes()) std::memmove(target.data(), source.data(), source.nbytes());
  }
}

}  // namespace
}  // namespace tf2torch

NB_MODULE(_pixels, module) {
  using namespace tf2torch;
  module.def("use_portable_code", [](bool only) { cpu::portable_only = only; });
  module.def("resample", resample_all, nb::arg().noconvert(), nb::arg());
  module.def("copy", copy_all, nb::arg().noconvert());
}
