// Plans and fills rows of packed records. `_core.pyi` documents the functions.
#include <nanobind/stl/vector.h>

#include <list>

#include "batch/pack_rows.h"
#include "batch/packing.h"
#include "started.h"

namespace tf2torch {
namespace {

using Lengths = Array<const uint32_t, 1>;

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

size_t fit_together(Array<const uint32_t, 2> lengths, Lengths capacities, Array<int64_t, 1> rows) {
  const size_t keys = capacities.size();
  require(keys && lengths.shape(1) == keys && lengths.shape(0) == rows.size());
  nb::gil_scoped_release release;
  JointFit fit(capacities.data(), keys, rows.size());
  size_t used = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint32_t* own = lengths.data() + i * keys;
    require(std::equal(own, own + keys, capacities.data(), std::less_equal<>()));
    used = std::max<size_t>(used, (rows(i) = fit.add(own)) + 1);
  }
  return used;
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

class PyPackRows {
 public:
  PyPackRows(PyPool& pool, size_t length, nb::list runs, nb::list outs, nb::list numbering)
      : work_(pool) {
    PackRows& work = work_.unstarted();
    work.length = length;
    work.targets.resize(outs.size());
    for (const nb::handle run : runs) add_rows(run);
    size_t values;
    require(!__builtin_mul_overflow(work.edges.size() - 1, length, &values) && values);
    for (size_t i = 0; i < outs.size(); ++i) {
      const View& out = views_.emplace_back(outs[i], PyBUF_WRITABLE);
      require(out->len % values == 0);
      work.targets[i].out = out.data(), work.targets[i].value_size = out->len / values;
    }
    const auto integers = [&](nb::handle array) {
      const View& out = views_.emplace_back(array, PyBUF_WRITABLE);
      require(out->itemsize == 8 && size_t(out->len) / 8 == values);
      return reinterpret_cast<int64_t*>(out.data());
    };
    if (numbering.size()) work.positions = integers(numbering[0]), work.numbers = integers(numbering[1]);
    require(work.is_sound());
    work_.submit(Pool::kDue);
  }

  void wait() { work_.wait(); }

 private:
  // From (segments, edges, rows, each target's sources).
  void add_rows(nb::handle run) {
    PackRows& work = work_.unstarted();
    const auto segments = nb::cast<Array<const int64_t, 2>>(run[0]);
    const auto edges = nb::cast<Integers>(run[1]), rows = nb::cast<Integers>(run[2]);
    const auto sources = nb::cast<std::vector<nb::list>>(run[3]);
    require(segments.shape(0) == 3 && sources.size() == work.targets.size() && !sources.empty());
    const auto earlier = static_cast<int64_t>(work.targets[0].sources.size());
    const auto count = static_cast<int64_t>(sources[0].size());
    for (size_t i = 0; i < work.targets.size(); ++i) {
      require(sources[i].size() == size_t(count));
      for (const nb::handle source : sources[i])
        work.targets[i].sources.push_back(views_.emplace_back(source).span());
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      require(rows(i) >= 0 && size_t(rows(i)) + 1 < edges.size());
      for (int64_t at = edges(rows(i)); at < edges(rows(i) + 1); ++at) {
        require(size_t(at) < segments.shape(1) && segments(0, at) < count);
        const int64_t source = segments(0, at) < 0 ? -1 : earlier + segments(0, at);
        work.segments.push_back({source, segments(1, at), segments(2, at)});
      }
      work.edges.push_back(work.segments.size());
    }
  }

  std::list<View> views_;  // of all that the work points into
  Started<PackRows> work_;
};

}  // namespace

void bind_packs(nb::module_& module) {
  const auto exact = nb::arg().noconvert();  // a converted copy would swallow the result
  module.def("first_fit", fit, nb::arg(), nb::arg(), exact).def("count_fits", count_fits);
  module.def("first_fit_together", fit_together, nb::arg(), nb::arg(), exact);
  module.attr("PACK_PART_VALUES") = PackRows::kPartValues;
  nb::class_<PyPackRows>(module, "PackRows")
      .def(nb::init<PyPool&, size_t, nb::list, nb::list, nb::list>())
      .def("wait", &PyPackRows::wait);
}

}  // namespace tf2torch
