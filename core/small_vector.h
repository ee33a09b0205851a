#pragma once

#include <array>
#include <cstddef>
#include <memory>

namespace spool::detail {

/// An array whose length is set once, and which needs no allocation up to N elements.
template <class T, size_t N>
class SmallVector {
 public:
  explicit SmallVector(size_t size = 0) : size_(size), heap_(size > N ? std::make_unique<T[]>(size) : nullptr) {}

  T* data() { return heap_ ? heap_.get() : inline_.data(); }
  const T* data() const { return heap_ ? heap_.get() : inline_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  size_t size() const { return size_; }
  T& operator[](size_t i) { return data()[i]; }
  const T& operator[](size_t i) const { return data()[i]; }

 private:
  size_t size_;
  std::unique_ptr<T[]> heap_;
  std::array<T, N> inline_{};
};

}  // namespace spool::detail
