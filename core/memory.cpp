#include <spool/core/error.h>
#include <spool/core/memory.h>

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <utility>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SPOOL_ADDRESS_SANITIZER
#endif
#endif

namespace spool::detail {
namespace {

// A cache would hide overruns and uses after free from AddressSanitizer.
#if defined(__SANITIZE_ADDRESS__) || defined(SPOOL_ADDRESS_SANITIZER)
constexpr bool kCaching = false;
#else
constexpr bool kCaching = true;
#endif

constexpr size_t kLine = kBlockUnit;

/// The rest of what a thread keeps. Like `small_blocks` it has no destructor, so tensors that outlive their thread can
/// still use it: once it is closed it has no room, and blocks go straight back to the system.
struct ThreadCache {
  static constexpr size_t kBytesPerSize = size_t{512} << 10;
  bool opened = false, wants_stack = true;

  static constexpr size_t kStackBytes = size_t{1} << 20;
  std::byte* stack = nullptr;  // for scratch
  size_t stack_top = 0, stack_blocks = 0;

  static void reset(size_t bytes_per_size) {
    for (size_t lines = 1; lines < small_blocks.size(); ++lines) {
      while (void* block = small_blocks[lines].blocks.pop()) std::free(block);
      small_blocks[lines].room = bytes_per_size / (lines * kLine);
    }
  }
};
constinit thread_local ThreadCache thread_cache;

[[gnu::noinline]] void open_thread_cache() {
  struct Closer {
    ~Closer() {
      ThreadCache::reset(0);
      thread_cache.wants_stack = false;
      std::free(std::exchange(thread_cache.stack, nullptr));
    }
  };
  const thread_local Closer closer;
  thread_cache.opened = true;
  ThreadCache::reset(kCaching ? ThreadCache::kBytesPerSize : 0);
}

/// A size at which a block is aligned to a cache line.
size_t aligned_size(size_t bytes) { return kCaching ? std::max(bytes, kSmallBlockBytes + 1) : bytes; }

/// Large blocks, in eight sizes for each power of two.
class SharedCache {
 public:
  /// Never destroyed, for tensors that outlive main.
  static SharedCache& instance() {
    static SharedCache* const cache = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new SharedCache;
    }();
    return *cache;
  }

  void* allocate(size_t bytes) {
    const size_t index = index_for(bytes);
    const size_t size = size_of(index);
    const std::lock_guard lock(mutex_);
    void* block = sizes_[index].blocks.pop();
    if (block != nullptr) {
      cached_ -= size;
    } else {
      // Room for half as much again as the program ever held, so that changing shapes cannot pile up.
      const size_t peak = std::max(peak_, live_ + size);
      trim(std::max(kAlwaysKept, peak + peak / 2 - live_ - size));
      block = from_system(size);
      if (block == nullptr) {
        trim(0);
        block = from_system(size);
      }
      if (block == nullptr) return nullptr;
    }
    live_ += size;
    peak_ = std::max(peak_, live_);
    return block;
  }

  void free(void* block, size_t bytes) {
    const size_t index = index_for(bytes);
    const std::lock_guard lock(mutex_);
    sizes_[index].blocks.push(block);
    sizes_[index].last_use = ++clock_;
    live_ -= size_of(index);
    cached_ += size_of(index);
    trim(kMostKept);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    trim(0);
    peak_ = live_;
  }

  size_t cached() {
    const std::lock_guard lock(mutex_);
    return cached_;
  }

 private:
  static constexpr size_t kAlwaysKept = size_t{32} << 20;
  static constexpr size_t kMostKept = size_t{2} << 30;
  static constexpr size_t kHugePage = size_t{2} << 20;

  static size_t index_for(size_t bytes) {
    const size_t shift = std::bit_width(bytes - 1) - 4;
    return shift * 8 + (((bytes - 1) >> shift) - 8);
  }
  static size_t size_of(size_t index) { return (index % 8 + 9) << (index / 8); }

  static void* from_system(size_t size) {
    void* block = nullptr;
    if (posix_memalign(&block, size >= kHugePage ? kHugePage : kLine, size) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
    if (size >= kHugePage) madvise(block, size, MADV_HUGEPAGE);
#endif
    return block;
  }

  /// Frees blocks of the sizes that were used longest ago, until at most `limit` bytes are left.
  void trim(size_t limit) {
    while (cached_ > limit) {
      const auto age = [](const Size& size) { return size.blocks.top != nullptr ? size.last_use : UINT64_MAX; };
      auto* const oldest =
          std::min_element(sizes_.begin(), sizes_.end(), [&](const Size& a, const Size& b) { return age(a) < age(b); });
      std::free(oldest->blocks.pop());
      cached_ -= size_of(oldest - sizes_.begin());
    }
  }

  struct Size {
    FreeList blocks;
    uint64_t last_use = 0;
  };
  std::mutex mutex_;
  std::array<Size, size_t{8} * 60> sizes_{};
  size_t cached_ = 0;
  size_t live_ = 0;
  size_t peak_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace

void* try_allocate_block(size_t bytes) {
  if (!kCaching) {
    void* block = nullptr;
    return posix_memalign(&block, kLine, std::max<size_t>(bytes, 1)) == 0 ? block : nullptr;
  }
  if (bytes > kSmallBlockBytes) return SharedCache::instance().allocate(bytes);
  void* block = small_blocks[lines_for(bytes)].take();
  return block != nullptr ? block : std::malloc(lines_for(bytes) * kLine);
}

void* allocate_uncached(size_t bytes) {
  void* block = try_allocate_block(bytes);
  if (block == nullptr) fail("allocate", "out of memory for ", bytes, " bytes");
  return block;
}

void free_uncached(void* block, size_t bytes) noexcept {
  if (!kCaching) return std::free(block);
  if (bytes > kSmallBlockBytes) return SharedCache::instance().free(block, bytes);
  if (!thread_cache.opened) open_thread_cache();
  std::free(block);
}

void* allocate_scratch(size_t bytes) {
  ThreadCache& cache = thread_cache;
  if (kCaching && std::exchange(cache.wants_stack, false)) {
    if (!cache.opened) open_thread_cache();
    cache.stack = static_cast<std::byte*>(std::aligned_alloc(kLine, ThreadCache::kStackBytes));
  }
  if (cache.stack == nullptr || bytes >= ThreadCache::kStackBytes - cache.stack_top) {
    return allocate_block(aligned_size(bytes));
  }
  ++cache.stack_blocks;
  return cache.stack + std::exchange(cache.stack_top, cache.stack_top + lines_for(bytes) * kLine);
}

void free_scratch(void* block, size_t bytes) noexcept {
  ThreadCache& cache = thread_cache;
  const size_t offset = reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(cache.stack);
  if (cache.stack == nullptr || offset >= ThreadCache::kStackBytes) return free_block(block, aligned_size(bytes));
  if (offset + lines_for(bytes) * kLine == cache.stack_top) cache.stack_top = offset;
  if (--cache.stack_blocks == 0) cache.stack_top = 0;  // some may have been freed out of turn
}

size_t cached_bytes() { return SharedCache::instance().cached(); }

}  // namespace spool::detail

void spool::empty_cache() { detail::SharedCache::instance().clear(); }
