// Reductions that are composed of others. An empty list of axes means all of them.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

Tensor all(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false);
Tensor any(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false);

/// `unbiased` divides by one less than the count. Write `spool::std`, since the bare name is also a namespace's.
/// Where it is 0, so is its gradient.
Tensor var(const Tensor& x, IntArrayRef dims = {}, bool unbiased = true, bool keepdim = false);
Tensor std(const Tensor& x, IntArrayRef dims = {}, bool unbiased = true, bool keepdim = false);
template <std::same_as<bool> Bool>
Tensor var(const Tensor& x, Bool unbiased) {
  return var(x, {}, unbiased);
}
template <std::same_as<bool> Bool>
Tensor std(const Tensor& x, Bool unbiased) {
  return spool::std(x, {}, unbiased);
}

/// The covariances of the rows of a matrix, or the variance of a vector. It divides by the count less `correction`.
/// `fweights` says how often each column occurred, and `aweights` how much it counts.
Tensor cov(const Tensor& x, int64_t correction = 1, const Tensor& fweights = {}, const Tensor& aweights = {});

/// The p-norm of the elements as a vector, for any p, the infinities too. Only the result can overflow.
Tensor norm(const Tensor& x, const Scalar& p = 2, IntArrayRef dims = {}, bool keepdim = false);

}  // namespace spool
