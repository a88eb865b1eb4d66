// Plans and fills rows of packed records. `_core.pyi` documents the functions.
#include <nanobind/stl/vector.h>

#include <cstring>

#include "binding.h"
#include "packing.h"

namespace tf2torch {
namespace {

template <typename T, size_t kDimensions>
using Array = nb::ndarray<T, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;
using Lengths = Array<const uint32_t, 1>;

void require(bool holds) {
  if (!holds) throw nb::value_error("the arrays do not fit one another");
}

void require_fit(const Lengths& lengths, uint32_t capacity) {
  const uint32_t* first = lengths.data();
  require(capacity && std::all_of(first, first + lengths.size(), [=](uint32_t length) {
    return length <= capacity;
  }));
}

size_t fit(Lengths lengths, uint32_t capacity, Array<int64_t, 1> rows) {
  require_fit(lengths, capacity);
  require(rows.size() == lengths.size());
  return first_fit(lengths.data(), lengths.size(), capacity, rows.data());
}

std::vector<size_t> count_fits(Lengths lengths, Integers edges, uint32_t capacity) {
  nb::gil_scoped_release release;
  require_fit(lengths, capacity);
  std::vector<size_t> counts;
  std::vector<uint32_t> group;
  std::vector<int64_t> rows;
  for (size_t i = 1; i < edges.size(); ++i) {
    require(0 <= edges(i - 1) && edges(i - 1) <= edges(i) && size_t(edges(i)) <= lengths.size());
    group.assign(lengths.data() + edges(i - 1), lengths.data() + edges(i));
    rows.resize(group.size());
    sort_falling(group, capacity);
    counts.push_back(first_fit(group.data(), group.size(), capacity, rows.data()));
  }
  return counts;
}

struct Segment {
  int64_t source, start, count;  // a negative source stands for padding
};

// Calls write(place in the output, segment) for all that makes up the rows, padding included.
template <typename Write>
void for_each_segment(const Array<const int64_t, 2>& segments, const Integers& edges,
                    const Integers& rows, int64_t length, Write write) {
  require(segments.shape(0) == 3);
  nb::gil_scoped_release release;
  for (size_t i = 0; i < rows.size(); ++i) {
    require(rows(i) >= 0 && size_t(rows(i)) + 1 < edges.size());
    int64_t used = 0;
    for (int64_t at = edges(rows(i)); at < edges(rows(i) + 1); ++at) {
      require(size_t(at) < segments.shape(1));
      const Segment segment = {segments(0, at), segments(1, at), segments(2, at)};
      require(segment.start >= 0 && segment.count >= 0 && segment.count <= length - used);
      write(i * length + used, segment);
      used += segment.count;
    }
    write(i * length + used, Segment{-1, 0, length - used});
  }
}

void fill_rows(Array<const int64_t, 2> segments, Integers edges, Integers rows,
               std::vector<Array<const uint8_t, 2>> sources, Array<uint8_t, 3> out) {
  const size_t item = out.shape(2);
  require(out.shape(0) == rows.size());
  for_each_segment(segments, edges, rows, out.shape(1), [&](size_t place, Segment segment) {
    uint8_t* target = out.data() + place * item;
    if (segment.source < 0) return void(std::memset(target, 0, segment.count * item));
    const auto& source = sources.at(segment.source);
    require(source.shape(1) == item && size_t(segment.start) + segment.count <= source.shape(0));
    std::memcpy(target, source.data() + segment.start * item, segment.count * item);
  });
}

void number_rows(Array<const int64_t, 2> segments, Integers edges, Integers rows,
                 Array<int64_t, 2> positions, Array<int64_t, 2> segment_ids) {
  const size_t length = positions.shape(1);
  require(length && positions.shape(0) == rows.size() && segment_ids.size() == positions.size());
  int64_t number = 0;
  for_each_segment(segments, edges, rows, length, [&](size_t place, Segment segment) {
    const bool is_real = segment.source >= 0 && segment.count > 0;
    number = (place % length ? number : 0) + is_real;
    int64_t* first = positions.data() + place;
    if (is_real) std::iota(first, first + segment.count, int64_t{0});
    else std::fill_n(first, segment.count, 0);
    std::fill_n(segment_ids.data() + place, segment.count, is_real ? number : 0);
  });
}

}  // namespace

void bind_packs(nb::module_& module) {
  const auto exact = nb::arg().noconvert();  // a converted copy would swallow the result
  module.def("first_fit", fit, nb::arg(), nb::arg(), exact).def("count_fits", count_fits);
  module.def("fill_rows", fill_rows, nb::arg(), nb::arg(), nb::arg(), nb::arg(), exact);
  module.def("number_rows", number_rows, nb::arg(), nb::arg(), nb::arg(), exact, exact);
}

}  // namespace tf2torch
