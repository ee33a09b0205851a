#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

namespace spool {

inline constexpr int kMaxRank = 10;

class Shape;

/// A borrowed list of sizes or axes, for arguments: braces, a vector, `sizes()` or a single integer.
class IntArrayRef {
 public:
  IntArrayRef() = default;
  IntArrayRef(int64_t only) : size_(1), only_(only) {}
  IntArrayRef(std::initializer_list<int64_t> values) : data_(std::data(values)), size_(values.size()) {}
  IntArrayRef(const std::vector<int64_t>& values) : data_(values.data()), size_(values.size()) {}
  template <size_t N>
  IntArrayRef(const std::array<int64_t, N>& values) : data_(values.data()), size_(N) {}
  IntArrayRef(const Shape& shape);

  const int64_t* begin() const { return data_ != nullptr ? data_ : &only_; }
  const int64_t* end() const { return begin() + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t operator[](size_t i) const { return begin()[i]; }
  std::vector<int64_t> vec() const { return {begin(), end()}; }

 private:
  const int64_t* data_ = nullptr;
  size_t size_ = 0;
  int64_t only_ = 0;
};

bool operator==(IntArrayRef a, IntArrayRef b);
std::ostream& operator<<(std::ostream& out, IntArrayRef values);

/// The sizes or strides of a tensor, held inline.
class Shape {
 public:
  using value_type = int64_t;
  using const_iterator = const int64_t*;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(IntArrayRef(values)) {}
  explicit Shape(IntArrayRef values) {
    for (const int64_t value : values) push_back(value);
  }

  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return begin() + rank_; }
  const int64_t* data() const { return begin(); }
  size_t size() const { return static_cast<size_t>(rank_); }
  int64_t rank() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  int64_t operator[](int64_t axis) const { return values_[axis]; }
  int64_t& operator[](int64_t axis) { return values_[axis]; }
  int64_t back() const { return values_[rank_ - 1]; }
  std::vector<int64_t> vec() const { return {begin(), end()}; }

  void push_back(int64_t value) {
    if (rank_ == kMaxRank) refuse_rank();
    values_[rank_++] = value;
  }
  void insert(int64_t axis, int64_t value);
  void erase(int64_t axis);

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int64_t axis = 0; axis < a.rank_; ++axis) {
      if (a[axis] != b[axis]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void refuse_rank();

  int64_t rank_ = 0;
  std::array<int64_t, kMaxRank> values_{};
};

inline IntArrayRef::IntArrayRef(const Shape& shape) : data_(shape.data()), size_(shape.size()) {}

namespace detail {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

/// A set of axes: bit i stands for axis i.
using AxisMask = int64_t;

constexpr bool has_axis(AxisMask mask, int64_t axis) { return ((mask >> axis) & 1) != 0; }

/// Refuses a rank past the limit.
void check_rank(const char* op, size_t rank);

/// The number of elements. Refuses negative sizes, and sizes whose bytes would overflow.
int64_t checked_numel(const char* op, const Shape& shape);

/// The shape that a user asked for, checked.
Shape checked_shape(const char* op, IntArrayRef sizes);

/// `dim` counted from the front. A 0-d tensor has the axes 0 and -1, as in PyTorch.
int64_t wrap_axis(const char* op, int64_t dim, const Shape& shape);

/// The axes that `dims` names, each at most once.
AxisMask axis_mask(const char* op, IntArrayRef dims, const Shape& shape);

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);

}  // namespace detail
}  // namespace spool
