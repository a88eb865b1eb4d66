#include "read/file_table.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace tf2torch {
namespace {

struct Closer {
  int descriptor = -1;
  ~Closer() {
    if (descriptor >= 0) close(descriptor);
  }
};

std::atomic<int> open_in_process{0};

// Whether the page cache had all of the run. False where the system cannot tell.
bool read_if_cached([[maybe_unused]] int descriptor, [[maybe_unused]] const Run& run,
                    [[maybe_unused]] uint8_t* out) {
#ifdef RWF_NOWAIT
  const iovec target = {out, static_cast<size_t>(run.size)};
  return preadv2(descriptor, &target, 1, run.offset, RWF_NOWAIT) == run.size;
#else
  return false;
#endif
}

void start_loading([[maybe_unused]] int descriptor, [[maybe_unused]] const Run& run) {
#ifdef POSIX_FADV_WILLNEED
  if (run.size) posix_fadvise(descriptor, run.offset, run.size, POSIX_FADV_WILLNEED);
#endif
}

}  // namespace

FileTable::FileTable(std::shared_ptr<const Files> files)
    : files_(std::move(files)), descriptors_(files_->size()) {
  for (auto& descriptor : descriptors_) descriptor.store(-1, std::memory_order_relaxed);
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  most_open_ = static_cast<int>(std::min<rlim_t>(limit.rlim_cur / 8, 2048));
}

FileTable::~FileTable() {
  for (const int descriptor : descriptors_)
    if (descriptor >= 0) close(descriptor), --open_in_process;
}

void FileTable::check_unchanged(int64_t file, int descriptor) const {
  if ((*files_)[file].size == kAnySize) return;
  struct stat status;
  if (fstat(descriptor, &status)) throw FileError{file, errno};
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  if (status.st_size != (*files_)[file].size ||
      modified.tv_sec * int64_t{1'000'000'000} + modified.tv_nsec != (*files_)[file].modified_ns)
    throw FileError{file, 0};
}

void FileTable::check_unchanged(int64_t file) const {
  if (const int descriptor = descriptors_[file]; descriptor >= 0) check_unchanged(file, descriptor);
}

template <typename Use>
void FileTable::with_descriptor(int64_t file, Use use) {
  Closer temporary;
  int descriptor = descriptors_[file];
  if (descriptor < 0) {
    descriptor = temporary.descriptor = open((*files_)[file].path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) throw FileError{file, errno};
    int closed = -1;
    if (open_in_process < most_open_ &&
        descriptors_[file].compare_exchange_strong(closed, descriptor)) {
      ++open_in_process;
      temporary.descriptor = -1;
    }
  }
  use(descriptor);
  if (temporary.descriptor >= 0) check_unchanged(file, descriptor);
}

void FileTable::read(int64_t file, int64_t offset, uint8_t* out, size_t size) {
  // Not mmap: a file that shrinks under a mapping kills the process.
  with_descriptor(file, [&](int descriptor) {
    while (size > 0) {
      const ssize_t got = pread(descriptor, out, std::min(size, size_t{1} << 30), offset);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) throw FileError{file, got < 0 ? errno : 0};
      out += got, offset += got, size -= got;
    }
  });
}

void FileTable::read(const std::vector<Run>& runs, uint8_t* out) {
  auto run = runs.begin();
  for (bool cached = true; cached && run != runs.end();) {
    with_descriptor(run->file, [&](int descriptor) { cached = read_if_cached(descriptor, *run, out); });
    if (cached) out += run++->size;
  }
  // A disk serves many requests at once much sooner than one after another.
  for (auto later = run; later != runs.end(); ++later)
    with_descriptor(later->file, [&](int descriptor) { start_loading(descriptor, *later); });
  for (; run != runs.end(); out += run++->size) read(run->file, run->offset, out, run->size);
  for (size_t i = 0; i < runs.size(); ++i)
    if (i == 0 || runs[i].file != runs[i - 1].file) check_unchanged(runs[i].file);
}

}  // namespace tf2torch
