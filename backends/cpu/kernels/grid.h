// The one way that kernels move elements between strided tensors of any dtype and their own dense buffers.
#pragma once

#include <spool/core/dtype.h>

#include <cstddef>
#include <cstdint>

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

/// A buffer whose rows are `pitch` elements apart.
template <class T>
Grid dense_grid(T* data, int64_t pitch) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<std::byte*>(data), dtype_of<T>(), pitch * kSize, kSize};
}

/// Copies, converts, broadcasts or transposes, as the two grids require. They must not overlap.
void copy_grid(Grid to, Grid from, int64_t rows, int64_t columns);

}  // namespace spool::detail::cpu
