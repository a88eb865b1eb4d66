// Lots, and what they read from, as Python objects. `_core.pyi` documents them.
#include <nanobind/stl/optional.h>
#include <unistd.h>

#include "inflate/stream_lot.h"
#include "started.h"

namespace tf2torch {
namespace {

using Memory = Array<uint8_t, 1>;

// What both kinds of lot have: ids to find, a table to fill, and memory to read into.
template <typename L>
class PyLot {
 public:
  PyLot(PyPool& pool, Integers edges, Integers ids, Array<int64_t, 2> table)
      : edges_(edges), ids_(ids), table_(table), lot_(pool) {
    require(edges.size() > 1 && edges(0) == 0 && table.shape(0) == kTableRows &&
            table.shape(1) == ids.size());
    L& lot = lot_.unstarted();
    lot.catalog = {edges.data(), edges.size() - 1, nullptr};
    lot.ids = ids.data(), lot.count = ids.size(), lot.table = table.data();
  }

  void start(nb::object memory) {
    if (std::exchange(is_started_, true)) return;
    if (!memory.is_none()) {
      const auto array = nb::cast<Memory>(memory_ = memory, false);
      lot_.unstarted().memory = array.data(), lot_.unstarted().room = array.size();
    }
    lot_.submit(Pool::kAhead);
  }

  bool wait(bool help) {
    is_started_ = true;
    const L& lot = lot_.wait(help);
    if (lot.has_bad_id) throw nb::index_error("no such record");
    return !lot.has_failed;
  }

  template <typename Derived>
  static nb::class_<Derived> bind(nb::module_& module, const char* name) {
    return nb::class_<Derived>(module, name, nb::is_weak_referenceable())
        .def("start", [](Derived& self, nb::object memory) { self.start(memory); }, nb::arg().none())
        .def("wait", [](Derived& self, bool help) { return self.wait(help); })
        .def_prop_ro("is_started", [](Derived& self) { return self.is_started_; })
        .def_prop_ro("memory", [](Derived& self) { return self.memory_; });
  }

 protected:
  Integers edges_, ids_;
  Array<int64_t, 2> table_;
  Array<const uint8_t, 1> places_;
  Array<const int64_t, 2> bodies_;
  Integers marks_;
  nb::object memory_ = nb::none();
  bool is_started_ = false;
  Started<L> lot_;
};

struct PyPlainLot : PyLot<Lot> {
  PyPlainLot(PyPool& pool, Integers edges, Integers ids, Array<int64_t, 2> table,
             Array<const uint8_t, 1> places, PyFiles* files, bool singles)
      : PyLot(pool, edges, ids, table) {
    Lot& lot = lot_.unstarted();
    require(static_cast<size_t>(lot.catalog.records()) <= places.size() / Catalog::kPlaceBytes);
    require(!files || files->table->files()->size() == lot.catalog.files);
    lot.catalog.places = (places_ = places).data();
    lot.files = files ? files->table : nullptr, lot.reads_singles = singles;
  }

  void use_pages(const PyFiles& indexes, Array<const int64_t, 2> bodies, Integers marks) {
    require(!is_started_ && bodies.shape(0) + 1 == edges_.size() && bodies.shape(1) == 3);
    const auto* first = reinterpret_cast<const Pages::Body*>((bodies_ = bodies).data());
    lot_.unstarted().pages = {indexes.table, first, (marks_ = marks).data(), marks.size()};
  }

  bool is_located() { return !lot_.wait().has_bad_page; }
};

struct PyStreams {
  PyStreams(const PyFiles& files, nb::list entry_paths, double record_size, nb::bytes spill_folder) {
    require(entry_paths.size() == files.table->files()->size() && record_size >= 1);
    streams->files = files.table, streams->record_size = record_size;
    streams->spill_folder = span_of(spill_folder).view();
    for (const nb::handle path : entry_paths) streams->entry_paths.emplace_back(span_of(path).view());
  }
  ~PyStreams() {  // in a forked child, what the parent's threads were changing is never freed
    if (forks != PyPool::forks_so_far) new std::shared_ptr<Streams>(streams);
  }

  const std::shared_ptr<Streams> streams = std::make_shared<Streams>();
  const int forks = PyPool::forks_so_far;
};

struct PyStreamLot : PyLot<StreamLot> {
  PyStreamLot(PyPool& pool, Integers edges, Integers ids, Array<int64_t, 2> table, PyStreams& streams)
      : PyLot(pool, edges, ids, table) {
    require(streams.streams->entry_paths.size() + 1 == edges.size());
    lot_.unstarted().streams = streams.streams;
  }

  std::optional<int> take_spill() {
    const int descriptor = std::exchange(lot_.wait().spill, -1);
    return descriptor < 0 ? std::nullopt : std::optional(descriptor);
  }
};

std::optional<bool> advance(StreamScan& scan, int64_t bytes) {
  nb::gil_scoped_release release;
  try {
    return scan.advance(bytes);
  } catch (const Irregular&) {
  } catch (const FileError&) {
  }
  return std::nullopt;
}

}  // namespace

void bind_lots(nb::module_& module) {
  const nb::arg any;
  const auto exact = nb::arg().noconvert();  // a converted copy would swallow the result
  PyPlainLot::bind<PyPlainLot>(module, "Lot")
      .def(nb::init<PyPool&, Integers, Integers, Array<int64_t, 2>, Array<const uint8_t, 1>, PyFiles*, bool>(),
           any, any, any, exact, exact, nb::arg().none(), any)
      .def("use_pages", &PyPlainLot::use_pages)
      .def_prop_ro("is_located", &PyPlainLot::is_located);
  module.attr("PAGE") = Pages::kPage;
  nb::class_<PyStreams>(module, "Streams").def(nb::init<const PyFiles&, nb::list, double, nb::bytes>());
  PyStreamLot::bind<PyStreamLot>(module, "StreamLot")
      .def(nb::init<PyPool&, Integers, Integers, Array<int64_t, 2>, PyStreams&>(), any, any, any, exact, any)
      .def("take_spill", &PyStreamLot::take_spill);
  nb::class_<StreamScan>(module, "StreamScan")
      .def("__init__", [](StreamScan* self, const PyFiles& files) {
        require(files.table->files()->size() == 1);
        new (self) StreamScan(files.table, 0);
      })
      .def("advance", advance)
      .def("entry_points", [](StreamScan& self) { return to_bytes(self.encoded()); })
      .def_prop_ro("records", [](StreamScan& self) { return self.cursor().record(); })
      .def_prop_ro("inflated", [](StreamScan& self) { return self.cursor().offset(); })
      .def_prop_ro("bytes_read", [](StreamScan& self) { return self.cursor().bytes_read(); });
}

}  // namespace tf2torch
