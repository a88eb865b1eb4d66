// Functions on one message at a time, without a schema. `_core.pyi` documents them.
#include <algorithm>

#include "binding.h"
#include "parse/other_message.h"
#include "parse/survey.h"
#include "string_lists.h"

namespace tf2torch {
namespace {

nb::list fields(nb::bytes message) {
  nb::list found;
  for (Span in = span_of(message); !in.empty();) {
    const Field field = read_field(in);
    found.append(field.type == kVarint ? nb::make_tuple(field.number, field.varint)
                                       : nb::make_tuple(field.number, to_bytes(field.bytes.view())));
  }
  return found;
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
    nb::list timesteps;
    for_each_timestep(entry, [&](Span timestep) {
      timesteps.append(decode(Feature::of_timestep(timestep)));
    });
    lists[to_bytes(name)] = timesteps;
  }
  return nb::make_tuple(features, lists);
}

bool is_no_example(nb::bytes payload) {
  try {
    return is_other_message(span_of(payload));
  } catch (const Malformed&) {
    return true;
  }
}

nb::list tallies(const Survey& survey) {
  nb::list rows;
  for (const bool is_list : {false, true}) {
    for (const auto& [name, seen] : survey.of[is_list]) {
      const Tally& t = seen.tally;
      rows.append(nb::make_tuple(to_bytes(name), is_list, t.kinds, t.records,
                                 std::min(t.fewest, t.most), t.most,
                                 std::min(t.fewest_timesteps, t.most_timesteps), t.most_timesteps));
    }
  }
  return rows;
}

}  // namespace

void bind_messages(nb::module_& module) {
  module.def("fields", fields).def("decode_record", decode_record);
  module.def("is_other_message", is_no_example);
  nb::class_<Survey>(module, "Survey")
      .def(nb::init<>())
      .def("add", [](Survey& survey, nb::bytes payload) { survey.add(span_of(payload)); })
      .def("add", [](Survey& survey, nb::ndarray<const uint8_t, nb::c_contig> view) {
        survey.add({view.data(), view.data() + view.size()});
      })
      .def("tallies", tallies)
      .def_ro("records", &Survey::records);
}

}  // namespace tf2torch
