// Picking by index tensors, which are int64 or int32. An index out of range is an error.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// The slices of `x` along `dim` that a vector of indices names.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index);

/// For dim 1: out[i][j] = x[i][index[i][j]].
Tensor gather(const Tensor& x, int64_t dim, const Tensor& index);

/// A copy of `x` where, for dim 1, out[i][index[i][j]] += source[i][j].
Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);

/// int64, with a new last axis. -1 stands for one more class than the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

}  // namespace spool
