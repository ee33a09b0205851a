// Special functions with a closed form. Integer inputs give float32, and a value outside the domain gives NaN.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

Tensor erf(const Tensor& x);
Tensor erfc(const Tensor& x);
Tensor erfinv(const Tensor& x);

/// The standard normal distribution function, and its logarithm.
Tensor ndtr(const Tensor& x);
Tensor log_ndtr(const Tensor& x);

/// log(x / (1 - x)). With `eps`, x is first clamped to [eps, 1 - eps].
Tensor logit(const Tensor& x, std::optional<double> eps = {});

/// x log(y) and x log(1 + y), but 0 where x is 0 and y is not NaN.
Tensor xlogy(const Tensor& x, const Tensor& y);
Tensor xlogy(const Scalar& x, const Tensor& y);
Tensor xlogy(const Tensor& x, const Scalar& y);
Tensor xlog1py(const Tensor& x, const Tensor& y);
Tensor xlog1py(const Scalar& x, const Tensor& y);
Tensor xlog1py(const Tensor& x, const Scalar& y);

/// log(exp(a) + exp(b)).
Tensor logaddexp(const Tensor& a, const Tensor& b);
Tensor logaddexp(const Tensor& a, const Scalar& b);
/// log(1 - exp(x)), for x <= 0.
Tensor log1mexp(const Tensor& x);

}  // namespace spool
