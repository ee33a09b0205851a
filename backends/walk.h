// How the operands of a kernel are laid out against each other, for every backend.
#pragma once

#include <spool/core/backend.h>

#include <algorithm>
#include <array>
#include <utility>

namespace spool::detail {

inline constexpr int kMaxOperands = 10;

/// A byte stride or offset for each operand.
using Strides = std::array<int64_t, kMaxOperands>;

struct Axis {
  int64_t size = 1;
  Strides strides{};
};

/// The quotient and remainder of two counts. Where they fit 32 bits, Intel cores before Ice Lake take a third as long.
inline std::pair<int64_t, int64_t> divide_counts(int64_t count, int64_t by) {
  if (((count | by) >> 32) != 0) return {count / by, count % by};
  const auto small_count = static_cast<uint32_t>(count);
  const auto small_by = static_cast<uint32_t>(by);
  return {small_count / small_by, small_count % small_by};
}

/// Axes that several operands step through together, in row-major order. Neighbours that are one stretch of
/// memory in every operand are merged. There are always at least two, so that the last two make a rectangle.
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
    for (int i = rank_ - 1; index != 0; --i) {
      const auto [outer, step] = divide_counts(index, axes_[i].size);
      for (int k = 0; k < kMaxOperands; ++k) result[k] += step * axes_[i].strides[k];
      index = outer;
    }
    return result;
  }

  /// Covers the indices from `begin` to `end` with rectangles: `visit(index, offsets, rows, columns)`.
  template <class Visit>
  void for_each_rectangle(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t width = columns().size;
    while (begin < end) {
      const auto [row, column] = divide_counts(begin, width);
      const int64_t length = std::min(width - column, end - begin);
      const int64_t height = length < width ? 1
                                            : std::min(divide_counts(end - begin, width).first,
                                                       rows().size - divide_counts(row, rows().size).second);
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

/// The axes of `in` that a reduction keeps, for its dense result and then for `in`.
inline Walk kept_axes(const View& in, Dtype out_dtype, AxisMask reduced) {
  View out = in;
  out.dtype = out_dtype;
  for (int64_t axis = 0; axis < in.sizes.rank(); ++axis) {
    if (has_axis(reduced, axis)) out.sizes[axis] = 1;
  }
  out.strides = dense_strides(out.sizes);
  return walk_of(std::array{static_cast<const View*>(&out), &in}, in.sizes, ~reduced);
}

/// An elementwise call's views: outputs, then inputs.
struct ElementwiseOperands {
  std::array<const View*, kMaxOperands> views{};
  int outputs;
  int count;
  const View* largest = nullptr;  // spans the broadcast shape

  explicit ElementwiseOperands(const KernelCall& call)
      : outputs(static_cast<int>(call.outputs.size())), count(outputs + static_cast<int>(call.inputs.size())) {
    for (int k = 0; k < count; ++k) {
      const View* view = views[k] = k < outputs ? call.outputs[k] : call.inputs[k - outputs];
      if (view == nullptr) continue;
      // An empty operand makes the whole shape empty, so as unsigned, 0 - 1 counts as the largest.
      if (largest == nullptr || static_cast<uint64_t>(view->numel - 1) > static_cast<uint64_t>(largest->numel - 1)) {
        largest = view;
      }
    }
  }

  bool is_summed(int k) const { return k < outputs && views[k] != nullptr && views[k]->numel != largest->numel; }
};

/// A scan's output and one or two inputs, with a reversed axis turned round.
struct ScanOperands {
  std::array<const View*, 3> views;
  std::array<std::byte*, 3> starts{};
  Axis steps;
  Walk rows;
  bool exclusive;

  explicit ScanOperands(const KernelCall& call)
      : views{call.outputs[0], call.inputs[0], call.inputs.back()},
        steps(views[0]->sizes.empty() ? Axis{} : axis_of(views, views[0]->sizes, call.attributes.as<Scanning>().axis)),
        rows(walk_of(views, views[0]->sizes, ~(AxisMask{1} << call.attributes.as<Scanning>().axis))),
        exclusive(call.attributes.as<Scanning>().exclusive) {
    for (size_t k = 0; k < views.size(); ++k) {
      starts[k] = views[k]->data;
      if (!call.attributes.as<Scanning>().reverse) continue;
      starts[k] += (steps.size - 1) * steps.strides[k];
      steps.strides[k] = -steps.strides[k];
    }
  }
};

}  // namespace spool::detail
