#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// With a dtype, `x` is cast to that first.
Tensor softmax(const Tensor& x, int64_t dim, std::optional<Dtype> dtype = {});
Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<Dtype> dtype = {});
Tensor logsumexp(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false);

namespace detail {

/// The gradients of softmax and log_softmax, from their results.
Tensor softmax_grad(const Tensor& y, const Tensor& g, int64_t dim);
Tensor log_softmax_grad(const Tensor& y, const Tensor& g, int64_t dim);

}  // namespace detail
}  // namespace spool

namespace spool::detail {

/// cross_entropy_loss of integer labels as one op, or undefined where no kernel suits. The arguments have been checked.
Tensor fused_cross_entropy(const Tensor& logits, int64_t axis, const Tensor& labels, const Tensor& weight,
                           int64_t reduction, int64_t ignore_index, double smoothing);

}  // namespace spool::detail
