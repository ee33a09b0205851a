#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// As in NumPy: a vector counts as a row or a column, and batch axes broadcast. Both must have one dtype.
Tensor matmul(const Tensor& a, const Tensor& b);

/// For two matrices only.
Tensor mm(const Tensor& a, const Tensor& b);

/// x weight' + bias, where `weight` is [out, in] and the last axis of `x` has size `in`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace spool
