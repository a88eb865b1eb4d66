#include "buffer.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tf2torch {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSmallestKept = 1024;
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
constexpr size_t kMostKept = 0;  // reuse would hide use-after-free from the sanitizer
#else
constexpr size_t kMostKept = size_t{48} << 20;
#endif

// Sizes are rounded up to 4, 5, 6 or 7 times a power of two.
int shift_of(size_t size) { return 61 - __builtin_clzll(size); }
size_t round_up(size_t size) { return (((size - 1) >> shift_of(size)) + 1) << shift_of(size); }
size_t class_of(size_t rounded) { return 4 * shift_of(rounded) + (rounded >> shift_of(rounded) & 3); }

// One list a size class, linked through the blocks' first words.
struct FreeLists {
  std::mutex mutex;
  void* heads[256] = {};
  size_t bytes = 0;
} kept;

[[maybe_unused]] const int kForkGuard = pthread_atfork(
    [] { kept.mutex.lock(); }, [] { kept.mutex.unlock(); }, [] { kept.mutex.unlock(); });

void* allocate(size_t capacity) {
  if (capacity >= kSmallestKept) {
    std::lock_guard lock(kept.mutex);
    if (void*& head = kept.heads[class_of(capacity)]) {
      kept.bytes -= capacity;
      return std::exchange(head, *static_cast<void**>(head));
    }
  }
  void* block = std::malloc(capacity + kAlignment);
  if (!block) throw std::bad_alloc();
  return block;
}

}  // namespace

Buffer::~Buffer() {
  if (!block_) return;
  if (capacity_ >= kSmallestKept) {
    std::lock_guard lock(kept.mutex);
    if (kept.bytes + capacity_ <= kMostKept) {
      kept.bytes += capacity_;
      *static_cast<void**>(block_) = std::exchange(kept.heads[class_of(capacity_)], block_);
      return;
    }
  }
  std::free(block_);
}

Buffer Buffer::borrow(void* memory, size_t capacity) {
  Buffer buffer;
  buffer.data_ = static_cast<uint8_t*>(memory);
  buffer.capacity_ = capacity;
  return buffer;
}

void Buffer::trim() {
  std::lock_guard lock(kept.mutex);
  for (void*& head : kept.heads)
    while (head) std::free(std::exchange(head, *static_cast<void**>(head)));
  kept.bytes = 0;
#ifdef __GLIBC__
  // Each pass has new threads, and each thread's arena would keep its own peak for ever.
  malloc_trim(0);
#endif
}

void Buffer::grow(size_t bytes) {
  if (bytes > (size_t{1} << 46)) throw std::bad_alloc();
  Buffer larger;
  larger.capacity_ = round_up(std::max({size_ + bytes, 2 * capacity_, size_t{8}}));
  larger.block_ = allocate(larger.capacity_);
  const auto address = reinterpret_cast<uintptr_t>(larger.block_);
  larger.data_ = static_cast<uint8_t*>(larger.block_) + (kAlignment - address % kAlignment);
  larger.size_ = size_;
  if (size_) std::memcpy(larger.data_, data_, size_);
  swap(larger);
}

}  // namespace tf2torch
