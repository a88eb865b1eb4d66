#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "base/buffer.h"

namespace tf2torch {

namespace nb = nanobind;

template <typename T, size_t kDimensions>
using Array = nb::ndarray<T, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;
using Integers = Array<const int64_t, 1>;

inline Span span_of(nb::handle bytes) {
  char* data;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(bytes.ptr(), &data, &size)) throw nb::python_error();
  const auto* begin = reinterpret_cast<const uint8_t*>(data);
  return {begin, begin + size};
}

// An object's memory, which stays valid for as long as this lives.
class View {
 public:
  explicit View(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, flags)) throw nb::python_error();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&buffer_); }

  const Py_buffer* operator->() const { return &buffer_; }
  uint8_t* data() const { return static_cast<uint8_t*>(buffer_.buf); }
  Span span() const { return {data(), data() + buffer_.len}; }

 private:
  Py_buffer buffer_;
};

inline void require(bool holds) {
  if (!holds) throw nb::value_error("the arrays do not fit one another");
}

inline Span slice(Span whole, int64_t start, int64_t size) {
  if (start < 0 || size < 0 || static_cast<uint64_t>(start) + size > whole.size())
    throw nb::index_error("the range lies outside the buffer");
  return {whole.begin + start, whole.begin + start + size};
}

inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

inline nb::bytes new_bytes(size_t size, uint8_t*& out) {
  PyObject* bytes = PyBytes_FromStringAndSize(nullptr, size);
  if (!bytes) throw nb::python_error();
  out = reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(bytes));
  return nb::steal<nb::bytes>(bytes);
}

void bind_frames(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_orders(nb::module_& module);
void bind_pools(nb::module_& module);
void bind_lots(nb::module_& module);
void bind_schemas(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_packs(nb::module_& module);
void bind_encoding(nb::module_& module);

}  // namespace tf2torch
