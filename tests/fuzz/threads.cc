// For ThreadSanitizer: pools, a file table and the buffer lists, shared as widely as they ever are.
#include <sys/stat.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "pool.h"

using namespace tf2torch;

namespace {

constexpr int kRecords = 100, kFiles = 4;
constexpr int64_t kFrame = 14 + kFrameOverhead;

void require(bool holds) {
  if (!holds) std::abort();
}

FileTable::File write_file(char* path) {
  const int descriptor = mkstemp(path);
  for (uint8_t i = 0; i < kRecords; ++i) {
    const uint8_t record[] = {10, 12, 10, 10, 10, 1, 'i', 18, 5, 26, 3, 10, 1, i};
    uint8_t frame[kFrame];
    write_frame({record, record + sizeof record}, frame);
    require(write(descriptor, frame, kFrame) == kFrame);
  }
  struct stat status;
  require(fstat(descriptor, &status) == 0 && close(descriptor) == 0);
  return {path, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void use_pool(std::shared_ptr<const Schema> schema, std::shared_ptr<FileTable> files, int round) {
  Pool pool(round % 5);
  std::deque<Pool::Ticket> tickets(12);
  for (Pool::Ticket& ticket : tickets) {
    ticket.job.schema = schema;
    ticket.job.files = files;
    for (int i = 0; i < 3 * kRecords; ++i)
      ticket.job.places.push_back({nullptr, false, i / 7 % kFiles, i % kRecords * kFrame, kFrame});
    ticket.job.bounds = {0, 3 * kRecords};
    pool.submit(ticket);
  }
  uint8_t frames[2 * kFrame];
  files->read({{round % kFiles, 3 * kFrame, kFrame}, {0, 0, kFrame}}, frames);
  require(frames[kFrame - 5] == 3 && frames[2 * kFrame - 5] == 0);
  const auto collect = [&](size_t first) {
    for (size_t i = first; i < tickets.size(); i += 2) {
      if ((i + round) % 3 == 0) {
        pool.cancel(tickets[i]);
        continue;
      }
      pool.wait(tickets[i]);
      const Batch batch = std::move(tickets[i].job.batches[0]);
      require(!tickets[i].job.failure && load<int64_t>(batch.columns[0].values.data() + 8 * 142) == 42);
    }
  };
  std::thread other(collect, 1);
  if (round % 4 == 0) pool.close(), Buffer::trim();
  collect(0);
  other.join();
}

}  // namespace

int main() {
  char path[] = "/tmp/tf2torch-threads-XXXXXX";
  const auto listed = std::make_shared<FileTable::Files>(kFiles, write_file(path));
  const rlimit few = {8 * kFiles / 2, 8 * kFiles / 2};  // so that only half of them stay open
  setrlimit(RLIMIT_NOFILE, &few);
  const auto schema = std::make_shared<Schema>(
      std::vector<Column>{{"i", kInt64, 1, false, false, false, {}}}, false);
  for (int round = 0; round < 200; ++round) {
    const auto files = std::make_shared<FileTable>(listed);
    std::thread other(use_pool, schema, files, round + 1);
    use_pool(schema, files, round);
    other.join();
  }
  unlink(path);
  std::puts("400 pools ran clean");
}
