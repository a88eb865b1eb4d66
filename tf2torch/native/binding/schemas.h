// A schema as Python holds it.
#pragma once

#include "binding.h"
#include "parse/schema.h"

namespace tf2torch {

struct PySchema {
  // What only Python needs to know of a column.
  struct Output {
    nb::object key;
    bool joined;  // byte strings stay in one block
  };

  PySchema(nb::list columns, bool whole_records, nb::callable to_tensor, nb::object to_ragged);

  std::shared_ptr<const Schema> schema;
  std::vector<Output> outputs;
  nb::object to_tensor, to_ragged;
};

}  // namespace tf2torch
