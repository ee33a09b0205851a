// The one way that kernels move elements between strided tensors of any dtype and their own dense buffers.
#pragma once

#include <spool/backends/walk.h>
#include <spool/core/dtype.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace spool::detail::cpu {

/// Rows and columns of elements. Strides are in bytes, and may be zero or negative.
struct Grid {
  std::byte* data;
  Dtype dtype;
  int64_t row_stride;
  int64_t column_stride;

  Grid at(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, dtype, row_stride, column_stride};
  }
  Grid transposed() const { return {data, dtype, column_stride, row_stride}; }

  /// Whether a row can be read in place as an array of T.
  template <class T>
  bool has_rows_of() const {
    return dtype == dtype_of<T>() && column_stride == static_cast<int64_t>(sizeof(T));
  }
};

/// Whether cache lines are shared down the rows, and not along them.
inline bool is_transposed(int64_t row_stride, int64_t column_stride) {
  return row_stride != 0 && std::abs(row_stride) < 64 && std::abs(column_stride) >= 64;
}

/// The last two axes of a walk.
inline Grid grid_of(const Walk& walk, int operand, std::byte* data, Dtype dtype) {
  return {data, dtype, walk.rows().strides[operand], walk.columns().strides[operand]};
}

/// A buffer whose rows are `pitch` elements apart.
template <class T>
Grid dense_grid(T* data, int64_t pitch) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<std::byte*>(data), dtype_of<T>(), pitch * kSize, kSize};
}

/// Asks for a grid's memory a cache line at a time, from within a loop that is busy with something else. The
/// hardware does not see a grid of short runs coming.
class Lookahead {
 public:
  static constexpr int64_t kLine = 64;

  Lookahead(const Grid& grid, int64_t rows, int64_t columns) : run_(reinterpret_cast<intptr_t>(grid.data)) {
    const bool by_rows = std::abs(grid.column_stride) <= std::abs(grid.row_stride);
    const int64_t step = by_rows ? grid.column_stride : grid.row_stride;
    run_bytes_ = std::abs(step) * (by_rows ? columns : rows);
    run_stride_ = by_rows ? grid.row_stride : grid.column_stride;
    if (step < 0) run_ -= run_bytes_ + step;
  }

  void next_line() {
    __builtin_prefetch(reinterpret_cast<const void*>(run_ + offset_), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    offset_ += kLine;
    if (offset_ < run_bytes_) return;
    offset_ = 0;
    run_ += run_stride_;
  }

 private:
  intptr_t run_;  // not a pointer, since it may leave the tensor
  int64_t offset_ = 0;
  int64_t run_bytes_;
  int64_t run_stride_;
};

using Converter = void (*)(std::byte* to, const std::byte* from, int64_t count);

/// For dense arrays of two different dtypes.
Converter converter(Dtype to, Dtype from);

/// Copies, converts, broadcasts or transposes, as the two grids require. They must not overlap.
void copy_grid(Grid to, Grid from, int64_t rows, int64_t columns);

}  // namespace spool::detail::cpu
