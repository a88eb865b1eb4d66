// libFuzzer target: one input is a record, parsed with and without a schema on both code paths.
#include <cstdlib>

#include "cpu.h"
#include "job.h"
#include "survey.h"

using namespace tf2torch;

namespace {

// seeds.py writes records with these names.
std::shared_ptr<const Schema> make_schema(bool strict) {
  const auto fallback = [&](std::string feature) {
    return strict ? std::nullopt : std::optional(feature + std::string(kSlack, '\0'));
  };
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
      },
      false);
}

// A record of single numbers alone, from which the parser learns to expect their order.
std::string table_row() {
  const auto nest = [](char tag, const std::string& body) { return tag + (char(body.size()) + body); };
  const auto entry = [&](const std::string& name, char kind, const std::string& value) {
    return nest(0x0a, nest(0x0a, name) + nest(0x12, nest(kind, nest(0x0a, value))));
  };
  return nest(0x0a, entry("i", 0x1a, "7") + entry("f", 0x12, "....") +
                        entry("one number with a name past one vector", 0x1a, "7"));
}

std::vector<uint8_t> frame_of(Span record, uint8_t slack) {
  std::vector<uint8_t> frame(record.size() + kFrameOverhead + kSlack, slack);
  write_frame(record, frame.data());
  return frame;
}

// Everything that a job produced from `first` and then twice `record`, or "failed".
std::string parse(const std::shared_ptr<const Schema>& schema, Span first, Span record,
                  uint8_t slack) {
  const std::vector<uint8_t> frames[] = {frame_of(first, slack), frame_of(record, slack)};
  const auto place = [&](int frame, bool has_slack) {
    return Place{frames[frame].data(), has_slack, 0, 0, int64_t(frames[frame].size() - kSlack)};
  };
  Job job;
  job.schema = schema;
  job.places = {place(0, true), place(1, true), place(1, false)};
  job.bounds = {0, 3};
  job.run();
  if (job.failure) return "failed";
  std::string result;
  for (const ColumnData& data : job.batches[0].columns)
    for (const Buffer* buffer : {&data.values, &data.ends, &data.offsets, &data.timesteps})
      if (buffer->size()) result.append(reinterpret_cast<char*>(buffer->data()), buffer->size());
  return result;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::shared_ptr<const Schema> schemas[] = {make_schema(false), make_schema(true)};
  const Span record{data, data + size};
  static const std::string row = table_row();
  const auto* row_start = reinterpret_cast<const uint8_t*>(row.data());
  for (const auto& schema : schemas) {
    for (const Span first : {record, Span{row_start, row_start + row.size()}}) {
      // Neither the code path nor the bytes after the record may change the result.
      cpu::portable_only = false;
      const std::string result = parse(schema, first, record, 0x00);
      cpu::portable_only = true;
      if (parse(schema, first, record, 0xff) != result) std::abort();
    }
  }
  try {
    Survey().add(record);
    Entries entries(record);
  } catch (const Malformed&) {
  }
  return 0;
}
