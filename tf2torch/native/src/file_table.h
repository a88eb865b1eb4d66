// A dataset's local files, read from many threads with a bounded number of descriptors.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "bytes.h"

namespace tf2torch {

struct FileError {
  int64_t file;
  int error_number;  // 0: the file is no longer the one that was listed
};

class FileTable {
 public:
  struct File {
    std::string path;
    int64_t size, modified_ns;
  };

  // The first `most_open` files read stay open; others are opened for each read.
  FileTable(std::vector<File> files, int most_open);
  ~FileTable();

  size_t size() const { return files_.size(); }
  // These throw FileError.
  void read(int64_t file, int64_t offset, uint8_t* out, size_t size);
  void check_unchanged(int64_t file) const;

 private:
  void check_unchanged(int64_t file, int descriptor) const;

  const std::vector<File> files_;
  std::vector<std::atomic<int>> descriptors_;
  std::atomic<int> vacancies_;
};

}  // namespace tf2torch
