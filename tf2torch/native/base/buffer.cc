#include "base/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace tf2torch {
namespace {

constexpr size_t kAlignment = 64, kHugePage = 2 << 20;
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

// One list a size class. Linking the blocks would touch memory that another core has written.
struct FreeLists {
  std::mutex mutex;
  std::vector<void*> blocks[256];
  size_t bytes = 0, most = kMostKept;
}& kept = *new FreeLists;  // never freed: a tensor may outlive this library's globals

[[maybe_unused]] const int kForkGuard = pthread_atfork(
    [] { kept.mutex.lock(); }, [] { kept.mutex.unlock(); }, [] { kept.mutex.unlock(); });

void* allocate(size_t capacity) {
  if (capacity >= kSmallestKept) {
    std::lock_guard lock(kept.mutex);
    if (std::vector<void*>& blocks = kept.blocks[class_of(capacity)]; !blocks.empty()) {
      void* const block = blocks.back();
      blocks.pop_back();
      kept.bytes -= capacity;
      return block;
    }
  }
  void* block = nullptr;
  if (capacity < kHugePage) {
    block = std::malloc(capacity + kAlignment);
  } else if (!posix_memalign(&block, kHugePage, capacity)) {
#ifdef MADV_HUGEPAGE
    madvise(block, capacity, MADV_HUGEPAGE);  // which takes one fault in place of 512
#endif
  }
  if (!block) throw std::bad_alloc();
  return block;
}

}  // namespace

Buffer::~Buffer() {
  if (!block_) return;
  if (capacity_ >= kSmallestKept) {
    std::lock_guard lock(kept.mutex);
    if (kept.bytes + capacity_ <= kept.most) {
      try {
        kept.blocks[class_of(capacity_)].push_back(block_);
        kept.bytes += capacity_;
        return;
      } catch (const std::bad_alloc&) {  // it is freed instead
      }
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

void Buffer::keep_for(size_t threads) {
  std::lock_guard lock(kept.mutex);
  kept.most = std::max(kept.most, kMostKept / 8 * threads);
}

void Buffer::trim() {
  std::lock_guard lock(kept.mutex);
  for (std::vector<void*>& blocks : kept.blocks)
    for (void* const block : std::exchange(blocks, {})) std::free(block);
  kept.bytes = 0, kept.most = kMostKept;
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
  larger.data_ = static_cast<uint8_t*>(larger.block_) + -address % kAlignment;
  larger.size_ = size_;
  if (size_) std::memcpy(larger.data_, data_, size_);
  swap(larger);
}

}  // namespace tf2torch
