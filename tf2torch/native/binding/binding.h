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

inline Span slice(Span whole, int64_t start, int64_t size) {
  if (start < 0 || size < 0 || static_cast<uint64_t>(start) + size > whole.size())
    throw nb::index_error("the range lies outside the buffer");
  return {whole.begin + start, whole.begin + start + size};
}

inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

// Categories and words repeat, and sharing one object is far cheaper than making and freeing
// another. Guarded by the GIL.
class RecentStrings {
 public:
  // A new reference, or null. Needs 16 readable bytes.
  PyObject* get(const uint8_t* data, size_t size) {
    if (size > 15) return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(data), size);
    static constexpr uint8_t kMask[32] = {255, 255, 255, 255, 255, 255, 255, 255,
                                          255, 255, 255, 255, 255, 255, 255, 255};
    const uint64_t low = load<uint64_t>(data) & load<uint64_t>(kMask + 16 - size);
    const uint64_t high = (load<uint64_t>(data + 8) & load<uint64_t>(kMask + 24 - size)) | size << 56;
    Entry& entry = entries_[((low ^ high * 0xff51afd7ed558ccd) * 0x9e3779b97f4a7c15) >> (64 - kBits)];
    if (!entry.object || entry.low != low || entry.high != high) {
      Py_XDECREF(entry.object);
      entry = {low, high, PyBytes_FromStringAndSize(reinterpret_cast<const char*>(data), size)};
    }
    Py_XINCREF(entry.object);
    return entry.object;
  }

 private:
  static constexpr int kBits = 15;
  struct Entry {
    uint64_t low, high;
    PyObject* object;
  };
  std::vector<Entry> entries_ = std::vector<Entry>(size_t{1} << kBits);
};

// `ends` holds where each string ends, after a leading 0.
inline nb::object to_list(Buffer& values, const Buffer& ends) {
  static auto& recent = *new RecentStrings;  // never freed: Python may be gone by then
  values.reserve(16);
  const auto* at = reinterpret_cast<const int64_t*>(ends.data());
  const size_t count = ends.size() / 8 - 1;
  nb::object list = nb::steal(PyList_New(count));
  if (!list) throw nb::python_error();
  for (size_t i = 0; i < count; ++i) {
    PyObject* item = recent.get(values.data() + at[i], at[i + 1] - at[i]);
    if (!item) throw nb::python_error();
    PyList_SET_ITEM(list.ptr(), i, item);
  }
  PyObject_GC_UnTrack(list.ptr());  // strings are in no cycle, and walking them is costly
  return list;
}

void bind_records(nb::module_& module);
void bind_jobs(nb::module_& module);

}  // namespace tf2torch
