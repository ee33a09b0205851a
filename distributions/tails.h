// What the tails and quantiles of the families are made of.
#pragma once

#include <spool/distributions/family.h>
#include <spool/ops/compare.h>

namespace spool::detail {

/// `where`, for a branch that is seldom taken. It is not computed if the host can see at once that nothing takes it.
template <class Rare>
Tensor where_rarely(const Tensor& condition, const Rare& rare, const Tensor& usual) {
  return is_surely_within(condition, 0, 0) ? usual : where(condition, rare(), usual);
}

/// log(chance), where `rest` is 1 - chance.
Tensor log_chance(const Tensor& chance, const Tensor& rest);

/// A number with its logarithm, which goes on where the number underflows.
struct Logged {
  Tensor value, logarithm;
};

/// log igamma(a, x), or log igammac. In float64, as are the next three.
Tensor log_gamma_tail(const Tensor& a, const Logged& x, bool is_upper);
/// log betainc(a, b, x), where y is 1 - x. The upper tail is that of (b, a, y, x).
Tensor log_beta_tail(const Tensor& a, const Tensor& b, const Logged& x, const Logged& y);
/// log(a B(a, b)). Next to 0, betainc(a, b, x) is x^a over its exponential.
Tensor log_beta_divisor(const Tensor& a, const Tensor& b);
/// logit(betaincinv(a, b, p)), which has the digits of both x and 1 - x.
Tensor beta_quantile_logit(const Tensor& a, const Tensor& b, const Tensor& p);

/// The icdf of a count, by a search of its cdf. `top` is the greatest count that has a chance.
Tensor count_quantile(const Given& given, const Tensor& p, const Tensor& top);

}  // namespace spool::detail
