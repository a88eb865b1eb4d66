// Schemas, pools and jobs as Python objects. `_core.pyi` documents them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>

#include "binding.h"
#include "dlpack.h"
#include "pool.h"
#include "string_lists.h"

namespace tf2torch {
namespace {

// The rows of a table of places that the native code reads.
enum PlaceRow { kBuffer, kStart, kSize, kFile, kOffset, kPlaceRows };
using Places = nb::ndarray<const int64_t, nb::ndim<2>, nb::device::cpu>;
using Memory = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

struct Output {
  nb::object key;
  std::optional<std::vector<int64_t>> shape;  // of one row, if the column needs no decoding
  bool joined;                                // byte strings stay in one block
};

struct PySchema {
  PySchema(nb::list specs, bool whole_records) {
    std::vector<Column> columns;
    for (const nb::handle spec : specs) {
      Column& column = columns.emplace_back();
      column.name = span_of(spec.attr("name")).view();
      column.kind = static_cast<Kind>(nb::cast<int>(spec.attr("kind")));
      column.width = nb::cast<int64_t>(spec.attr("width"));
      column.variable = nb::cast<bool>(spec.attr("variable"));
      column.is_list = nb::cast<bool>(spec.attr("is_list"));
      column.optional = nb::cast<bool>(spec.attr("optional"));
      if (const nb::object fallback = spec.attr("default"); !fallback.is_none())
        column.fallback = std::string(span_of(fallback).view()) + std::string(kSlack, '\0');
      outputs.push_back({spec.attr("key"), nb::cast<decltype(Output::shape)>(spec.attr("shape")),
                         nb::cast<bool>(spec.attr("joined"))});
    }
    schema = std::make_shared<Schema>(std::move(columns), whole_records);
  }

  std::shared_ptr<const Schema> schema;
  std::vector<Output> outputs;
};

struct PyFiles {
  explicit PyFiles(nb::list listed) {
    auto table = std::make_shared<FileTable::Files>();
    for (const nb::handle file : listed)
      table->push_back({std::string(span_of(file[0]).view()), nb::cast<int64_t>(file[1]),
                        nb::cast<int64_t>(file[2])});
    files = std::make_shared<FileTable>(std::move(table));
  }
  PyFiles(const PyFiles& other) : files(std::make_shared<FileTable>(other.files->files())) {}

  bool read(Integers numbers, Integers offsets, Integers sizes, Memory out) const {
    if (offsets.size() != numbers.size() || sizes.size() != numbers.size())
      throw nb::value_error("the runs' arrays differ in length");
    std::vector<Run> runs;
    size_t room = out.size();
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (size_t(numbers(i)) >= files->files()->size() || offsets(i) < 0 || size_t(sizes(i)) > room)
        throw nb::index_error("a run lies outside the files or the memory");
      runs.push_back({numbers(i), offsets(i), sizes(i)});
      room -= sizes(i);
    }
    nb::gil_scoped_release release;
    try {
      files->read(runs, out.data());
    } catch (const FileError&) {
      return false;
    }
    return true;
  }

  std::shared_ptr<FileTable> files;
};

// A forked child has the parent's memory but none of its threads, so it must neither wait for
// them nor free what they were changing.
struct PyPool {
  explicit PyPool(size_t threads) : pool(new Pool(threads)) {}
  ~PyPool() {
    if (inherited()) pool.release();
  }
  bool inherited() const { return getpid() != owner; }
  Pool& get() const {
    if (inherited())
      throw std::runtime_error("this iterator was started before a fork; call iter() again here");
    return *pool;
  }

  std::unique_ptr<Pool> pool;
  const pid_t owner = getpid();
};

class PyJob {
 public:
  PyJob(PyPool& pool, const PySchema& schema, const PyFiles& files, nb::tuple buffers,
        Places places, std::vector<size_t> bounds, bool skip_damaged, nb::list destinations)
      : pool_(pool), schema_(schema), held_(nb::make_tuple(nb::find(pool), nb::find(schema), buffers)) {
    if (bounds.empty() || bounds.front() != 0 || bounds.back() != places.shape(1) ||
        !std::is_sorted(bounds.begin(), bounds.end()) || places.shape(0) < kPlaceRows)
      throw nb::value_error("the bounds do not fit the places");
    Job& job = ticket_->job;
    job.schema = schema.schema;
    job.files = files.files;
    job.bounds = std::move(bounds);
    job.skip_damaged = skip_damaged;
    job.batches.resize(job.bounds.size() - 1);
    locate(buffers, places);
    for (const nb::handle destination : destinations) borrow(destination);
    pool.get().submit(*ticket_);
  }

  ~PyJob() {
    if (pool_.inherited()) {
      ticket_.release();
    } else if (ticket_->state != Pool::Ticket::kDone) {
      pool_.pool->cancel(*ticket_);
    }
  }

  Job& finished() {
    if (ticket_->state != Pool::Ticket::kDone) {
      Pool& pool = pool_.get();
      nb::gil_scoped_release release;
      pool.wait(*ticket_);
    }
    return ticket_->job;
  }

  nb::dict take(size_t index, nb::callable convert, bool squeeze) {
    Job& job = finished();
    if (index >= job.finished) throw nb::index_error("no such batch");
    Batch batch = std::move(job.batches[index]);
    const auto vector = [&](Buffer& buffer, Kind kind, size_t value_size) -> nb::object {
      if (!buffer.data()) return nb::none();
      const auto count = static_cast<int64_t>(buffer.size() / value_size);
      return convert(to_capsule(std::move(buffer), kind, {count}));
    };
    nb::dict result;
    for (size_t i = 0; i < batch.columns.size(); ++i) {
      const Column& column = job.schema->columns[i];
      const Output& output = schema_.outputs[i];
      ColumnData& data = batch.columns[i];
      nb::object value;
      if (data.values.borrowed()) {
        value = nb::none();
      } else if (output.shape && column.kind == kBytes) {
        value = column.variable ? to_rows(data.values, data.ends, data.offsets)
                                : to_list(data.values, data.ends);
        if (squeeze && batch.rows) value = nb::object(value[0]);
      } else if (output.shape) {
        std::vector<int64_t> shape(!squeeze || !batch.rows, batch.rows);
        shape.insert(shape.end(), output.shape->begin(), output.shape->end());
        value = convert(to_capsule(std::move(data.values), column.kind, std::move(shape)));
      } else {
        const bool as_list = column.kind == kBytes && !output.joined;
        value = nb::make_tuple(
            as_list ? to_list(data.values, data.ends)
                    : vector(data.values, column.kind, column.value_size()),
            as_list ? nb::none() : vector(data.ends, kInt64, 8), vector(data.offsets, kInt64, 8),
            vector(data.timesteps, kInt64, 8));
      }
      result[output.key] = value;
    }
    return result;
  }

 private:
  void locate(const nb::tuple& buffers, const Places& table) {
    Job& job = ticket_->job;
    const auto places = table.view();
    const size_t files = job.files->files()->size();
    std::vector<Span> wholes;
    for (const nb::handle buffer : buffers) wholes.push_back(memory_of(buffer));
    job.places.reserve(places.shape(1));
    for (size_t i = 0; i < places.shape(1); ++i) {
      Place place{nullptr, false, places(kFile, i), places(kOffset, i), places(kSize, i)};
      if (const int64_t buffer = places(kBuffer, i); buffer >= 0) {
        if (static_cast<size_t>(buffer) >= buffers.size()) throw nb::index_error("no such buffer");
        const Span whole = wholes[buffer];
        const Span frame = slice(whole, places(kStart, i), place.size);
        place.memory = frame.begin;
        place.has_slack = static_cast<size_t>(whole.end - frame.end) >= kSlack;
      } else if (place.size && (static_cast<uint64_t>(place.file) >= files ||
                                static_cast<uint64_t>(place.size) > kMaxPayload + kFrameOverhead)) {
        throw nb::index_error("no such place in the files");
      }
      job.places.push_back(place);
    }
  }

  // A destination is (batch, column, writable bytes).
  void borrow(nb::handle destination) {
    Job& job = ticket_->job;
    auto& columns = job.batches.at(nb::cast<size_t>(destination[0])).columns;
    columns.resize(job.schema->columns.size());
    const auto& memory = borrowed_.emplace_back(nb::cast<Memory>(destination[2], false));
    columns.at(nb::cast<size_t>(destination[1])).values = Buffer::borrow(memory.data(), memory.size());
  }

  PyPool& pool_;
  const PySchema& schema_;
  nb::object held_;  // what the job's pointers refer to
  std::vector<Memory> borrowed_;
  std::unique_ptr<Pool::Ticket> ticket_ = std::make_unique<Pool::Ticket>();
};

void bind_failures(nb::module_& module) {
  nb::enum_<Failure::Cause>(module, "Cause")
      .value("DAMAGE", Failure::kDamage).value("MALFORMED", Failure::kMalformed)
      .value("MISMATCH", Failure::kMismatch).value("FILE", Failure::kFile)
      .value("MEMORY", Failure::kMemory);
  nb::enum_<Mismatch::Problem>(module, "Problem")
      .value("MISSING", Mismatch::kMissing).value("WRONG_KIND", Mismatch::kWrongKind)
      .value("WRONG_COUNT", Mismatch::kWrongCount);
  nb::class_<Mismatch>(module, "Mismatch")
      .def_ro("problem", &Mismatch::problem)
      .def_ro("column", &Mismatch::column)
      .def_prop_ro("kind", [](Mismatch& self) { return static_cast<int>(self.kind); })
      .def_ro("count", &Mismatch::count)
      .def_ro("timestep", &Mismatch::timestep);
  nb::class_<Failure>(module, "Failure")
      .def_ro("cause", &Failure::cause)
      .def_ro("row", &Failure::record)
      .def_ro("damage", &Failure::damage)
      .def_ro("mismatch", &Failure::mismatch)
      .def_prop_ro("payload", [](Failure& self) { return to_bytes(self.payload); })
      .def_prop_ro("file", [](Failure& self) { return self.file_error.file; })
      .def_prop_ro("error_number", [](Failure& self) { return self.file_error.error_number; });
}

}  // namespace

void bind_jobs(nb::module_& module) {
  bind_failures(module);
  module.attr("ANY_SIZE") = FileTable::kAnySize;
  nb::class_<PySchema>(module, "Schema").def(nb::init<nb::list, bool>());
  nb::class_<PyFiles>(module, "Files")
      .def(nb::init<nb::list>())
      .def("read", &PyFiles::read, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert())
      .def("copy", [](const PyFiles& self) { return self; }, nb::rv_policy::copy);
  nb::class_<PyPool>(module, "Pool").def(nb::init<size_t>()).def("close", [](PyPool& self) {
    if (self.inherited()) return;
    self.pool->close();
    nb::gil_scoped_release release;  // in a large heap, trimming takes milliseconds
    Buffer::trim();
  });
  nb::class_<PyJob>(module, "Job")
      .def(nb::init<PyPool&, const PySchema&, const PyFiles&, nb::tuple, Places,
                    std::vector<size_t>, bool, nb::list>())
      .def_prop_ro("finished", [](PyJob& self) { return self.finished().finished; })
      .def_prop_ro("skipped", [](PyJob& self) { return self.finished().skipped; })
      .def_prop_ro("failure", [](PyJob& self) { return self.finished().failure; })
      .def_prop_ro("unknown_name", [](PyJob& self) {
        const auto& name = self.finished().unknown_name;
        return name ? nb::object(to_bytes(*name)) : nb::none();
      })
      .def("take", &PyJob::take);
}

}  // namespace tf2torch
