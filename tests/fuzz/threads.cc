// For ThreadSanitizer: pools, a file table and the buffer lists, shared as widely as they ever are.
#include <sys/stat.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "batch/job.h"
#include "batch/pack_rows.h"
#include "inflate/stream_lot.h"

using namespace tf2torch;

namespace {

constexpr int kRecords = 100, kFiles = 4;
constexpr int64_t kFrame = 14 + kFrameOverhead;

void require(bool holds) {
  if (!holds) std::abort();
}

FileTable::File write_file(char* path, bool compressed) {
  std::vector<uint8_t> bytes(kRecords * kFrame), stored(2 * bytes.size());
  for (uint8_t i = 0; i < kRecords; ++i) {
    const uint8_t record[] = {10, 12, 10, 10, 10, 1, 'i', 18, 5, 26, 3, 10, 1, i};
    write_frame({record, record + sizeof record}, &bytes[i * kFrame]);
  }
  if (uLongf size = stored.size(); compressed && !compress(stored.data(), &size, bytes.data(), bytes.size()))
    bytes.assign(stored.begin(), stored.begin() + size);
  const int descriptor = mkstemp(path);
  struct stat status;
  require(write(descriptor, bytes.data(), bytes.size()) == ssize_t(bytes.size()));
  require(fstat(descriptor, &status) == 0 && close(descriptor) == 0);
  return {path, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

// Every other record in half of each file, from its `first` on.
struct Wanted {
  static constexpr size_t kCount = kFiles * kRecords / 4;

  explicit Wanted(int first) {
    for (int file = 0; file <= kFiles; ++file) edges[file] = file * kRecords;
    for (size_t i = 0; i < kCount; ++i) ids[i] = i % kFiles * kRecords + first + i / kFiles * 2;
    for (int64_t id = 0; id < kFiles * kRecords; ++id) {
      const int64_t place[] = {id % kRecords * kFrame, kFrame};
      std::memcpy(places + Catalog::kPlaceBytes * id, place, Catalog::kPlaceBytes);
    }
  }
  template <typename AnyLot>
  void give_to(AnyLot& lot, size_t room) {
    lot.catalog = {edges, kFiles, places};
    lot.ids = ids, lot.count = kCount, lot.table = table, lot.memory = memory, lot.room = room;
  }

  int64_t edges[kFiles + 1], ids[kCount], table[kTableRows * kCount];
  uint8_t places[Catalog::kPlaceBytes * kFiles * kRecords], memory[1 << 18];
  const std::vector<Span> buffers = {{memory, memory + sizeof memory}};
};

void inflate_lots(Pool& pool, std::shared_ptr<FileTable> files, int round) {
  const auto streams = std::make_shared<Streams>(Streams{files, {kFiles, ""}, kFrame, "/tmp", {}, {}});
  for (const int first : {0, kRecords / 2}) {
    const auto wanted = std::make_unique<Wanted>(first);
    StreamLot lot;
    lot.streams = streams;
    wanted->give_to(lot, 140'000);  // so that some is spilled
    pool.submit(lot, Pool::kAhead);
    if (round % 7 == 0) return pool.cancel(lot);
    pool.wait(lot, round % 2);
    require(!lot.has_failed && wanted->table[kNumber * Wanted::kCount + 5] == first + 2);
  }
}

void fill_packs(Pool& pool) {
  std::vector<int64_t> values(PackRows::kPartValues, 7), out(3 * values.size());
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  PackRows rows;
  rows.length = values.size(), rows.segments.assign(3, {0, 1, 9}), rows.edges = {0, 1, 2, 3};
  rows.targets = {{{{bytes, bytes + 8 * values.size()}}, 8, reinterpret_cast<uint8_t*>(out.data())}};
  pool.submit(rows);
  pool.wait(rows);
  require(std::accumulate(out.begin(), out.end(), 0) == 3 * 9 * 7);
}

void use_pool(std::shared_ptr<const Schema> schema, std::shared_ptr<FileTable> files,
              std::shared_ptr<FileTable> compressed, int round) {
  Pool pool(round % 5);
  const auto wanted = std::make_unique<Wanted>(0);
  Lot lot;
  lot.files = files, lot.reads_singles = true;
  wanted->give_to(lot, Wanted::kCount * kFrame * 3 / 4);  // the rest stays on disk
  pool.submit(lot, Pool::kAhead);
  pool.wait(lot, round % 2);
  require(!lot.has_failed);
  std::deque<Job> jobs(12);
  for (Job& job : jobs) {
    job.schema = schema;
    job.sources = {{files, &wanted->buffers, wanted->table, Wanted::kCount, {0, Wanted::kCount}}};
    job.batches.resize(1);
    pool.submit(job);
  }
  const auto collect = [&](size_t first) {
    for (size_t i = first; i < jobs.size(); i += 2) {
      if ((i + round) % 3 == 0) {
        pool.cancel(jobs[i]);
        continue;
      }
      pool.wait(jobs[i]);
      const Batch batch = std::move(jobs[i].batches[0]);
      require(!jobs[i].failure && load<int64_t>(batch.columns[0].values.data() + 8 * 87) == 42);
    }
  };
  std::thread other(collect, 1);
  inflate_lots(pool, compressed, round);
  if (round % 4 == 0) pool.close(), Buffer::trim();
  fill_packs(pool);
  collect(0);
  other.join();
}

}  // namespace

int main() {
  char path[] = "/tmp/tf2torch-threads-XXXXXX", other_path[] = "/tmp/tf2torch-threads-XXXXXX";
  const auto listed = std::make_shared<FileTable::Files>(kFiles, write_file(path, false));
  const auto deflated = std::make_shared<FileTable::Files>(kFiles, write_file(other_path, true));
  const rlimit few = {8 * kFiles, 8 * kFiles};  // so that only half of all stay open
  setrlimit(RLIMIT_NOFILE, &few);
  const auto schema = std::make_shared<Schema>(
      std::vector<Column>{{"i", kInt64, 1, false, false, false, {}}}, false);
  for (int round = 0; round < 200; ++round) {
    const auto files = std::make_shared<FileTable>(listed);
    const auto compressed = std::make_shared<FileTable>(deflated);
    std::thread other(use_pool, schema, files, compressed, round + 1);
    use_pool(schema, files, compressed, round);
    other.join();
  }
  unlink(path), unlink(other_path);
  std::puts("400 pools ran clean");
}
