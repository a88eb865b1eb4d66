// Python's values as the encoder's columns. `_core.pyi` documents `encode`.
#include <cmath>
#include <deque>
#include <optional>

#include "binding.h"
#include "read/framing.h"
#include "write/encoder.h"

namespace tf2torch {
namespace {

constexpr size_t kWorthReleasing = 16;  // rows, for which another thread may have the GIL

// Keeps all that the columns point into alive. What decides a size is copied, so that another thread
// cannot change it between measuring and writing.
class Columns {
 public:
  explicit Columns(size_t rows) : rows_(rows) {}

  std::vector<Written> of(const nb::dict& values, bool are_lists) {
    std::vector<Written> columns;
    columns.reserve(values.size());
    for (const auto [name, value] : values) {
      Written& column = columns.emplace_back();
      column.name = text_of(name).view();
      PyTuple_Check(value.ptr()) ? take_flat(value, column) : take_single(value, column);
      require(column.fits(rows_) && are_lists == bool(column.steps));
    }
    return columns;
  }

 private:
  union Single {
    int64_t integer;
    float number;
    Span string;
  };

  Span text_of(nb::handle text) {
    held_.push_back(nb::borrow(text));
    if (PyBytes_Check(text.ptr())) return span_of(text);
    if (!PyUnicode_Check(text.ptr())) return views_.emplace_back(text).span();
    Py_ssize_t size;
    const auto* data = reinterpret_cast<const uint8_t*>(PyUnicode_AsUTF8AndSize(text.ptr(), &size));
    if (!data) throw nb::python_error();
    return {data, data + size};
  }

  void take_single(nb::handle value, Written& column) {
    Single& single = singles_.emplace_back(Single{0});
    column.values = &single, column.value_count = column.feature_count = column.width = 1;
    if (PyLong_Check(value.ptr())) {
      column.kind = kInt64, single.integer = PyLong_AsLongLong(value.ptr());
      if (single.integer == -1 && PyErr_Occurred()) throw nb::python_error();
    } else if (PyFloat_Check(value.ptr())) {
      const double exact = PyFloat_AS_DOUBLE(value.ptr());
      if (std::isfinite(exact) && std::abs(exact) > 3.4e38) throw std::overflow_error("too large for float32");
      column.kind = kFloat, single.number = static_cast<float>(exact);
    } else if (!value.is_none()) {
      column.kind = kBytes, single.string = text_of(value);
    }
  }

  void take_flat(nb::handle flat, Written& column) {
    column.kind = static_cast<Kind>(nb::cast<int>(flat[0]) & 3);
    column.feature_count = nb::cast<size_t>(flat[2]);
    if (column.kind == kBytes) {
      const std::vector<Span>& strings = strings_of(flat[1]);
      column.values = strings.data(), column.value_count = strings.size();
    } else if (column.kind == kInt64) {
      column.values = copy_of<int64_t>(flat[1], column.value_count);
    } else if (column.kind == kFloat) {
      const Span floats = views_.emplace_back(flat[1]).span();
      require(reinterpret_cast<uintptr_t>(floats.begin) % 4 == 0 || floats.empty());
      column.values = floats.begin, column.value_count = floats.size() / 4;
    }
    size_t count = 0;
    if (PyLong_Check(flat[3].ptr())) {
      column.width = nb::cast<size_t>(flat[3]);
    } else {
      column.edges = copy_of<int64_t>(flat[3], count);
      require(count && count - 1 == column.feature_count);
    }
    if (!flat[4].is_none()) column.absent = copy_of<bool>(flat[4], count), require(count == column.feature_count);
    if (!flat[5].is_none()) column.steps = copy_of<int64_t>(flat[5], count), require(count && count - 1 == rows_);
  }

  const std::vector<Span>& strings_of(nb::handle values) {
    std::vector<Span>& strings = strings_.emplace_back();
    if (PyList_Check(values.ptr())) {
      for (const nb::handle each : values) strings.push_back(text_of(each));
      return strings;
    }
    const View& rows = views_.emplace_back(values, PyBUF_ND);
    require(rows->ndim == 2 && rows->itemsize == 1);
    for (Py_ssize_t row = 0; row < rows->shape[0]; ++row)
      strings.push_back(slice(rows.span(), row * rows->shape[1], rows->shape[1]));
    return strings;
  }

  template <typename T>
  const T* copy_of(nb::handle array, size_t& count) {
    const View view(array);
    Buffer& copy = copies_.emplace_back();
    std::copy(view.span().begin, view.span().end, copy.reserve(view->len));
    count = view->len / sizeof(T);
    return reinterpret_cast<const T*>(copy.data());
  }

  const size_t rows_;
  std::vector<nb::object> held_;
  std::deque<Single> singles_;
  std::deque<View> views_;
  std::vector<Buffer> copies_;
  std::deque<std::vector<Span>> strings_;
};

nb::tuple encode(nb::dict features, nb::object lists, size_t rows) {
  Columns columns(rows);
  Encoder encoder{columns.of(features, false), {}, !lists.is_none()};
  if (encoder.has_lists) encoder.lists = columns.of(nb::cast<nb::dict>(lists), true);
  std::optional<nb::gil_scoped_release> release;
  if (rows >= kWorthReleasing) release.emplace();
  const std::vector<uint64_t> sizes = encoder.sizes(rows);
  uint64_t total = 0, largest = 0;
  for (const uint64_t size : sizes) total += size, largest = std::max(largest, size);
  release.reset();
  const nb::bytes listed(sizes.data(), 8 * rows);
  if (largest > kMaxPayload + kFrameOverhead) return nb::make_tuple(nb::none(), listed);
  uint8_t* out;
  const nb::bytes frames = new_bytes(total, out);
  if (rows >= kWorthReleasing || total >> 16) release.emplace();
  encoder.write(sizes, out);
  release.reset();
  return nb::make_tuple(frames, listed);
}

}  // namespace

void bind_encoding(nb::module_& module) {
  module.def("encode", encode, nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace tf2torch
