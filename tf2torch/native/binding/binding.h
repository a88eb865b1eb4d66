#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "buffer.h"

namespace tf2torch {

namespace nb = nanobind;

using Integers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

inline Span span_of(nb::handle bytes) {
  char* data;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(bytes.ptr(), &data, &size)) throw nb::python_error();
  const auto* begin = reinterpret_cast<const uint8_t*>(data);
  return {begin, begin + size};
}

// Of bytes, or of an array of uint8. It is valid for as long as that lives.
inline Span memory_of(nb::handle buffer) {
  if (PyBytes_Check(buffer.ptr())) return span_of(buffer);
  using Array = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  const auto array = nb::cast<Array>(buffer, false);
  return {array.data(), array.data() + array.size()};
}

inline Span slice(Span whole, int64_t start, int64_t size) {
  if (start < 0 || size < 0 || static_cast<uint64_t>(start) + size > whole.size())
    throw nb::index_error("the range lies outside the buffer");
  return {whole.begin + start, whole.begin + start + size};
}

inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

void bind_frames(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_packs(nb::module_& module);

}  // namespace tf2torch
