// Special functions of shape parameters. Arguments broadcast, and are in SciPy's order. All are computed in float64,
// and rounded once to the dtype of the result.
//
// Each has first and second derivatives in every argument. A derivative of zeta, or of an incomplete function or its
// inverse, that is past the second order and twice by a shape, is an error.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// Hurwitz's: the sum of (q + k)^-s, for s >= 1. A negative q needs an integer s.
Tensor zeta(const Tensor& s, const Tensor& q);
Tensor zeta(const Scalar& s, const Tensor& q);
Tensor zeta(const Tensor& s, const Scalar& q);

/// lgamma(x + n) - lgamma(x), without the cancellation.
Tensor log_rising_factorial(const Tensor& x, const Tensor& n);
Tensor log_rising_factorial(const Tensor& x, const Scalar& n);
/// log|B(a, b)|.
Tensor lbeta(const Tensor& a, const Tensor& b);
/// The log of the multivariate gamma function, for x >= (p - 1) / 2 and p from 1 to 65,536.
Tensor mvlgamma(const Tensor& x, int64_t p);

/// The regularised incomplete gamma function, and 1 less that.
Tensor igamma(const Tensor& a, const Tensor& x);
Tensor igammac(const Tensor& a, const Tensor& x);
/// The x at which they are p.
Tensor igammainv(const Tensor& a, const Tensor& p);
Tensor igammacinv(const Tensor& a, const Tensor& p);

/// The same for the incomplete beta function.
Tensor betainc(const Tensor& a, const Tensor& b, const Tensor& x);
Tensor betaincc(const Tensor& a, const Tensor& b, const Tensor& x);
Tensor betaincinv(const Tensor& a, const Tensor& b, const Tensor& p);

// The same, with numbers.
Tensor lbeta(const Scalar& a, const Tensor& b);
Tensor lbeta(const Tensor& a, const Scalar& b);
Tensor igamma(const Scalar& a, const Tensor& b);
Tensor igamma(const Tensor& a, const Scalar& b);
Tensor igammac(const Scalar& a, const Tensor& b);
Tensor igammac(const Tensor& a, const Scalar& b);
Tensor igammainv(const Scalar& a, const Tensor& b);
Tensor igammainv(const Tensor& a, const Scalar& b);
Tensor igammacinv(const Scalar& a, const Tensor& b);
Tensor igammacinv(const Tensor& a, const Scalar& b);
Tensor log_rising_factorial(const Scalar& a, const Tensor& b);
Tensor betainc(const Scalar& a, const Scalar& b, const Tensor& c);
Tensor betainc(const Tensor& a, const Tensor& b, const Scalar& c);
Tensor betaincc(const Scalar& a, const Scalar& b, const Tensor& c);
Tensor betaincc(const Tensor& a, const Tensor& b, const Scalar& c);
Tensor betaincinv(const Scalar& a, const Scalar& b, const Tensor& c);
Tensor betaincinv(const Tensor& a, const Tensor& b, const Scalar& c);

namespace detail {

// For distributions. They take and give float64.

/// Of Gamma(a, 1) and of Beta(a, b), on their closed supports.
Tensor gamma_log_density(const Tensor& a, const Tensor& x);
Tensor beta_log_density(const Tensor& a, const Tensor& b, const Tensor& x);

/// `g` times how log x moves with `a` at a fixed igamma(a, x), to the precision of `dtype`. All have one shape.
Tensor log_gamma_quantile_grad(const Tensor& a, const Tensor& log_x, const Tensor& g, Dtype dtype);

}  // namespace detail
}  // namespace spool
