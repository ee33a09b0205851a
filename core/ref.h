#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace spool::detail {

/// The count behind a Ref. A new object starts with one owner.
class Counted {
 public:
  void retain() const { owners_.fetch_add(1, std::memory_order_relaxed); }
  /// Whether that was the last owner. A sole owner has nobody to race with, and skips the locked instruction.
  bool release() const { return owners() == 1 || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1; }
  uint32_t owners() const { return owners_.load(std::memory_order_acquire); }

 private:
  mutable std::atomic<uint32_t> owners_{1};
};

/// A pointer to a Counted T, which the last owner passes to `destroy(T*)`.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* adopted) : object_(adopted) {}
  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr && object_->release()) destroy(object_);
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace spool::detail
