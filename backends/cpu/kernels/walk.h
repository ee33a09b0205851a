#pragma once

#include <spool/backends/cpu/kernels/grid.h>
#include <spool/core/backend.h>

#include <algorithm>
#include <array>
#include <utility>

namespace spool::detail::cpu {

inline constexpr int kMaxOperands = 9;

/// A byte stride or offset for each operand.
using Strides = std::array<int64_t, kMaxOperands>;

struct Axis {
  int64_t size = 1;
  Strides strides{};
};

/// Axes that several operands step through together, in row-major order. Neighbours that are one stretch of
/// memory in every operand are merged. There are always at least two, so that the last two make a Grid.
class Walk {
 public:
  /// Adds an axis inside the others.
  void push_back(const Axis& axis) {
    if (axis.size == 1) return;
    Axis& last = axes_[rank_ - 1];
    bool merges = true;
    for (int k = 0; k < kMaxOperands; ++k) merges = merges && last.strides[k] == axis.strides[k] * axis.size;
    if (merges || last.size == 1) {
      last = {last.size * axis.size, axis.strides};
    } else if (rank_ == 2 && axes_[0].size == 1) {
      axes_[0] = std::exchange(last, axis);
    } else {
      axes_[rank_++] = axis;
    }
  }

  /// Takes an axis out.
  Axis extract(int index) {
    Walk rest;
    for (int i = 0; i < rank_; ++i) {
      if (i != index) rest.push_back(axes_[i]);
    }
    const Axis taken = axes_[index];
    *this = rest;
    return taken;
  }

  int rank() const { return rank_; }
  Axis& operator[](int index) { return axes_[index]; }
  const Axis& operator[](int index) const { return axes_[index]; }
  const Axis& rows() const { return axes_[rank_ - 2]; }
  const Axis& columns() const { return axes_[rank_ - 1]; }

  int64_t count() const {
    int64_t product = 1;
    for (int i = 0; i < rank_; ++i) product *= axes_[i].size;
    return product;
  }

  /// Whether the operand's elements lie in order, `step` bytes apart.
  bool is_linear(int operand, int64_t step) const {
    for (int i = rank_ - 1; i >= 0; step *= axes_[i--].size) {
      if (axes_[i].size != 1 && axes_[i].strides[operand] != step) return false;
    }
    return true;
  }

  /// Where each operand has the element with this row-major index.
  Strides offsets(int64_t index) const {
    Strides result{};
    for (int i = rank_ - 1; index != 0; index /= axes_[i--].size) {
      const int64_t step = index % axes_[i].size;
      for (int k = 0; k < kMaxOperands; ++k) result[k] += step * axes_[i].strides[k];
    }
    return result;
  }

  Grid grid(int operand, std::byte* data, Dtype dtype) const {
    return {data, dtype, rows().strides[operand], columns().strides[operand]};
  }

  /// Covers the indices from `begin` to `end` with rectangles: `visit(index, offsets, rows, columns)`.
  template <class Visit>
  void for_each_rectangle(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t width = columns().size;
    while (begin < end) {
      const int64_t column = begin % width;
      const int64_t length = std::min(width - column, end - begin);
      const int64_t height =
          length < width ? 1 : std::min((end - begin) / width, rows().size - begin / width % rows().size);
      visit(begin, offsets(begin), height, length);
      begin += height * length;
    }
  }

 private:
  int rank_ = 2;
  std::array<Axis, kMaxRank> axes_;
};

/// Axis `index` of `shape`, for views that are broadcast to it. A null view gets no stride.
inline Axis axis_of(Views views, const Shape& shape, int64_t index) {
  Axis axis{shape[index], {}};
  for (size_t k = 0; k < views.size(); ++k) {
    if (views[k] != nullptr)
      axis.strides[k] = broadcast_stride(*views[k], index, shape.rank()) * element_size(views[k]->dtype);
  }
  return axis;
}

/// The axes of `shape` that are in `mask`.
inline Walk walk_of(Views views, const Shape& shape, AxisMask mask = -1) {
  Walk walk;
  for (int64_t index = 0; index < shape.rank(); ++index) {
    if (has_axis(mask, index)) walk.push_back(axis_of(views, shape, index));
  }
  return walk;
}

}  // namespace spool::detail::cpu
