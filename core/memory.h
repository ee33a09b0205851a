// Host memory, cached: a training step asks for the same sizes again and again.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spool {

/// Hands the host memory that Spool has cached back to the system, but for a few megabytes that each thread keeps.
void empty_cache();

namespace detail {

/// Blocks up to this size are cached by each thread. Larger ones share one cache, and are 64-byte aligned.
inline constexpr size_t kSmallBlockBytes = 1024;

/// Null if the system has no memory left even after the cache was emptied.
void* try_allocate_block(size_t bytes);
/// Throws instead.
void* allocate_block(size_t bytes);
/// Takes the size that was asked for. Any thread may free any block.
void free_block(void* block, size_t bytes) noexcept;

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
