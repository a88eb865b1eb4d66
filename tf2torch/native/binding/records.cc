// The module, and its functions on single buffers. `_core.pyi` documents them.
#include <algorithm>

#include "binding.h"
#include "cpu.h"
#include "framing.h"
#include "pixels.h"
#include "survey.h"

namespace tf2torch {
namespace {

nb::bytes new_bytes(size_t size, uint8_t*& out) {
  PyObject* bytes = PyBytes_FromStringAndSize(nullptr, size);
  if (!bytes) throw nb::python_error();
  out = reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(bytes));
  return nb::steal<nb::bytes>(bytes);
}

nb::tuple scan(nb::bytes data, int64_t start) {
  const Span whole = span_of(data);
  const Scan found = scan_frames(slice(whole, start, whole.size() - start));
  return nb::make_tuple(nb::bytes(found.sizes.data(), 8 * found.sizes.size()), found.consumed,
                        found.next_size, static_cast<int>(found.damage));
}

std::vector<Span> slices(nb::bytes data, const Integers& starts, const Integers& sizes) {
  if (starts.size() != sizes.size()) throw nb::value_error("starts and sizes differ in length");
  std::vector<Span> parts;
  for (size_t i = 0; i < starts.size(); ++i)
    parts.push_back(slice(span_of(data), starts(i), sizes(i)));
  return parts;
}

nb::bytes check(nb::bytes data, Integers starts, Integers sizes) {
  const std::vector<Span> frames = slices(data, starts, sizes);
  std::string damage;
  {
    nb::gil_scoped_release release;
    for (const Span frame : frames) damage.push_back(static_cast<char>(check_frame(frame)));
  }
  return to_bytes(damage);
}

nb::bytes gather(nb::bytes data, Integers starts, Integers sizes) {
  const std::vector<Span> parts = slices(data, starts, sizes);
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

nb::bytes varints(Integers values) {
  Buffer out;
  const size_t size = encode_varints(values.data(), values.size(), out.reserve(10 * values.size()));
  return nb::bytes(out.data(), size);
}

template <typename Byte>
using Array = nb::ndarray<Byte, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

void split_channels(Array<const uint8_t> pixels, Array<uint8_t> planes) {
  if (pixels.shape(2) != 3 || pixels.size() != planes.size())
    throw nb::value_error("the pixels do not fit the planes");
  split_rgb(pixels.data(), pixels.size() / 3, planes.data());
}

nb::list fields(nb::bytes message) {
  nb::list found;
  for (Span in = span_of(message); !in.empty();) {
    const Field field = read_field(in);
    found.append(field.type == kVarint ? nb::make_tuple(field.number, field.varint)
                                       : nb::make_tuple(field.number, to_bytes(field.bytes.view())));
  }
  return found;
}

nb::list group(nb::list items, Integers offsets) {
  const bool only_strings = !PyObject_GC_IsTracked(items.ptr());  // see to_list
  nb::list rows;
  for (size_t i = 1; i < offsets.size(); ++i) {
    const nb::object row = nb::steal(PyList_GetSlice(items.ptr(), offsets(i - 1), offsets(i)));
    if (!row) throw nb::python_error();
    if (only_strings) PyObject_GC_UnTrack(row.ptr());
    rows.append(row);
  }
  return rows;
}

nb::tuple decode(const Feature& feature) {
  Buffer values, ends;
  ends.push(0);
  feature.append_to(values, ends);
  const int kind = feature.kind();
  if (kind == kBytes || kind == kNoKind) return nb::make_tuple(kind, to_list(values, ends));
  return nb::make_tuple(kind, nb::bytearray(values.data(), values.size()));
}

nb::tuple decode_record(nb::bytes payload) {
  Buffer padded;
  std::memset(padded.reserve(payload.size() + kSlack) + payload.size(), 0, kSlack);
  padded.append(payload.c_str(), payload.size());
  const Entries entries({padded.data(), padded.data() + padded.size()});
  nb::dict features, lists;
  for (const auto& [name, entry] : entries.of[0])
    features[to_bytes(name)] = decode(Feature::of_entry(entry));
  for (const auto& [name, entry] : entries.of[1]) {
    nb::list steps;
    for_each_step(entry, [&](Span step) { steps.append(decode(Feature::of_step(step))); });
    lists[to_bytes(name)] = steps;
  }
  return nb::make_tuple(features, lists);
}

nb::list tallies(const Survey& survey) {
  nb::list rows;
  for (const bool is_list : {false, true}) {
    for (const auto& [name, seen] : survey.of[is_list]) {
      const Tally& t = seen.tally;
      rows.append(nb::make_tuple(to_bytes(name), is_list, t.kinds, t.records,
                                 std::min(t.fewest, t.most), t.most,
                                 std::min(t.fewest_steps, t.most_steps), t.most_steps));
    }
  }
  return rows;
}

}  // namespace

void bind_records(nb::module_& module) {
  module.attr("MAX_PAYLOAD") = kMaxPayload;
  module.def("use_portable_code", [](bool only) { cpu::portable_only = only; });
  module.def("crc32c", [](nb::bytes data) { return crc32c(span_of(data).begin, data.size()); });
  module.def("scan", scan).def("check", check).def("gather", gather).def("frame", frame);
  module.def("find_next_frame", [](nb::bytes data) { return find_next_frame(span_of(data)); });
  module.def("varints", varints).def("fields", fields).def("decode_record", decode_record);
  module.def("split_rgb", split_channels, nb::arg(), nb::arg().noconvert());
  module.def("group", group);
  nb::class_<Survey>(module, "Survey")
      .def(nb::init<>())
      .def("add", [](Survey& survey, nb::bytes payload) { survey.add(span_of(payload)); })
      .def("tallies", tallies)
      .def_ro("records", &Survey::records);
}

}  // namespace tf2torch

NB_MODULE(_core, module) {
  // Objects that a user's script still holds at exit are no leak of ours.
  nanobind::set_leak_warnings(false);
  tf2torch::bind_records(module);
  tf2torch::bind_jobs(module);
}
