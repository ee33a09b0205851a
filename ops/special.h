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
/// The inverse of ndtr.
Tensor ndtri(const Tensor& p);

/// log(x / (1 - x)). With `eps`, x is first clamped to [eps, 1 - eps].
Tensor logit(const Tensor& x, std::optional<double> eps = {});

/// x log(y) and x log(1 + y), but 0 where x is 0 and y is not NaN.
Tensor xlogy(const TensorOrScalar& x, const TensorOrScalar& y);
Tensor xlog1py(const TensorOrScalar& x, const TensorOrScalar& y);

/// log(exp(a) + exp(b)).
Tensor logaddexp(const TensorOrScalar& a, const TensorOrScalar& b);
/// log(1 - exp(x)), for x <= 0.
Tensor log1mexp(const Tensor& x);

// Special functions of shape parameters. Arguments broadcast, and are in SciPy's order. All are computed in float64,
// and rounded once to the dtype of the result.
//
// Each has first and second derivatives in every argument. A derivative of zeta, or of an incomplete function or its
// inverse, that is past the second order and twice by a shape, is an error.

/// Hurwitz's: the sum of (q + k)^-s, for s >= 1. A negative q needs an integer s.
Tensor zeta(const TensorOrScalar& s, const TensorOrScalar& q);

/// lgamma(x + n) - lgamma(x), without the cancellation.
Tensor log_rising_factorial(const TensorOrScalar& x, const TensorOrScalar& n);
/// log|B(a, b)|.
Tensor lbeta(const TensorOrScalar& a, const TensorOrScalar& b);
/// The log of the multivariate gamma function, for x >= (p - 1) / 2 and p from 1 to 65,536.
Tensor mvlgamma(const Tensor& x, int64_t p);

/// The regularised incomplete gamma function, and 1 less that.
Tensor igamma(const TensorOrScalar& a, const TensorOrScalar& x);
Tensor igammac(const TensorOrScalar& a, const TensorOrScalar& x);
/// The x at which they are p.
Tensor igammainv(const TensorOrScalar& a, const TensorOrScalar& p);
Tensor igammacinv(const TensorOrScalar& a, const TensorOrScalar& p);

/// The same for the incomplete beta function.
Tensor betainc(const TensorOrScalar& a, const TensorOrScalar& b, const TensorOrScalar& x);
Tensor betaincc(const TensorOrScalar& a, const TensorOrScalar& b, const TensorOrScalar& x);
Tensor betaincinv(const TensorOrScalar& a, const TensorOrScalar& b, const TensorOrScalar& p);

namespace detail {

// For distributions. They take and give float64.

/// Of Gamma(a, 1) and of Beta(a, b), on their closed supports.
Tensor gamma_log_density(const Tensor& a, const Tensor& x);
Tensor beta_log_density(const Tensor& a, const Tensor& b, const Tensor& x);

/// The x at which betainc(a, b, x) is p, or betaincc.
Tensor beta_tail_inverse(const Tensor& a, const Tensor& b, const Tensor& p, bool is_upper);

/// `g` times how log x moves with `a` at a fixed igamma(a, x), to the precision of `dtype`. All have one shape.
Tensor log_gamma_quantile_grad(const Tensor& a, const Tensor& log_x, const Tensor& g, Dtype dtype);

}  // namespace detail
}  // namespace spool
