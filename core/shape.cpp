#include <spool/core/error.h>
#include <spool/core/shape.h>

namespace spool {

bool operator==(IntArrayRef a, IntArrayRef b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

std::ostream& operator<<(std::ostream& out, IntArrayRef values) {
  out << '[';
  for (size_t i = 0; i < values.size(); ++i) out << (i == 0 ? "" : ", ") << values[i];
  return out << ']';
}

void Shape::insert(int64_t axis, int64_t value) {
  push_back(value);
  std::rotate(values_.begin() + axis, values_.begin() + rank_ - 1, values_.begin() + rank_);
}

void Shape::erase(int64_t axis) {
  --rank_;
  for (int64_t i = axis; i < rank_; ++i) values_[i] = values_[i + 1];
}

void Shape::refuse_rank() { detail::fail("shape", "the rank would pass the limit of ", kMaxRank); }

namespace detail {

void check_rank(const char* op, size_t rank) {
  if (rank > kMaxRank) fail(op, "rank ", rank, " is past the limit of ", kMaxRank);
}

int64_t checked_numel(const char* op, const Shape& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 58;  // so that 16 bytes each still fit
  int64_t extent = 1;                                 // without the zeros, which strides skip too
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail(op, "shape ", shape, " has a negative size");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(extent, size, &extent) || extent > kMaxElements) {
      fail(op, "shape ", shape, " is past the limit of 2^58 elements");
    }
  }
  return empty ? 0 : extent;
}

Shape checked_shape(const char* op, IntArrayRef sizes) {
  check_rank(op, sizes.size());
  const Shape shape(sizes);
  checked_numel(op, shape);
  return shape;
}

int64_t wrap_axis(const char* op, int64_t dim, const Shape& shape) {
  const int64_t rank = std::max<int64_t>(shape.rank(), 1);
  if (dim < -rank || dim >= rank) fail(op, "axis ", dim, " is out of range for shape ", shape);
  return dim < 0 ? dim + rank : dim;
}

AxisMask axis_mask(const char* op, IntArrayRef dims, const Shape& shape) {
  AxisMask mask = 0;
  for (const int64_t dim : dims) {
    const int64_t axis = wrap_axis(op, dim, shape);
    if (has_axis(mask, axis)) fail(op, "axes ", dims, " name axis ", axis, " of shape ", shape, " twice");
    mask |= AxisMask{1} << axis;
  }
  return mask;
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  const int64_t lead = result.rank() - shorter.rank();
  for (int64_t axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& size = result[lead + axis];
    if (size == 1) {
      size = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != size) {
      fail(op, "shapes ", a, " and ", b, " do not broadcast");
    }
  }
  return result;
}

}  // namespace detail
}  // namespace spool
