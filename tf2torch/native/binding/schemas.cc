// Schemas and vocabularies as Python objects, and padding. `_core.pyi` documents them.
#include "schemas.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "batch/finish.h"

namespace tf2torch {
namespace {

struct PyVocabulary {
  PyVocabulary(nb::tuple listed, uint64_t buckets) {
    std::vector<std::string_view> words;
    for (const nb::handle word : listed) words.push_back(span_of(word).view());
    require(words.size() < UINT32_MAX && buckets <= INT64_MAX - words.size());
    table = std::make_shared<Vocabulary>(words, buckets);
  }

  std::shared_ptr<const Vocabulary> table;
};

bool is_pad_size(size_t size) { return size && size <= 16 && !(size & (size - 1)); }

Form form_of(nb::handle given, const Column& column) {
  Form form;
  form.type = {nb::cast<uint8_t>(given.attr("code")), nb::cast<uint8_t>(given.attr("size"))};
  form.shape = nb::cast<std::vector<int64_t>>(given.attr("shape"));
  if (const nb::object range = given.attr("range"); !range.is_none())
    std::tie(form.least, form.most) = nb::cast<std::pair<int64_t, int64_t>>(range);
  if (const nb::object pad = given.attr("pad"); !pad.is_none()) form.pad = span_of(pad).view();
  int64_t values = 1;
  for (const int64_t side : form.shape)
    require(side >= 0 && !__builtin_mul_overflow(values, side, &values) && values < int64_t{1} << 40);
  const size_t size = form.type.size;
  const bool narrows = column.holds() == kInt64 && form.is_narrower() && is_pad_size(size) && size <= 8;
  require(column.holds() == kBytes ? column.width == 1
                                   : values == column.width && (narrows || size == column.value_size()));
  require(!(column.variable && column.is_list) && (size || !column.is_list));
  require(!form.pad || (form.pad->size() == size && is_pad_size(size)));
  return form;
}

Column column_of(nb::handle given) {
  Column column;
  column.name = span_of(given.attr("name")).view();
  column.kind = static_cast<Kind>(nb::cast<int>(given.attr("kind")));
  column.width = nb::cast<int64_t>(given.attr("width"));
  column.variable = nb::cast<bool>(given.attr("variable"));
  column.is_list = nb::cast<bool>(given.attr("is_list"));
  column.optional = nb::cast<bool>(given.attr("optional"));
  if (const nb::object fallback = given.attr("default"); !fallback.is_none())
    column.fallback = std::string(span_of(fallback).view()) + std::string(kSlack, '\0');
  if (const nb::object words = given.attr("vocabulary"); !words.is_none())
    column.vocabulary = nb::cast<PyVocabulary&>(words.attr("native")).table;
  if (const nb::object form = given.attr("form"); !form.is_none()) column.form = form_of(form, column);
  return column;
}

void pad(Array<const uint8_t, 2> items, Integers offsets, nb::bytes filler, Array<uint8_t, 3> out) {
  const size_t rows = out.shape(0), width = out.shape(1), size = out.shape(2);
  require(offsets.size() == rows + 1 && items.shape(1) == size && offsets(0) >= 0);
  require(size_t(offsets(rows)) <= items.shape(0) && is_pad_size(filler.size()) && !(size % filler.size()));
  for (size_t row = 0; row < rows; ++row)
    require(offsets(row) <= offsets(row + 1) && size_t(offsets(row + 1) - offsets(row)) <= width);
  if (out.size()) pad_rows(items.data(), offsets.data(), rows, width, size, span_of(filler), out.data());
}

}  // namespace

PySchema::PySchema(nb::list given, bool whole_records, nb::callable to_tensor, nb::object to_ragged)
    : to_tensor(to_tensor), to_ragged(to_ragged) {
  std::vector<Column> columns;
  for (const nb::handle column : given) {
    columns.push_back(column_of(column));
    outputs.push_back({column.attr("key"), nb::cast<bool>(column.attr("joined"))});
  }
  schema = std::make_shared<Schema>(std::move(columns), whole_records);
}

void bind_schemas(nb::module_& module) {
  nb::class_<PyVocabulary>(module, "Vocabulary")
      .def(nb::init<nb::tuple, uint64_t>())
      .def("number_of", [](PyVocabulary& self, nb::bytes word) { return self.table->number_of(span_of(word)); });
  nb::class_<PySchema>(module, "Schema").def(nb::init<nb::list, bool, nb::callable, nb::object>(), nb::arg(), nb::arg(),
                                             nb::arg(), nb::arg().none());
  module.def("pad", pad, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
}

}  // namespace tf2torch
