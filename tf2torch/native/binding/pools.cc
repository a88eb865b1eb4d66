// Pools and files as Python objects. `_core.pyi` documents them.
#include <pthread.h>

#include "started.h"

namespace tf2torch {
namespace {

void list_files(PyFiles* self, nb::list listed) {
  auto files = std::make_shared<FileTable::Files>();
  for (const nb::handle file : listed)
    files->push_back({std::string(span_of(file[0]).view()), nb::cast<int64_t>(file[1]),
                      nb::cast<int64_t>(file[2])});
  new (self) PyFiles{std::make_shared<FileTable>(std::move(files))};
}

bool read_runs(const PyFiles& self, Integers files, Integers offsets, Integers sizes,
               Array<uint8_t, 1> out) {
  require(offsets.size() == files.size() && sizes.size() == files.size());
  std::vector<Run> runs;
  size_t room = out.size();
  for (size_t i = 0; i < files.size(); ++i) {
    if (size_t(files(i)) >= self.table->files()->size() || offsets(i) < 0 || size_t(sizes(i)) > room)
      throw nb::index_error("a run lies outside the files or the memory");
    runs.push_back({files(i), offsets(i), sizes(i)});
    room -= sizes(i);
  }
  nb::gil_scoped_release release;
  try {
    self.table->read(runs, out.data());
  } catch (const FileError&) {
    return false;
  }
  return true;
}

void close_pool(PyPool& self) {
  if (self.inherited()) return;
  self.pool->close();
  nb::gil_scoped_release release;  // in a large heap, trimming takes milliseconds
  Buffer::trim();
}

}  // namespace

void bind_pools(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++PyPool::forks_so_far; });
  module.attr("ANY_SIZE") = FileTable::kAnySize;
  nb::class_<PyFiles>(module, "Files")
      .def("__init__", list_files)
      .def("read", read_runs, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert())
      .def("copy", [](PyFiles& self) { return PyFiles{std::make_shared<FileTable>(self.table->files())}; });
  nb::class_<PyPool>(module, "Pool")
      .def(nb::init<size_t>())
      .def_prop_ro("threads", [](PyPool& self) { return self.pool->threads(); })
      .def("close", close_pool);
}

}  // namespace tf2torch
