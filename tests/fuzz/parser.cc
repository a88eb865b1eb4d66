// libFuzzer target: one input is a record. Jobs that hold it must give what a plain reference gives,
// on both code paths.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "base/cpu.h"
#include "batch/job.h"
#include "parse/other_message.h"
#include "parse/survey.h"

using namespace tf2torch;

namespace {

// seeds.py writes records with these names.
std::shared_ptr<const Schema> make_schema(bool strict) {
  const auto fallback = [&](std::string feature) {
    return strict ? std::nullopt : std::optional(feature + std::string(kSlack, '\0'));
  };
  const auto vocabulary = std::make_shared<Vocabulary>(std::vector<std::string_view>{"a", "bc"}, 5);
  return std::make_shared<Schema>(
      std::vector<Column>{
          {"i", kInt64, 1, false, false, false, fallback("\x1a\x02\x08\x07")},
          {"f", kFloat, 1, false, false, false, fallback("\x12\x05\x0d....")},
          {"one number with a name past one vector", kInt64, 1, false, false, false,
           fallback("\x1a\x02\x08\x07")},
          {"s", kBytes, 1, false, false, false, fallback("\x0a\x03\x0a\x01s")},
          {"two", kInt64, 2, false, false, false, fallback("\x1a\x04\x08\x07\x08\x07")},
          {"a name longer than sixteen bytes", kInt64, 1, true, false, false, {}},
          {"pairs", kFloat, 2, true, false, false, {}},
          {"words", kBytes, 1, true, false, false, {}},
          {"steps", kInt64, 1, true, true, !strict, {}},
          {"frames", kFloat, 2, false, true, !strict, {}},
          {"ids", kInt64, 1, false, true, !strict, {}},
          {"texts", kBytes, 1, false, true, !strict, {}},
          {"word", kBytes, 1, false, false, false, "\x1a\x02\x08\x07" + std::string(kSlack, '\0'), vocabulary},
          {"tags", kBytes, 1, true, false, false, {}, vocabulary},
      },
      false);
}

// A record of single numbers alone, from which the parser learns to expect their order.
std::string table_row() {
  const auto nest = [](char tag, const std::string& body) { return tag + (char(body.size()) + body); };
  const auto entry = [&](const std::string& name, char kind, const std::string& value) {
    return nest(0x0a, nest(0x0a, name) + nest(0x12, nest(kind, nest(0x0a, value))));
  };
  return nest(0x0a, entry("i", 0x1a, "7") + entry("f", 0x12, "....") + entry("word", 0x0a, "a") +
                        entry("one number with a name past one vector", 0x1a, "7"));
}

Span span_of(const std::string& text) {
  const auto* begin = reinterpret_cast<const uint8_t*>(text.data());
  return {begin, begin + text.size()};
}

// A job, before its records are framed and put in their places.
struct Plan {
  enum Source { kMemory, kMemoryWithoutSlack, kFile, kOtherFile };
  struct Record {
    Span payload;
    Source source;
    Damage damage = Damage::kNone;  // or kPayload, or kMissing
  };

  std::shared_ptr<const Schema> schema;
  std::vector<Record> records;
  std::vector<size_t> bounds;
  bool skip_damaged = false;
};

Plan short_plan(std::shared_ptr<const Schema> schema, Span first, Span record) {
  return {schema,
          {{first, Plan::kMemory}, {record, Plan::kMemory}, {record, Plan::kMemoryWithoutSlack}},
          {0, 3}};
}

// The first batch is long enough for the parser to reserve room by its first rows, and to give up
// the order of `row` if `record` has another. The second has the damage.
Plan long_plan(std::shared_ptr<const Schema> schema, Span row, Span record, bool skip_damaged) {
  constexpr Plan::Source kSources[] = {Plan::kMemory,    Plan::kFile, Plan::kFile,
                                       Plan::kOtherFile, Plan::kFile, Plan::kMemoryWithoutSlack};
  Plan plan{schema, {}, {0, 32, 40}, skip_damaged};
  for (size_t i = 0; i < 40; ++i)
    plan.records.push_back({i % 11 ? record : row, kSources[i % std::size(kSources)]});
  plan.records[35].damage = Damage::kPayload;
  plan.records[39].damage = Damage::kMissing;
  return plan;
}

// The reference. It shares the walk over protobuf fields with the parser, but none of the ways to
// find a name or to decode and copy values.
namespace plain {

void push_count(Buffer& offsets, int64_t count) {
  offsets.push(load<int64_t>(offsets.data() + offsets.size() - 8) + count);
}

// Not Feature::append_to, which decodes packed numbers with the code under test.
int64_t append_values(const Feature& feature, const Vocabulary* vocabulary, ColumnData& data) {
  int64_t count = 0;
  feature.for_each_run([&](const Field& run) {
    if (vocabulary && feature.kind() == kBytes) {
      data.values.push(vocabulary->number_of(run.bytes));
      ++count;
    } else if (feature.kind() != kInt64) {
      data.values.append(run.bytes.begin, run.bytes.size());
      if (feature.kind() == kBytes) push_count(data.ends, run.bytes.size());
      count += feature.kind() == kBytes ? 1 : run.bytes.size() / 4;
    } else if (run.type == kVarint) {
      data.values.push(run.varint);
      ++count;
    } else {
      for (Span rest = run.bytes; !rest.empty(); ++count) data.values.push(read_varint(rest));
    }
  });
  return count;
}

void store(const Column& column, int index, Feature feature, int64_t timestep, ColumnData& data) {
  const bool is_absent = feature.kind() == kNoKind;
  if (is_absent && !column.variable) {
    if (!column.fallback) throw Mismatch{Mismatch::kMissing, index, kNoKind, 0, timestep};
    const Span fallback = span_of(*column.fallback);
    feature = Feature::of_timestep({fallback.begin, fallback.end - kSlack});
  }
  if (!is_absent && feature.kind() != column.kind)
    throw Mismatch{Mismatch::kWrongKind, index, feature.kind(), feature.count(), timestep};
  const int64_t count = append_values(feature, column.vocabulary.get(), data);
  if (column.variable ? count % column.width != 0 : count != column.width)
    throw Mismatch{Mismatch::kWrongCount, index, column.kind, count, timestep};
  if (column.variable) push_count(data.offsets, count / column.width);
}

void add(const std::vector<Column>& columns, Span record, Batch& batch,
         std::optional<std::string>& unknown_name) {
  std::vector<std::optional<Span>> entries(columns.size());
  std::vector<bool> is_misplaced(columns.size());  // a feature in place of a list, or the reverse
  for_each_map(record, [&](bool is_list, Span map) {
    for_each_message(map, 1, [&](Span entry) {
      const std::string_view name = key_of(entry).view();
      for (size_t i = 0; i < columns.size(); ++i) {
        if (columns[i].name != name) continue;
        if (columns[i].is_list != is_list) {
          is_misplaced[i] = true;
          break;
        }
        entries[i] = entry;
        return;
      }
      if (!unknown_name) unknown_name = name;
    });
  });
  const auto is_found = [](const std::optional<Span>& entry) { return entry.has_value(); };
  if (std::none_of(entries.begin(), entries.end(), is_found) && is_other_message(record)) throw Malformed();
  for (int i = 0; i < int(columns.size()); ++i) {
    const Column& column = columns[i];
    ColumnData& data = batch.columns[i];
    if (!entries[i] && is_misplaced[i]) throw Mismatch{Mismatch::kMissing, i};
    const Span entry = entries[i].value_or(Span{});
    if (!column.is_list) {
      store(column, i, Feature::of_entry(entry), -1, data);
      continue;
    }
    if (!entries[i] && !column.optional) throw Mismatch{Mismatch::kMissing, i};
    int64_t timesteps = 0;
    for_each_timestep(entry, [&](Span timestep) {
      store(column, i, Feature::of_timestep(timestep), timesteps++, data);
    });
    push_count(data.timesteps, timesteps);
  }
  ++batch.rows;
}

Batch empty_batch(const std::vector<Column>& columns) {
  Batch batch;
  for (const Column& column : columns) {
    ColumnData& data = batch.columns.emplace_back();
    if (column.holds() == kBytes) data.ends.push(0);
    if (column.variable) data.offsets.push(0);
    if (column.is_list) data.timesteps.push(0);
  }
  return batch;
}

// Makes the job what it should be once it has run.
void run(const Plan& plan, Job& job) {
  std::optional<std::string> unknown_name;
  size_t at = 0;
  try {
    for (; job.finished + 1 < plan.bounds.size(); ++job.finished) {
      Batch& batch = job.batches.emplace_back(empty_batch(plan.schema->columns));
      for (; at < plan.bounds[job.finished + 1]; ++at) {
        const Plan::Record& record = plan.records[at];
        if (record.damage == Damage::kNone) {
          add(plan.schema->columns, record.payload, batch, unknown_name);
        } else if (plan.skip_damaged) {
          job.skipped.emplace_back(at, record.damage);
        } else {
          job.failure = Failure{Failure::kDamage, at, record.damage};
          return;
        }
      }
      job.unknown_name = unknown_name;
    }
  } catch (const Mismatch& mismatch) {
    const std::string payload(plan.records[at].payload.view());
    job.failure = Failure{Failure::kMismatch, at, Damage::kNone, mismatch, {}, payload};
  } catch (const Malformed&) {
    job.failure = Failure{Failure::kMalformed, at};
  }
}

}  // namespace plain

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "Failed: %s\n", what);
  std::abort();
}

// Files 0 and 1, which are both one temporary file that holds `contents` until the next call.
std::shared_ptr<FileTable> files_with(const std::vector<uint8_t>& contents) {
  static std::FILE* const temporary = std::tmpfile();
  require(temporary, "creating a temporary file");
  static const FileTable::File file{"/dev/fd/" + std::to_string(fileno(temporary)),
                                    FileTable::kAnySize, 0};
  const ssize_t written = pwrite(fileno(temporary), contents.data(), contents.size(), 0);
  require(written == ssize_t(contents.size()), "writing the temporary file");
  return std::make_shared<FileTable>(std::make_shared<FileTable::Files>(2, file));
}

// Runs the real job. `slack` is the byte that follows the frames in memory.
void run(const Plan& plan, uint8_t slack, Job& job) {
  const size_t count = plan.records.size();
  std::vector<std::vector<uint8_t>> frames;  // apart, so that the sanitizer sees each one's end
  std::vector<Span> buffers;
  std::vector<uint8_t> file;
  std::vector<int64_t> table(kTableRows * count);
  for (size_t i = 0; i < count; ++i) {
    const auto& [payload, source, damage] = plan.records[i];
    int64_t size = payload.size() + kFrameOverhead;
    std::vector<uint8_t>& frame = frames.emplace_back(size + (source == Plan::kMemory ? kSlack : 0), slack);
    write_frame(payload, frame.data());
    buffers.push_back({frame.data(), frame.data() + frame.size()});
    if (damage == Damage::kPayload) frame[size - 1] ^= 1;
    if (damage == Damage::kMissing) size = 0;
    const bool is_on_disk = source == Plan::kFile || source == Plan::kOtherFile;
    table[kBuffer * count + i] = is_on_disk ? kOnDisk : i, table[kSize * count + i] = size;
    table[kFile * count + i] = source == Plan::kOtherFile, table[kOffset * count + i] = file.size();
    if (is_on_disk) file.insert(file.end(), frame.begin(), frame.begin() + size);
  }
  job.schema = plan.schema;
  job.skip_damaged = plan.skip_damaged;
  job.sources = {{files_with(file), &buffers, table.data(), ptrdiff_t(count), plan.bounds}};
  job.batches.resize(plan.bounds.size() - 1);
  Pool pool(0);
  pool.submit(job);
  pool.wait(job);
}

// Gives every column that can have one a form, and lays the batches out in slabs, one too small.
void finish_with_forms(const Plan& plan) {
  std::vector<Column> columns = plan.schema->columns;
  for (Column& column : columns) {
    if (column.variable && column.is_list) continue;
    Form& form = column.form.emplace(Form{{0, uint8_t(column.value_size())}, {column.width}});
    if (column.holds() == kInt64 && column.name.size() % 2) form.type.size = 2, form.least = 0, form.most = 65535;
    if (column.variable) form.pad = std::string("12345678", form.type.size);
  }
  const Schema schema(columns, false);
  std::vector<uint8_t> memory;
  for (const size_t room : {size_t{40}, size_t{1} << 18}) {
    Job job;
    run(plan, 0, job);
    if (!job.finished) return;
    Batch& batch = job.batches[0];
    batch.slab = Slab((memory = std::vector<uint8_t>(room)).data(), room);
    finish(schema, true, batch);
    for (size_t i = 0; i < columns.size(); ++i) {
      const ColumnData& data = batch.columns[i];
      if (!data.is_finished) continue;
      const size_t items = data.offsets.data() ? load<int64_t>(data.offsets.data() + 8 * batch.rows)
                                               : batch.rows * data.padded_to.value_or(1);
      require(data.values.size() == items * columns[i].form->item_size(), "a tensor fits its memory");
    }
  }
}

auto fields_of(const Failure& failure) {
  const Mismatch& mismatch = failure.mismatch;
  return std::tie(failure.cause, failure.record, failure.damage, failure.payload, mismatch.problem,
                  mismatch.column, mismatch.kind, mismatch.count, mismatch.timestep);
}

bool same_bytes(const Buffer& a, const Buffer& b) {
  return a.size() == b.size() && (a.size() == 0 || !std::memcmp(a.data(), b.data(), a.size()));
}

void require_same(const Job& job, const Job& expected) {
  require(job.failure.has_value() == expected.failure.has_value(), "both or neither fail");
  if (job.failure) require(fields_of(*job.failure) == fields_of(*expected.failure), "same failure");
  require(job.finished == expected.finished, "same number of finished batches");
  require(job.skipped == expected.skipped, "same skipped records");
  require(job.unknown_name == expected.unknown_name, "same unknown name");
  for (size_t b = 0; b < job.finished; ++b) {
    require(job.batches[b].rows == expected.batches[b].rows, "same number of rows");
    for (size_t i = 0; i < job.schema->columns.size(); ++i) {
      const ColumnData &got = job.batches[b].columns[i], &wanted = expected.batches[b].columns[i];
      require(same_bytes(got.values, wanted.values), "same values");
      require(same_bytes(got.ends, wanted.ends), "same ends");
      require(same_bytes(got.offsets, wanted.offsets), "same offsets");
      require(same_bytes(got.timesteps, wanted.timesteps), "same timesteps");
    }
  }
}

// Neither the code path nor the bytes after a record may change the result.
void check(const Plan& plan) {
  Job expected, vectorised, portable;
  plain::run(plan, expected);
  cpu::portable_only = false;
  run(plan, 0x00, vectorised);
  require_same(vectorised, expected);
  finish_with_forms(plan);
  cpu::portable_only = true;
  run(plan, 0xff, portable);
  require_same(portable, expected);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto lenient = make_schema(false), strict = make_schema(true);
  static const std::string row = table_row();
  const Span record{data, data + size};
  check(short_plan(strict, record, record));  // the row lacks features that `strict` needs
  check(short_plan(lenient, record, record));
  check(short_plan(lenient, span_of(row), record));
  // The long job is slow, so only some inputs get it. seeds.py pads records to these sizes.
  if (size % 4 == 0) check(long_plan(lenient, span_of(row), record, size % 8 == 0));
  try {
    Survey().add(record);
    Entries entries(record);
  } catch (const Malformed&) {
  }
  return 0;
}
