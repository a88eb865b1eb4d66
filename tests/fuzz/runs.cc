// libFuzzer target: one input is a list of runs, which are read from files with known bytes; and a
// page of an index, with its marks.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "read/pages.h"

using namespace tf2torch;

namespace {

constexpr int64_t kFileSize = 60'000;

uint8_t byte_at(int64_t offset) { return static_cast<uint8_t>(offset * 7 + offset / 251); }

int write_file() {
  const int descriptor = fileno(std::tmpfile());
  std::vector<uint8_t> bytes;
  for (int64_t at = 0; at < kFileSize; ++at) bytes.push_back(byte_at(at));
  if (write(descriptor, bytes.data(), kFileSize) != kFileSize || fsync(descriptor)) std::abort();
  return descriptor;
}

void read_page(const uint8_t* data, size_t size) {
  static const int descriptor = fileno(std::tmpfile());
  static const auto listed = std::make_shared<FileTable::Files>(
      FileTable::Files{{"/dev/fd/" + std::to_string(descriptor), FileTable::kAnySize, 0}});
  if (size < 24 || pwrite(descriptor, data, size, 0) != ssize_t(size)) return;
  const Pages::Body body{data[0] / 250, data[1], data[2] / 250};
  const int64_t marks[] = {load<int64_t>(data + 8), load<int64_t>(data + 16)}, records = 1 + data[3] * 2;
  const Pages pages{std::make_shared<FileTable>(listed), &body, marks, 2};
  try {
    const Run run = PageReader(pages).place_of(0, data[4] * 2 % records, records);
    if (run.offset < marks[0] || run.size <= 0 || run.offset + run.size > marks[1]) std::abort();
  } catch (const FileError&) {
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int descriptor = write_file();
  static const std::string path = "/dev/fd/" + std::to_string(descriptor);
  // A sound file, one that has changed since it was listed, and one that is gone.
  static const auto listed = std::make_shared<FileTable::Files>(
      FileTable::Files{{path, FileTable::kAnySize, 0}, {path, 1, 0}, {path + "/gone", 1, 0}});
  read_page(data, size);
  if (size % 5 == 1) posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);

  std::vector<Run> runs;
  std::vector<uint8_t> expected;
  bool is_readable = true;
  for (; size >= 5; data += 5, size -= 5) {
    const Run run = {std::max(0, data[0] - 253), load<uint16_t>(data + 1),
                     load<uint16_t>(data + 3) % 9000};
    runs.push_back(run);
    is_readable &= run.file == 0 && (run.size == 0 || run.offset + run.size <= kFileSize);
    for (int64_t at = 0; at < run.size; ++at) expected.push_back(byte_at(run.offset + at));
  }
  std::vector<uint8_t> out(expected.size());
  try {
    FileTable(listed).read(runs, out.data());
    if (!is_readable || out != expected) std::abort();
  } catch (const FileError&) {
    if (is_readable) std::abort();
  }
  return 0;
}
