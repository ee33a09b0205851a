// lgamma and digamma. Near their roots any sum of terms cancels, so below a split point each is its roots
// times a fitted polynomial; above it, each is its asymptotic series, refitted for that range.
#pragma once

#include <spool/backends/math/coefficients.h>
#include <spool/backends/math/exponential.h>
#include <spool/backends/math/trigonometry.h>

namespace spool::detail::math {

/// For x > -1/2.
template <Real L>
SPOOL_INLINE L lgamma_right(L x) {
  using T = Element<L>;
  const auto large = x >= kLgammaSplit<T>;
  const auto small = x < T(0.5);  // lgamma(x) = lgamma(x + 1) - log|x|
  const L z = select(small, x + 1, x);
  const L log_x = log(abs(x));
  const L t = select(large, splat<L>(1), z - kLgammaCentre<T>) / select(large, x, z + kLgammaCentre<T>);
  L result = fma(x - T(0.5), log_x - 1, fma(t, lgamma_rest(t * t), splat<L>(kStirlingOffset<T>)));
  if (any(!large)) {
    const L roots = (x - 1) * select(small, x, x - 2);
    result = select(large, result, fma(roots, lgamma_core(t), select(small, -log_x, L{})));
  }
  return result;
}

template <Real L>
SPOOL_INLINE L lgamma(L x) {
  const auto reflected = x <= Element<L>(-0.5);
  const L right = lgamma_right(select(reflected, -x, x));
  if (!any(reflected)) return right;
  // Gamma(x) Gamma(-x) = -pi / (x sin(pi x)) (DLMF 5.5.3). The distance to the nearest pole is exact.
  const L distance = abs(x - round(x));
  const L left = -log(-x * sinpi_over_pi(distance)) - right;
  return select(reflected, select(distance > 0, left, splat<L>(Format<L>::kInfinity)), right);
}

/// digamma(x + low) for x >= 0, where `low` is at most the rounding error of x.
template <Real L>
SPOOL_INLINE L digamma_right(L x, L low) {
  using T = Element<L>;
  const auto large = x >= kDigammaSplit<T>;
  L result{};
  if (any(large)) {
    const L r = 1 / x;
    result = log(x, -r * fma(r, digamma_rest(r * r), splat<L>(0.5)));
  }
  if (any(!large)) {
    const L from_root = (x - kDigammaRootHigh<T>)+(low - kDigammaRootLow<T>);
    result = select(large, result, from_root * digamma_core(x - kDigammaSplit<T> / 2) / x);
  }
  return result;
}

/// NaN at the negative integers, where the two sides disagree; the sign of a zero picks a side.
template <Real L>
SPOOL_INLINE L digamma(L x) {
  using T = Element<L>;
  const auto reflected = x < 0;
  if (!any(reflected)) return digamma_right(x, L{});
  // digamma(x) = digamma(1 - x) - pi cot(pi x) (DLMF 5.5.4), with x reduced before it meets pi.
  const Sum<L> mirror = exact_sum(splat<L>(1), -x);
  const L right = digamma_right(select(reflected, mirror.high, x), select(reflected && x > -1, mirror.low, L{}));
  const L offset = x - round(x);
  const L distance = abs(offset);
  const L cotangent = kPiHigh<T> * sinpi_over_pi(T(0.5) - distance) / sinpi_over_pi(distance);
  return select(reflected, select(distance > 0, right - times_sign(cotangent, offset), splat<L>(Format<L>::kNan)),
                right);
}

}  // namespace spool::detail::math
