#include "inflate/entry_points.h"

#include <algorithm>
#include <fstream>

#include "read/crc32c.h"

namespace tf2torch {
namespace {

// A file has about 64, so that as many lanes can start in it. They are never so close that they
// take over 6% of its inflated size, nor so far apart that reaching a record takes long.
constexpr int64_t kUsualCount = 64, kMostCount = 1024;
constexpr int64_t kLeastInflated = 512 << 10, kMostStored = 2 << 20, kMostInflated = 8 << 20;

int64_t checksum_of(const void* data, size_t size) {
  return crc32c(static_cast<const uint8_t*>(data), size);
}

void append_checked(std::string& out, const void* data, size_t size) {
  const int64_t checksum = checksum_of(data, size);
  out.append(static_cast<const char*>(data), size).append(reinterpret_cast<const char*>(&checksum), 8);
}

bool read_checked(std::istream& file, size_t start, void* data, size_t size) {
  int64_t checksum;
  file.seekg(start).read(static_cast<char*>(data), size).read(reinterpret_cast<char*>(&checksum), 8);
  return file && checksum == checksum_of(data, size);
}

}  // namespace

StreamScan::StreamScan(std::shared_ptr<FileTable> files, int64_t file)
    : files_(files),
      cursor_(*files, file),
      stored_apart_(std::min(files->size_of(file) / kUsualCount, kMostStored)),
      inflated_apart_(kMostInflated) {
  cursor_.wants_entry = [this](int64_t bit, int64_t inflated) { return entry_at(bit, inflated); };
}

bool StreamScan::advance(int64_t bytes) {
  for (const int64_t stop = cursor_.offset() + bytes; cursor_.offset() < stop;) {
    const size_t size = cursor_.next_size();
    if (!size) return files_->check_unchanged(cursor_.file()), false;
    cursor_.pass(size, [](Span) {});
  }
  return true;
}

EntryPoint* StreamScan::entry_at(int64_t bit, int64_t inflated) {
  const EntryPoint* last = entries_.empty() ? nullptr : &entries_.back();
  const int64_t stored = (bit - (last ? last->bit : 0)) / 8, further = inflated - (last ? last->offset : 0);
  if (further < kLeastInflated || (stored < stored_apart_ && further < inflated_apart_)) return nullptr;
  if (entries_.size() == kMostCount) {
    for (size_t i = 0; i < kMostCount / 2; ++i) entries_[i] = entries_[2 * i + 1];
    entries_.resize(kMostCount / 2);
    stored_apart_ *= 2, inflated_apart_ *= 2;
  }
  return &entries_.emplace_back();
}

std::string StreamScan::encoded() const {
  std::string out;
  if (entries_.empty()) return out;
  std::vector<int64_t> head = {static_cast<int64_t>(entries_.size())};
  for (const EntryPoint& entry : entries_) head.push_back(entry.record);
  append_checked(out, head.data(), 8 * head.size());
  for (const EntryPoint& entry : entries_) append_checked(out, &entry, sizeof entry);
  return out;
}

std::vector<int64_t> records_of_entries(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  int64_t count = 0;
  if (!file.read(reinterpret_cast<char*>(&count), 8) || count < 0 || count > kMostCount) return {};
  std::vector<int64_t> head(1 + count);
  if (!read_checked(file, 0, head.data(), 8 * head.size()) || !std::is_sorted(head.begin() + 1, head.end()))
    return {};
  return {head.begin() + 1, head.end()};
}

bool read_entry(const std::string& path, size_t count, size_t number, EntryPoint& entry) {
  std::ifstream file(path, std::ios::binary);
  return read_checked(file, 8 * (count + 2) + number * (sizeof entry + 8), &entry, sizeof entry);
}

}  // namespace tf2torch
