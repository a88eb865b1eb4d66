// libFuzzer target: one input is a deflate stream, a compressed file, and records to compress.
// Whatever zlib inflates, we must inflate alike, and nothing else may be read or written.
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>

#include "base/cpu.h"
#include "inflate/stream_lot.h"
#include "read/framing.h"

using namespace tf2torch;

namespace {

using Bytes = std::vector<uint8_t>;
constexpr size_t kMostOutput = 1 << 18;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "Failed: %s\n", what);
  std::abort();
}

// In steps of `step` bytes, with no more than the promised margins.
void compare_with_zlib(Bytes input, size_t step) {
  Bytes expected(kMostOutput), output(kMostOutput + Inflater::kOutputMargin);
  z_stream theirs = {};
  inflateInit2(&theirs, -15);
  theirs.next_in = input.data(), theirs.avail_in = input.size();
  theirs.next_out = expected.data(), theirs.avail_out = kMostOutput - 1;
  const bool is_sound = inflate(&theirs, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&theirs);

  const size_t size = input.size() + 1;
  input.resize(size + Inflater::kInputMargin);
  Inflater ours;
  Inflater::Buffers buffers{input.data(), 0, size, output.data(), output.data(), nullptr};
  Inflater::Status status = Inflater::kAtLimit;
  while (status < Inflater::kStreamEnded && buffers.bit / 8 < size && buffers.out < &output[kMostOutput]) {
    buffers.out_limit = buffers.out + std::min<size_t>(step, &output[kMostOutput] - buffers.out);
    status = ours.run(buffers);
  }
  if (!is_sound) return;
  require(status == Inflater::kStreamEnded && (buffers.bit + 7) / 8 == theirs.total_in, "same end");
  require(size_t(buffers.out - output.data()) == theirs.total_out, "same size");
  require(!std::memcmp(output.data(), expected.data(), theirs.total_out), "same bytes");
}

std::shared_ptr<FileTable> file_with(const Bytes& contents) {
  static const int descriptor = fileno(std::tmpfile());
  struct stat status;
  require(pwrite(descriptor, contents.data(), contents.size(), 0) == ssize_t(contents.size()) &&
              !ftruncate(descriptor, contents.size()) && !fstat(descriptor, &status), "writing");
  const int64_t modified = status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
  const FileTable::File file{"/dev/fd/" + std::to_string(descriptor), status.st_size, modified};
  return std::make_shared<FileTable>(std::make_shared<FileTable::Files>(1, file));
}

void scan(const Bytes& contents) {
  try {
    StreamScan(file_with(contents), 0).advance(kMostOutput);
  } catch (const Irregular&) {
  }
}

// Each pair of bytes gives a record's size. Lots of them are read forwards, backwards and twice.
void read_records(Span input) {
  std::vector<Bytes> frames;
  Bytes joined;
  for (size_t at = 0; at + 2 <= std::min<size_t>(input.size(), 40); at += 2) {
    Bytes payload(load<uint16_t>(input.begin + at) >> (at % 3 * 5));
    for (size_t i = 0; i < payload.size(); ++i) payload[i] = input.begin[i * (at + 1) % input.size()];
    Bytes& frame = frames.emplace_back(payload.size() + kFrameOverhead);
    write_frame({payload.data(), payload.data() + payload.size()}, frame.data());
    joined.insert(joined.end(), frame.begin(), frame.end());
  }
  if (frames.empty()) return;
  uLongf size = compressBound(joined.size());
  Bytes stored(size);
  compress2(stored.data(), &size, joined.data(), joined.size(), input.size() % 4);
  stored.resize(size);
  const auto streams = std::make_shared<Streams>(Streams{file_with(stored), {""}, 9000, "/tmp", {}, {}});
  const int64_t edges[] = {0, int64_t(frames.size())};
  Pool pool(0);
  for (size_t at = 0; at < 12; at += 3) {
    int64_t ids[3], table[kTableRows][3];
    for (size_t i = 0; i < 3; ++i) ids[i] = input.end[-1 - int((at + i) % input.size())] % frames.size();
    Bytes memory(100'000);
    StreamLot lot;
    lot.streams = streams, lot.catalog = {edges, 1, nullptr};
    lot.ids = ids, lot.count = 3, lot.table = *table, lot.memory = memory.data(), lot.room = memory.size();
    pool.submit(lot);
    pool.wait(lot);
    require(!lot.has_failed, "a sound file is read");
    for (size_t i = 0; i < 3; ++i) {
      Bytes got(table[kSize][i]);
      if (table[kBuffer][i]) require(pread(lot.spill, got.data(), got.size(), table[kStart][i]) > 0, "spill");
      else std::memcpy(got.data(), &memory.at(table[kStart][i]), got.size());
      require(got == frames[ids[i]], "the record that was asked for");
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  cpu::portable_only = size % 3 == 0;
  compare_with_zlib({data, data + size}, 1 + size % 700);
  if (size > 10) compare_with_zlib({data + 10, data + size}, kMostOutput);  // after a gzip header
  scan({data, data + size});
  if (size % 16 == 0) read_records({data, data + size});
  return 0;
}
