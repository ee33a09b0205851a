// The logarithm of the gamma function and its derivatives. Integer inputs give float32.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// log|Gamma(x)|: +inf at the poles and at both infinities.
Tensor lgamma(const Tensor& x);

/// -inf at +0, +inf at -0, and NaN at the negative integers.
Tensor digamma(const Tensor& x);

/// The n-th derivative of digamma, for any n >= 0. For n >= 1 a pole gives the limit from its right.
Tensor polygamma(int64_t n, const Tensor& x);

/// g digamma'(x), fused. The two broadcast.
Tensor digamma_grad(const Tensor& x, const Tensor& g);

/// g polygamma(n + 1, x), fused. The two broadcast.
Tensor polygamma_grad(int64_t n, const Tensor& x, const Tensor& g);

}  // namespace spool
