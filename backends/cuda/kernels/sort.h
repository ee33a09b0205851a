#pragma once

#include <spool/backends/cuda/work.h>

namespace spool::detail::gpu {

/// A dense matrix on the GPU, of any dtype but a complex one.
struct SortKeys {
  const std::byte* data;
  Dtype dtype;
  int64_t rows, length;
  bool is_descending = false;
  int bits = 8 * static_cast<int>(element_size(dtype));  // fewer, for integers from 0 to below 2^bits
};

/// For each row, writes the positions of the first `wanted` keys in sorted order. Ties keep their order, and NaN is
/// the greatest value.
void sort_rows(Work& work, const SortKeys& keys, int64_t* positions, int64_t wanted);

}  // namespace spool::detail::gpu
