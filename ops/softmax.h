#pragma once

#include <spool/core/tensor.h>

namespace spool {

Tensor softmax(const Tensor& x, int64_t dim);
Tensor log_softmax(const Tensor& x, int64_t dim);
Tensor logsumexp(const Tensor& x, IntArrayRef dims, bool keepdim = false);

namespace detail {

/// The gradients of softmax and log_softmax, from their results.
Tensor softmax_grad(const Tensor& y, const Tensor& g, int64_t dim);
Tensor log_softmax_grad(const Tensor& y, const Tensor& g, int64_t dim);

}  // namespace detail
}  // namespace spool
