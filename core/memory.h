// Host memory, cached: a training step asks for the same sizes again and again.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace spool {

/// Hands the host memory that Spool has cached back to the system, but for a few megabytes that each thread keeps.
void empty_cache();

namespace detail {

/// Blocks up to this size are cached by each thread. Larger ones share one cache, and are 64-byte aligned.
inline constexpr size_t kSmallBlockBytes = 1024;

inline constexpr size_t kBlockUnit = 64;
constexpr size_t lines_for(size_t bytes) { return std::max<size_t>((bytes + kBlockUnit - 1) / kBlockUnit, 1); }

/// A stack of free blocks, linked through their first bytes.
struct FreeList {
  void* top = nullptr;

  void push(void* block) {
    *static_cast<void**>(block) = top;
    top = block;
  }
  void* pop() {
    void* block = top;
    if (block != nullptr) top = *static_cast<void**>(block);
    return block;
  }
};

/// A thread's free blocks of one size.
struct SmallBlocks {
  FreeList blocks;
  size_t room = 0;

  void* take() {
    room += blocks.top != nullptr ? 1 : 0;
    return blocks.pop();
  }
};
/// By their size in cache lines. They are here so that the usual case is inlined: an op takes and frees several.
inline constinit thread_local std::array<SmallBlocks, kSmallBlockBytes / kBlockUnit + 1> small_blocks{};

void* allocate_uncached(size_t bytes);
void free_uncached(void* block, size_t bytes) noexcept;

/// Null if the system has no memory left even after the cache was emptied.
void* try_allocate_block(size_t bytes);

/// Throws instead.
inline void* allocate_block(size_t bytes) {
  void* block = bytes <= kSmallBlockBytes ? small_blocks[lines_for(bytes)].take() : nullptr;
  return block != nullptr ? block : allocate_uncached(bytes);
}

/// Takes the size that was asked for. Any thread may free any block.
inline void free_block(void* block, size_t bytes) noexcept {
  if (bytes > kSmallBlockBytes || small_blocks[lines_for(bytes)].room == 0) return free_uncached(block, bytes);
  --small_blocks[lines_for(bytes)].room;
  small_blocks[lines_for(bytes)].blocks.push(block);
}

/// The bytes that wait in the shared cache.
size_t cached_bytes();

/// Memory that this thread gives back before long, aligned to a cache line. Up to a limit it comes from a stack of the
/// thread's own, so it takes no lock and is still in that core's cache.
void* allocate_scratch(size_t bytes);
void free_scratch(void* block, size_t bytes) noexcept;

/// A kernel's uninitialised working memory.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(static_cast<size_t>(count) * sizeof(T)), data_(static_cast<T*>(allocate_scratch(bytes_))) {}
  ~Scratch() { free_scratch(data_, bytes_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  size_t bytes_;
  T* data_;
};

}  // namespace detail
}  // namespace spool
