#include "batch/job.h"

#include <algorithm>

namespace tf2torch {
namespace {

// Small enough that the bytes are still in the core's cache when they are checked and parsed.
constexpr int64_t kReadSize = 192 << 10;
// How much of a record in memory is prefetched, two records early. The CPU foresees the rest.
constexpr int64_t kHead = 1024;

// One frame: `size` bytes at `memory`, or, if that is null, at `offset` in `file`.
struct Place {
  const uint8_t* memory;
  FileTable* files;
  int64_t offset;
  uint32_t size;
  int32_t file : 31;
  uint32_t has_slack : 1;
};

// Throws a Failure if the table points outside its buffers or files.
Place place_of(const Source& source, size_t record) {
  const auto field = [&](TableRow row) -> uint64_t {
    return source.table[row * source.row_stride + record];
  };
  const uint64_t size = field(kSize), buffer = field(kBuffer);
  if (size <= kMaxPayload + kFrameOverhead && buffer < source.buffers->size()) {
    const Span whole = (*source.buffers)[buffer];
    if (const uint64_t start = field(kStart); start <= whole.size() && size <= whole.size() - start)
      return {whole.begin + start, nullptr, 0, uint32_t(size), 0, whole.size() - start - size >= kSlack};
  } else if (size <= kMaxPayload + kFrameOverhead && int64_t(buffer) == kOnDisk) {
    if (const uint64_t file = field(kFile); !size || file < source.files->files()->size())
      return {nullptr, source.files.get(), int64_t(field(kOffset)), uint32_t(size), int32_t(file), 0};
  }
  throw Failure{Failure::kBadTable, 0};
}

void list_places(const Job& job, size_t batch, std::vector<Place>& places) {
  places.clear();
  for (const Source& source : job.sources)
    for (size_t record = source.bounds[batch]; record < source.bounds[batch + 1]; ++record)
      places.push_back(place_of(source, record));
  if (job.salts.empty() || job.salts[batch].empty()) return;
  const Permutation order(places.size(), job.salts[batch]);
  const std::vector<Place> listed = places;
  for (size_t i = 0; i < places.size(); ++i) places[i] = listed[order.at(i)];
}

// Gives each record's frame in turn, followed by kSlack, reading neighbours together.
class FrameReader {
 public:
  std::vector<Place> places;

  void rewind() { loaded_until_ = 0; }

  Span read(size_t record) {
    const Place& place = places[record];
    if (record + 2 < places.size()) prefetch(places[record + 2]);
    if (place.size == 0) return {};
    if (place.memory && place.has_slack) return {place.memory, place.memory + place.size};
    if (record >= loaded_until_) load(record);
    next_ += place.size;
    return {next_ - place.size, next_};
  }

  // A file that was rewritten in place can hold valid records that are not the dataset's.
  void check_files() {
    std::sort(files_.begin(), files_.end());
    files_.erase(std::unique(files_.begin(), files_.end()), files_.end());
    for (const auto& [table, file] : files_) table->check_unchanged(file);
    files_.clear();
  }

 private:
  using File = std::pair<FileTable*, int64_t>;

  static void prefetch(const Place& place) {
    if (!place.memory) return;
    for (int64_t at = 0; at < std::min<int64_t>(place.size, kHead); at += 64)
      __builtin_prefetch(place.memory + at);
  }

  // Scattered records are read a group at a time too: a system call between every two records
  // would evict the parser from the CPU's caches.
  void load(size_t record) {
    int64_t size = places[record].size;
    for (loaded_until_ = record + 1; !places[record].memory && loaded_until_ < places.size();) {
      const Place& place = places[loaded_until_];
      if (place.memory || size + place.size > kReadSize) break;
      size += place.size;
      ++loaded_until_;
    }
    uint8_t* out = scratch_.reserve(size + kSlack);
    next_ = out;
    std::memset(out + size, 0, kSlack);
    if (places[record].memory) std::memcpy(out, places[record].memory, size);
    while (record < loaded_until_ && !places[record].memory) {
      const Place& first = places[record];
      int64_t run = 0;
      while (record < loaded_until_ && places[record].files == first.files &&
             places[record].file == first.file && places[record].offset == first.offset + run)
        run += places[record++].size;
      if (run == 0) continue;
      first.files->read(first.file, first.offset, out, run);
      note_for_check({first.files, first.file});
      out += run;
    }
  }

  // Adds a file to those that check_files looks at. `recent_` keeps most repeats out of the list.
  void note_for_check(File file) {
    if (std::exchange(recent_[file.second % std::size(recent_)], file) != file) files_.push_back(file);
  }

  Buffer scratch_;
  const uint8_t* next_ = nullptr;
  size_t loaded_until_ = 0;
  std::vector<File> files_;
  File recent_[128] = {};
};

void parse_batches(Job& job, FrameReader& reader, size_t& record) {
  Parser parser(*job.schema);
  for (Batch& batch : job.batches) {
    list_places(job, job.finished, reader.places);
    reader.rewind();
    const size_t rows = reader.places.size();
    size_t bytes = 0;
    for (const Place& place : reader.places) bytes += place.size;
    prepare(*job.schema, rows, bytes, batch);
    parser.begin(batch.columns, rows, bytes);
    for (size_t row = 0; row < rows; ++row, ++record) {
      const Span frame = reader.read(row);
      if (const Damage damage = check_frame(frame); damage != Damage::kNone) {
        if (!job.skip_damaged) throw Failure{Failure::kDamage, record, damage};
        job.skipped.emplace_back(record, damage);
        continue;
      }
      try {
        parser.add(payload_of(frame));
      } catch (const Mismatch& mismatch) {
        throw Failure{Failure::kMismatch, record, Damage::kNone, mismatch, {},
                      std::string(payload_of(frame).view())};
      } catch (const Malformed&) {
        throw Failure{Failure::kMalformed, record};
      }
    }
    parser.finish();
    batch.rows = parser.rows();
    finish(*job.schema, job.is_last_stage, batch);
    job.unknown_name = parser.unknown_name();
    ++job.finished;
  }
}

}  // namespace

size_t Job::begin() noexcept {
  size_t record = 0;
  try {
    FrameReader reader;
    try {
      parse_batches(*this, reader, record);
    } catch (Failure& caught) {
      failure = std::move(caught);
    }
    reader.check_files();
  } catch (const FileError& error) {
    finished = 0;
    failure = Failure{Failure::kFile, record, Damage::kNone, {}, error};
  } catch (const std::bad_alloc&) {
    finished = 0;
    failure = Failure{Failure::kMemory, record};
  }
  return 0;
}

}  // namespace tf2torch
