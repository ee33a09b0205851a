// Views of a part of a tensor. Their gradients add into that part of one accumulator, so N of them cost O(N).
#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool {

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
