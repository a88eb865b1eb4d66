// A dataset's local files, read from many threads with a bounded number of descriptors.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tf2torch {

struct FileError {
  int64_t file;
  int error_number;  // 0: the file is no longer the one that was listed
};

// Bytes that lie together in a file.
struct Run {
  int64_t file, offset, size;
};

class FileTable {
 public:
  static constexpr int64_t kAnySize = -1;  // of a file that is never checked for changes

  struct File {
    std::string path;
    int64_t size, modified_ns;
  };

  using Files = std::vector<File>;

  // Files stay open from their first read until the table is freed, as long as all of the
  // process's tables hold under an eighth of its descriptors. Others are opened for each read.
  explicit FileTable(std::shared_ptr<const Files> files);
  ~FileTable();

  const std::shared_ptr<const Files>& files() const { return files_; }
  int64_t size_of(int64_t file) const { return (*files_)[file].size; }
  // These throw FileError.
  void read(int64_t file, int64_t offset, uint8_t* out, size_t size);
  void check_unchanged(int64_t file) const;
  // Lays the runs end to end in `out`, and then checks that their files are unchanged.
  void read(const std::vector<Run>& runs, uint8_t* out);

 private:
  template <typename Use>
  void with_descriptor(int64_t file, Use use);
  void check_unchanged(int64_t file, int descriptor) const;

  const std::shared_ptr<const Files> files_;
  std::vector<std::atomic<int>> descriptors_;  // -1 while closed
  int most_open_;
};

}  // namespace tf2torch
