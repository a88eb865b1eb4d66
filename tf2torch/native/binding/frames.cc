// Functions on the framing of records. `_core.pyi` documents them.
#include <algorithm>

#include "binding.h"
#include "read/framing.h"

namespace tf2torch {
namespace {

Scan scan(nb::bytes data, int64_t start) {
  const Span whole = span_of(data);
  return scan_frames(slice(whole, start, whole.size() - start));
}

std::vector<Span> slices(Span data, const Integers& starts, const Integers& sizes) {
  if (starts.size() != sizes.size()) throw nb::value_error("starts and sizes differ in length");
  std::vector<Span> parts;
  for (size_t i = 0; i < starts.size(); ++i)
    parts.push_back(slice(data, starts(i), sizes(i)));
  return parts;
}

nb::bytes check(nb::bytes data, Integers starts, Integers sizes) {
  const std::vector<Span> frames = slices(span_of(data), starts, sizes);
  std::string damage;
  {
    nb::gil_scoped_release release;
    for (const Span frame : frames) damage.push_back(static_cast<char>(check_frame(frame)));
  }
  return to_bytes(damage);
}

nb::bytes gather(nb::handle data, Integers starts, Integers sizes) {
  const View view(data);
  const std::vector<Span> parts = slices(view.span(), starts, sizes);
  size_t total = 0;
  for (const Span part : parts) total += part.size();
  uint8_t* out;
  nb::bytes joined = new_bytes(total, out);
  for (const Span part : parts) out = std::copy(part.begin, part.end, out);
  return joined;
}

nb::bytes frame(nb::bytes payload) {
  uint8_t* out;
  nb::bytes framed = new_bytes(payload.size() + kFrameOverhead, out);
  write_frame(span_of(payload), out);
  return framed;
}

}  // namespace

void bind_frames(nb::module_& module) {
  module.attr("MAX_PAYLOAD") = kMaxPayload;
  nb::enum_<Damage>(module, "Damage")
      .value("NONE", Damage::kNone).value("HEADER", Damage::kHeader)
      .value("TOO_LONG", Damage::kTooLong).value("MOVED", Damage::kMoved)
      .value("PAYLOAD", Damage::kPayload).value("MISSING", Damage::kMissing);
  nb::class_<Scan>(module, "Scan")
      .def_prop_ro("sizes", [](Scan& s) { return nb::bytes(s.sizes.data(), 8 * s.sizes.size()); })
      .def_ro("consumed", &Scan::consumed)
      .def_ro("next_size", &Scan::next_size)
      .def_ro("damage", &Scan::damage);
  module.def("crc32c", [](nb::bytes data) { return crc32c(span_of(data).begin, data.size()); });
  module.def("scan", scan).def("check", check).def("gather", gather).def("frame", frame);
  module.def("find_next_frame", [](nb::bytes data) { return find_next_frame(span_of(data)); });
}

}  // namespace tf2torch
