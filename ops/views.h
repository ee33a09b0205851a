// Other shapes for the same elements. The results share them with the input, except where noted.
#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool {

/// One size may be -1. Copies if the strides allow no view.
Tensor reshape(const Tensor& x, IntArrayRef sizes);
/// The same, but a copy is an error.
Tensor view(const Tensor& x, IntArrayRef sizes);
/// Copies if the strides allow no view.
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);
/// Every `step`-th window of that size along `dim`, with its elements along a new last axis.
Tensor unfold(const Tensor& x, int64_t dim, int64_t size, int64_t step);
/// Splits that axis. One size may be -1.
Tensor unflatten(const Tensor& x, int64_t dim, IntArrayRef sizes);

Tensor squeeze(const Tensor& x);
Tensor squeeze(const Tensor& x, int64_t dim);
Tensor unsqueeze(const Tensor& x, int64_t dim);

/// Repeats axes of size 1, and adds axes in front. -1 keeps a size.
Tensor expand(const Tensor& x, IntArrayRef sizes);

Tensor permute(const Tensor& x, IntArrayRef dims);
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
/// Moves those axes to those places. The others keep their order.
Tensor movedim(const Tensor& x, IntArrayRef source, IntArrayRef destination);
/// For at most two axes.
Tensor t(const Tensor& x);

namespace detail {

/// `layout` over the storage of `x`, off the tape.
Tensor make_view(const Tensor& x, View layout);

}  // namespace detail

// Views of a part of a tensor. Their gradients add into that part of one accumulator, so N of them cost O(N).

/// Drops the axis. A negative index counts from the end.
Tensor select(const Tensor& x, int64_t dim, int64_t index);

/// As Python's x[start:end:step], for a positive step.
Tensor slice(const Tensor& x, int64_t dim = 0, std::optional<int64_t> start = {}, std::optional<int64_t> end = {},
             int64_t step = 1);

Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length);

/// Drops both axes and puts the diagonal last. A positive offset moves along `dim2`; past the edge it is empty.
Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);

/// The gradient of diagonal for an input of shape `sizes`: `g` on the diagonal and zero elsewhere, in any dtype.
Tensor diagonal_grad(IntArrayRef sizes, const Tensor& g, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);

}  // namespace spool
