// Growable memory that can be handed to a tensor.
#pragma once

#include <utility>

#include "base/bytes.h"

namespace tf2torch {

// Aligned to 64 bytes, as TensorFlow requires of memory that it shares. Freed blocks are kept for
// reuse, up to a bound: fresh pages cost more to fault in than to fill.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  // Writes into the caller's memory, which must outlive the buffer.
  static Buffer borrow(void* memory, size_t capacity);
  // Raises that bound until `trim`, for the batches that so many threads have under way.
  static void keep_for(size_t threads);
  // Returns the blocks kept for reuse to the system.
  static void trim();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  size_t spare() const { return capacity_ - size_; }
  bool borrowed() const { return data_ && !block_; }

  // Makes room for `bytes` more and returns where they go; `commit` counts them in.
  uint8_t* reserve(size_t bytes) {
    if (bytes > spare() || !data_) grow(bytes);
    return data_ + size_;
  }
  void commit(size_t bytes) { size_ += bytes; }
  void truncate(size_t size) { size_ = size; }

  void append(const void* source, size_t bytes) {
    std::memcpy(reserve(bytes), source, bytes);
    commit(bytes);
  }
  // For a source with kSlack, where a short copy can be one of fixed size.
  void append(Span source) {
    if (source.size() > 64 || spare() < 64) return append(source.begin, source.size());
    std::memcpy(data_ + size_, source.begin, 64);
    commit(source.size());
  }
  void push(int64_t value) { append(&value, sizeof value); }

 private:
  void grow(size_t bytes);
  void swap(Buffer& other) noexcept {
    std::swap(block_, other.block_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  void* block_ = nullptr;
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace tf2torch
