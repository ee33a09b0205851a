// Cutting a tensor into parts, and laying its elements out anew.
#pragma once

#include <spool/core/tensor.h>
#include <spool/ops/pad.h>

#include <optional>
#include <string_view>

namespace spool {

/// Views. The last part may be shorter, and `chunk` may give fewer than it is asked for.
Tensors split(const Tensor& x, int64_t size, int64_t dim = 0);
Tensors split_with_sizes(const Tensor& x, IntArrayRef sizes, int64_t dim = 0);
Tensors chunk(const Tensor& x, int64_t chunks, int64_t dim = 0);
Tensors unbind(const Tensor& x, int64_t dim = 0);
/// So that `split(x, {2, 3})` works, and `split(x, 2)` still means a size.
inline Tensors split(const Tensor& x, std::initializer_list<int64_t> sizes, int64_t dim = 0) {
  return split_with_sizes(x, sizes, dim);
}
inline Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim = 0) {
  return split_with_sizes(x, sizes, dim);
}

/// Swaps the last two axes.
Tensor mT(const Tensor& x);  // NOLINT(readability-identifier-naming): LibTorch's name

/// Tiles `x` so many times along each axis, with new axes in front if there are more counts than axes.
Tensor repeat(const Tensor& x, IntArrayRef repeats);

/// Repeats each slice along `dim` in its place, or each element of the flattened tensor.
Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int64_t> dim = {});

/// Shifts along each of `dims`, and what falls off one end comes in at the other. With none, as if flattened.
Tensor roll(const Tensor& x, IntArrayRef shifts, IntArrayRef dims = {});

/// Views of each vector, spread over the grid of them all. "xy" swaps the first two axes of the grid.
Tensors meshgrid(const Tensors& vectors, std::string_view indexing = "ij");

/// From [..., C r r, H, W] to [..., C, H r, W r], and back.
Tensor pixel_shuffle(const Tensor& x, int64_t factor);
Tensor pixel_unshuffle(const Tensor& x, int64_t factor);

/// Zeros above, or below, that diagonal of the last two axes.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
Tensor triu(const Tensor& x, int64_t diagonal = 0);

/// The rows and the columns of the elements that those keep, as [2, count], in row-major order. int64 by default.
Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset = 0, const TensorOptions& options = {});
Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset = 0, const TensorOptions& options = {});

/// Square matrices, with the last axis of `x` on a diagonal.
Tensor diag_embed(const Tensor& x, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);
/// From a vector to a matrix, or back.
Tensor diag(const Tensor& x, int64_t diagonal = 0);
Tensor trace(const Tensor& x);

}  // namespace spool
