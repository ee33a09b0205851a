// Scans and reductions work on many independent rows. A panel is a band of neighbouring rows, which go through
// the same steps side by side, one in each lane of a vector.
#pragma once

#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/thread_pool.h>

#include <cstdlib>

namespace spool::detail::cpu {

struct Panel {
  Strides offsets;  // of its first row
  int64_t lanes;
};

class Panels {
 public:
  /// `rows` enumerates the rows. Lanes follow the axis along which `operand` is dense, if that is long enough
  /// to fill a vector, and else the longest.
  Panels(const Walk& rows, int operand, int64_t element_bytes) : outer_(rows) {
    const auto merit = [&](const Axis& axis) {
      return std::abs(axis.strides[operand]) == element_bytes && axis.size >= 8 ? INT64_MAX : axis.size;
    };
    int best = 0;
    for (int axis = 1; axis < rows.rank(); ++axis) {
      if (merit(rows[axis]) >= merit(rows[best])) best = axis;
    }
    dense_ = merit(rows[best]) == INT64_MAX;
    lanes_ = outer_.extract(best);
  }

  const Axis& lanes() const { return lanes_; }
  /// Whether neighbouring rows are neighbours in memory.
  bool dense() const { return dense_; }

  void set_width(int64_t width) { width_ = std::min(width, lanes_.size); }
  int64_t width() const { return width_; }
  int64_t count() const { return outer_.count() * divide_up(lanes_.size, width_); }

  Panel operator[](int64_t index) const {
    const int64_t bands = divide_up(lanes_.size, width_);
    const int64_t first = index % bands * width_;
    Panel panel{outer_.offsets(index / bands), std::min(width_, lanes_.size - first)};
    for (int k = 0; k < kMaxOperands; ++k) panel.offsets[k] += first * lanes_.strides[k];
    return panel;
  }

 private:
  Walk outer_;
  Axis lanes_;
  bool dense_;
  int64_t width_ = 1;
};

}  // namespace spool::detail::cpu
