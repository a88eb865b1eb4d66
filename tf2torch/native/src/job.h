// Reads, checks and parses the records of a few batches.
#pragma once

#include <memory>

#include "file_table.h"
#include "framing.h"
#include "parser.h"

namespace tf2torch {

// One frame: `size` bytes at `memory`, or, if that is null, at `offset` in `file`.
struct Place {
  const uint8_t* memory;
  bool has_slack;
  int64_t file, offset, size;
};

// Why a job stopped before its last batch.
struct Failure {
  enum Cause { kDamage, kMalformed, kMismatch, kFile, kMemory };
  Cause cause;
  size_t record;
  Damage damage = Damage::kNone;
  Mismatch mismatch = {};
  FileError file_error = {};
  std::string payload = {};  // of a mismatch
};

struct Batch {
  std::vector<ColumnData> columns;
  size_t rows = 0;
};

struct Job {
  std::shared_ptr<const Schema> schema;
  std::shared_ptr<FileTable> files;
  std::vector<Place> places;
  std::vector<size_t> bounds;  // batch b is places[bounds[b]] up to places[bounds[b + 1]]
  bool skip_damaged = false;

  std::vector<Batch> batches;
  size_t finished = 0;  // batches that are complete
  std::vector<std::pair<size_t, Damage>> skipped;
  std::optional<Failure> failure;
  std::optional<std::string> unknown_name;

  void run() noexcept;
};

}  // namespace tf2torch
