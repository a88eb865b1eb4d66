// Turns a parsed batch into a Python dict.
#pragma once

#include "batch/job.h"
#include "dlpack.h"
#include "schemas.h"
#include "string_lists.h"

namespace tf2torch {

// A buffer that lies in the batch's slab becomes a number: its place in `laid`, to which is appended
// (start, stop, DLPack's code, bytes a value, shape).
inline nb::dict to_dict(const PySchema& schema, Batch batch, bool squeeze, nb::handle laid) {
  const auto tensor = [&](Buffer& buffer, Type type, Shape shape) -> nb::object {
    if (!buffer.borrowed()) return schema.to_tensor(to_capsule(std::move(buffer), type, std::move(shape)));
    require(laid.is_valid());
    const size_t start = batch.slab.start_of(buffer);
    auto places = nb::borrow<nb::list>(laid);
    nb::list sides;
    for (size_t i = 0; i < shape.size(); ++i) sides.append(shape.data()[i]);
    places.append(nb::make_tuple(start, start + buffer.size(), type.code, type.size, sides));
    return nb::int_(places.size() - 1);
  };
  const auto vector = [&](Buffer& buffer, Type type) {
    Shape shape;
    shape.add(buffer.size() / type.size);
    return tensor(buffer, type, std::move(shape));
  };
  const auto on_host = [&](Buffer& buffer, Type type) -> nb::object {
    if (!buffer.data()) return nb::none();
    if (buffer.borrowed()) {  // its spec will want to read it
      Buffer copy;
      copy.append(buffer.data(), buffer.size());
      buffer = std::move(copy);
    }
    return vector(buffer, type);
  };
  const auto as_parsed = [&](const Column& column, bool joined, ColumnData& data) -> nb::object {
    const bool as_list = column.holds() == kBytes && !joined;
    return nb::make_tuple(
        as_list ? to_list(data.values, data.ends) : on_host(data.values, type_of(column.holds())),
        as_list ? nb::none() : on_host(data.ends, Type::int64()), on_host(data.offsets, Type::int64()),
        on_host(data.timesteps, Type::int64()));
  };
  const auto in_its_form = [&](const Column& column, ColumnData& data) -> nb::object {
    const Form& form = *column.form;
    const auto rows = static_cast<int64_t>(batch.rows);
    if (!form.type.size) {
      const nb::object strings = column.variable ? to_rows(data.values, data.ends, data.offsets)
                                                 : to_list(data.values, data.ends);
      return squeeze && rows ? nb::object(strings[0]) : strings;
    }
    Shape shape;
    if (data.offsets.data()) {
      shape.add(load<int64_t>(data.offsets.data() + 8 * rows));
    } else if (!squeeze || rows != 1) {
      shape.add(rows);
    }
    if (data.padded_to) shape.add(*data.padded_to);
    for (const int64_t side : form.shape) shape.add(side);
    nb::object values = tensor(data.values, form.type, std::move(shape));
    if (!data.offsets.data()) return values;
    return schema.to_ragged(values, vector(data.offsets, Type::int64()));
  };
  nb::dict result;
  for (size_t i = 0; i < batch.columns.size(); ++i) {
    const Column& column = schema.schema->columns[i];
    ColumnData& data = batch.columns[i];
    result[schema.outputs[i].key] = data.is_finished ? in_its_form(column, data)
                                                     : as_parsed(column, schema.outputs[i].joined, data);
  }
  return result;
}

}  // namespace tf2torch
