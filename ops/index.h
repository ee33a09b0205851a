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

/// The same, but the element is overwritten. Where an index repeats, the last one wins, and has the gradient.
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Scalar& value);

/// A copy of `x`, with alpha times the slices of `source` along `dim` added to those that `index` names.
Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1);

/// The rows of `weight` that `indices` names, along a new last axis. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t padding_idx = -1);

/// int64, with a new last axis. -1 stands for one more class than the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

}  // namespace spool
