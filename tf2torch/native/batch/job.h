// Reads, checks, parses and finishes the records of a few batches.
#pragma once

#include <memory>

#include "base/permutation.h"
#include "batch/finish.h"
#include "read/framing.h"
#include "read/lot.h"

namespace tf2torch {

// Records of one dataset, in Python's table of them.
struct Source {
  std::shared_ptr<FileTable> files;
  const std::vector<Span>* buffers;
  const int64_t* table;
  ptrdiff_t row_stride;        // in items
  std::vector<size_t> bounds;  // batch b has the records from bounds[b] up to bounds[b + 1]
};

// Why a job stopped before its last batch.
struct Failure {
  enum Cause { kDamage, kMalformed, kMismatch, kFile, kMemory, kBadTable };
  Cause cause;
  size_t record;  // counted over all batches
  Damage damage = Damage::kNone;
  Mismatch mismatch = {};
  FileError file_error = {};
  std::string payload = {};  // of a mismatch
};

class Job : public Work {
 public:
  std::shared_ptr<const Schema> schema;
  std::vector<Source> sources;  // a batch has its records of each in turn
  std::vector<Salts> salts;     // by which each batch's records are shuffled, if it has any
  bool skip_damaged = false;
  bool is_last_stage = false;  // see `finish`
  std::vector<Batch> batches;  // as many as are wanted, each with its slab if it has one

  size_t finished = 0;  // batches that are complete
  std::vector<std::pair<size_t, Damage>> skipped;
  std::optional<Failure> failure;
  std::optional<std::string> unknown_name;

 protected:
  size_t begin() noexcept override;
};

}  // namespace tf2torch
