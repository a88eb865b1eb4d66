#include "job.h"

#include <algorithm>

namespace tf2torch {
namespace {

// Small enough that the bytes are still in the core's cache when they are checked and parsed.
constexpr int64_t kReadSize = 192 << 10;
// How much of a record in memory is prefetched, two records early. The CPU foresees the rest.
constexpr int64_t kHead = 1024;

// Gives each record's frame in turn, followed by kSlack, reading neighbours together.
class FrameReader {
 public:
  explicit FrameReader(const Job& job) : job_(job) {}

  Span read(size_t record) {
    const Place& place = job_.places[record];
    if (record + 2 < job_.places.size()) prefetch(job_.places[record + 2]);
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
    for (const int64_t file : files_) job_.files->check_unchanged(file);
    files_.clear();
  }

 private:
  static void prefetch(const Place& place) {
    if (!place.memory) return;
    for (int64_t at = 0; at < std::min(place.size, kHead); at += 64)
      __builtin_prefetch(place.memory + at);
  }

  // Scattered records are read a group at a time too: a system call between every two records
  // would evict the parser from the CPU's caches.
  void load(size_t record) {
    const std::vector<Place>& places = job_.places;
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
      while (record < loaded_until_ && places[record].file == first.file &&
             places[record].offset == first.offset + run)
        run += places[record++].size;
      if (run == 0) continue;
      job_.files->read(first.file, first.offset, out, run);
      note_for_check(first.file);
      out += run;
    }
  }

  // Adds a file to those that check_files looks at. `recent_` keeps most repeats out of the list.
  void note_for_check(int64_t file) {
    const int64_t mark = file + 1;  // 0 is an unused slot, and must not pass for file 0
    if (std::exchange(recent_[file % std::size(recent_)], mark) != mark) files_.push_back(file);
  }

  const Job& job_;
  Buffer scratch_;
  const uint8_t* next_ = nullptr;
  size_t loaded_until_ = 0;
  std::vector<int64_t> files_;
  int64_t recent_[256] = {};
};

void parse_batches(Job& job, FrameReader& reader, size_t& record) {
  Parser parser(*job.schema);
  job.batches.resize(job.bounds.size() - 1);
  for (Batch& batch : job.batches) {
    const size_t end = job.bounds[job.finished + 1];
    size_t bytes = 0;
    for (size_t i = record; i < end; ++i) bytes += job.places[i].size;
    parser.begin(batch.columns, end - record, bytes);
    for (; record < end; ++record) {
      const Span frame = reader.read(record);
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
    job.unknown_name = parser.unknown_name();
    ++job.finished;
  }
}

}  // namespace

void Job::run() noexcept {
  size_t record = 0;
  try {
    FrameReader reader(*this);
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
}

}  // namespace tf2torch
