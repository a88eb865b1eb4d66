// Runs of batches as Python objects. `_core.pyi` documents them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <list>

#include "batch_dicts.h"
#include "started.h"

namespace tf2torch {
namespace {

// Of records. Enough to be worth waking a thread, and few enough to stay in its cache.
constexpr int64_t kJobBytes = 1 << 20;

// Some of a run's batches. If it is paced, it waits for its turn in the pool.
class PyJob : public Paced {
 public:
  PyJob(PyPool& pool, nb::handle new_slab, size_t first, size_t first_record)
      : Paced(pool), first(first), first_record(first_record), new_slab_(new_slab), started(pool) {}

  bool start(bool is_due) override {
    Job& job = started.unstarted();
    for (size_t i = slabs.size(); !new_slab_.is_none() && i < job.batches.size(); ++i) {
      const nb::object pair = new_slab_(is_due || i > 0);
      if (pair.is_none()) return false;
      const View& memory = views_.emplace_back(pair[1], PyBUF_WRITABLE);
      job.batches[i].slab = Slab(memory.data(), memory->len);
      slabs.push_back(pair[0]);
    }
    // What Python must still finish is parsed well before its turn, as a lot is read.
    started.submit(job.is_last_stage ? Pool::kDue : Pool::kAhead);
    return true;
  }

  const size_t first, first_record;  // in the run
  std::vector<nb::object> slabs;

 private:
  const nb::handle new_slab_;
  std::list<View> views_;

 public:
  Started<Job> started;  // last, so that it is withdrawn before the views are released
};

class PyBatches {
 public:
  PyBatches(const PyBatches&) = delete;
  PyBatches(PyPool& pool, const PySchema& schema, nb::list listed, std::vector<Salts> salts,
            bool skip_damaged, bool is_last_stage, bool is_paced, nb::object new_slab)
      : schema_(schema), held_(nb::find(schema)), new_slab_(new_slab) {
    std::vector<Source> sources;
    for (const nb::handle source : listed) sources.push_back(source_of(source));
    require(!sources.empty());
    const size_t count = sources[0].bounds.size() - 1;
    require(salts.empty() || salts.size() == count);
    for (const Source& source : sources) require(source.bounds.size() == count + 1);
    size_t records = 0;
    for (size_t batch = 0; batch < count;) {
      const size_t first = batch;
      auto own = std::make_unique<PyJob>(pool, new_slab_, first, records);
      Job& job = own->started.unstarted();
      for (double bytes = 0; batch < count && (bytes < kJobBytes || !is_paced); ++batch) {
        size_t rows = 0;
        for (const Source& source : sources) {
          rows += source.bounds[batch + 1] - source.bounds[batch];
          if (is_paced) bytes += rough_bytes(source, batch);
        }
        records += rows;
        if (salts.empty()) continue;
        require(salts[batch].empty() || salts[batch].size() == Permutation::salts_for(rows));
        job.salts.push_back(std::move(salts[batch]));
      }
      job.schema = schema.schema;
      job.skip_damaged = skip_damaged, job.is_last_stage = is_last_stage;
      job.batches.resize(batch - first);
      for (const Source& source : sources) {
        const auto bounds = source.bounds.begin();
        job.sources.push_back({source.files, source.buffers, source.table, source.row_stride,
                               {bounds + first, bounds + batch + 1}});
      }
      is_paced ? own->queue() : void(own->start(true));
      jobs_.push_back(std::move(own));
    }
    pool.start_more();
  }

  nb::object take_final(size_t index, bool squeeze, bool allows_unknown) {
    PyJob& own = finished(index);
    const Job& job = own.started.wait();
    const auto is_finished = [](const ColumnData& data) { return data.is_finished; };
    const std::vector<ColumnData>& columns = job.batches[index - own.first].columns;
    if (job.failure || !job.skipped.empty() || (job.unknown_name && !allows_unknown) ||
        !std::all_of(columns.begin(), columns.end(), is_finished))
      return nb::none();
    return take(index, squeeze);
  }

  nb::object take(size_t index, bool squeeze) {
    PyJob& own = finished(index);
    Job& job = own.started.wait();
    if (index - own.first >= job.finished) throw nb::index_error("that batch has failed");
    Batch& batch = job.batches[index - own.first];
    nb::object result;
    if (own.slabs.empty()) {
      result = to_dict(schema_, std::move(batch), squeeze, {});
    } else {
      const size_t needed = batch.slab.needed();
      const nb::list places;
      const nb::dict columns = to_dict(schema_, std::move(batch), false, places);
      result = nb::make_tuple(own.slabs[index - own.first], columns, places, needed);
    }
    drop(index);
    return result;
  }

  void drop(size_t index) {
    PyJob& own = finished(index);
    if (index + 1 < own.first + own.started.wait().batches.size()) return;
    PyPool& pool = own.pool();
    jobs_.pop_front();
    pool.start_more();
  }

  nb::tuple report(size_t index) {
    PyJob& own = finished(index);
    const Job& job = own.started.wait();
    std::vector<std::pair<size_t, Damage>> skipped;
    for (const auto& [record, damage] : job.skipped)
      if (index == own.first) skipped.emplace_back(own.first_record + record, damage);
    std::optional<Failure> failure = index - own.first >= job.finished ? job.failure : std::nullopt;
    if (failure) failure->record += own.first_record;
    const auto& name = job.unknown_name;
    return nb::make_tuple(skipped, failure, name ? nb::object(to_bytes(*name)) : nb::none());
  }

 private:
  // From a few of its records, whose sizes are in no cache of this core.
  static double rough_bytes(const Source& source, size_t batch) {
    const size_t first = source.bounds[batch], count = source.bounds[batch + 1] - first;
    const size_t looks = std::min<size_t>(count, 16);
    double bytes = 0;
    for (size_t i = 0; i < looks; ++i) bytes += source.table[kSize * source.row_stride + first + i];
    return looks ? bytes * count / looks : 0;
  }

  PyJob& finished(size_t index) {
    if (jobs_.empty() || index - jobs_.front()->first >= jobs_.front()->started.unstarted().batches.size())
      throw nb::index_error("batches must be taken in order");
    PyJob& own = *jobs_.front();
    own.start_now();
    const std::optional<Failure>& failure = own.started.wait().failure;
    if (failure && failure->cause == Failure::kBadTable)
      throw nb::index_error("a record lies outside the buffers and the files");
    return own;
  }

  // From (files, buffers, table, bounds).
  Source source_of(nb::handle given) {
    const View& table = views_.emplace_back(given[2], PyBUF_STRIDES | PyBUF_FORMAT);
    require(table->ndim == 2 && table->itemsize == 8 && std::strchr("lq", *table->format));
    require(table->shape[0] == kTableRows && table->strides[0] % 8 == 0);
    require(table->strides[1] == 8 || table->shape[1] <= 1);
    std::vector<Span>& buffers = buffers_.emplace_back();
    Source source{nb::cast<PyFiles&>(given[0]).table, &buffers, static_cast<const int64_t*>(table->buf),
                  table->strides[0] / 8, nb::cast<std::vector<size_t>>(given[3])};
    for (const nb::handle buffer : given[1]) buffers.push_back(views_.emplace_back(buffer).span());
    require(!source.bounds.empty() && std::is_sorted(source.bounds.begin(), source.bounds.end()));
    require(source.bounds.back() <= static_cast<size_t>(table->shape[1]));
    return source;
  }

  const PySchema& schema_;
  nb::object held_, new_slab_;
  std::list<View> views_;  // of all that the jobs point into
  std::list<std::vector<Span>> buffers_;
  std::deque<std::unique_ptr<PyJob>> jobs_;  // that have batches left
};

void bind_failures(nb::module_& module) {
  nb::enum_<Failure::Cause>(module, "Cause")
      .value("DAMAGE", Failure::kDamage).value("MALFORMED", Failure::kMalformed)
      .value("MISMATCH", Failure::kMismatch).value("FILE", Failure::kFile)
      .value("MEMORY", Failure::kMemory);
  nb::enum_<Mismatch::Problem>(module, "Problem")
      .value("MISSING", Mismatch::kMissing).value("WRONG_KIND", Mismatch::kWrongKind)
      .value("WRONG_COUNT", Mismatch::kWrongCount).value("UNKNOWN_WORD", Mismatch::kUnknownWord);
  nb::class_<Mismatch>(module, "Mismatch")
      .def_ro("problem", &Mismatch::problem)
      .def_ro("column", &Mismatch::column)
      .def_prop_ro("kind", [](Mismatch& self) { return static_cast<int>(self.kind); })
      .def_ro("count", &Mismatch::count)
      .def_ro("timestep", &Mismatch::timestep)
      .def_prop_ro("word", [](Mismatch& self) { return to_bytes(self.word); });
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
  module.attr("LARGE") = Slab::kLarge;
  module.attr("JOB_BYTES") = kJobBytes;
  const nb::arg any;
  nb::class_<PyBatches>(module, "Batches")
      .def(nb::init<PyPool&, const PySchema&, nb::list, std::vector<Salts>, bool, bool, bool, nb::object>(),
           any, any, any, any, any, any, any, nb::arg().none())
      .def("take_final", &PyBatches::take_final)
      .def("take", &PyBatches::take)
      .def("drop", &PyBatches::drop)
      .def("report", &PyBatches::report);
}

}  // namespace tf2torch
