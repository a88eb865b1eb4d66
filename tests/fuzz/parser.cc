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

// Everything that the job produced, or "failed".
std::string parse(const std::shared_ptr<const Schema>& schema, Span record, uint8_t slack) {
  const int64_t size = record.size() + kFrameOverhead;
  std::vector<uint8_t> frame(size + kSlack, slack);
  write_frame(record, frame.data());
  Job job;
  job.schema = schema;
  job.places = {{frame.data(), true, 0, 0, size}, {frame.data(), false, 0, 0, size}};
  job.bounds = {0, 2};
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
  for (const auto& schema : schemas) {
    // Neither the code path nor the bytes after the record may change the result.
    cpu::portable_only = false;
    const std::string result = parse(schema, record, 0x00);
    cpu::portable_only = true;
    if (parse(schema, record, 0xff) != result) std::abort();
  }
  try {
    Survey().add(record);
    Entries entries(record);
  } catch (const Malformed&) {
  }
  return 0;
}
