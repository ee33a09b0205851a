#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// As in NumPy: a vector counts as a row or a column, and batch axes broadcast. Both must have one dtype.
Tensor matmul(const Tensor& a, const Tensor& b);

/// For two matrices only.
Tensor mm(const Tensor& a, const Tensor& b);

/// x weight' + bias, where `weight` is [out, in] and the last axis of `x` has size `in`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// beta x + alpha a b, for two matrices. With a beta of 0, a NaN in x does not count.
Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);

/// For two vectors, a matrix and a vector, and two stacks of matrices.
Tensor dot(const Tensor& a, const Tensor& b);
Tensor mv(const Tensor& a, const Tensor& b);
Tensor bmm(const Tensor& a, const Tensor& b);
/// a[i] b[j], of two vectors.
Tensor outer(const Tensor& a, const Tensor& b);

/// A copy of b for each element of a, times that element.
Tensor kron(const Tensor& a, const Tensor& b);
/// Of vectors of three elements along `dim`. The other axes broadcast.
Tensor linalg_cross(const Tensor& a, const Tensor& b, int64_t dim = -1);

}  // namespace spool
