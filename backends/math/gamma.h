// lgamma, digamma and trigamma. Near a root any plain sum of terms cancels, so the roots are factored out.
#pragma once

#include <spool/backends/math/coefficients.h>
#include <spool/backends/math/exponential.h>
#include <spool/backends/math/trigonometry.h>

namespace spool::detail::math {

/// For x > -1/2: its two roots times a fitted polynomial, or from a split point on, Stirling's series.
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

/// digamma(x + low) for x >= 0, where `low` is at most the rounding error of x. With d the distance from the root,
/// it is log(1 + d/2) + (d/x) (log 2 + rest). Both terms have the sign of d, and the rest is at most 0.01.
template <Real L>
SPOOL_INLINE L digamma_right(L x, L low) {
  using T = Element<L>;
  const L shift = low - kDigammaRootLow<T>;
  const L half = ((x - kDigammaRootHigh<T>)+shift) * T(0.5);
  const auto [n, f] = log_parts(fma(x, splat<L>(0.5), splat<L>(1 - kDigammaRootHigh<T> / 2)));
  const L logarithm = log_from_parts(LogParts<L>{n, select(n == 0, half, f)});

  const L near = min(splat<L>(kIsSingle<L> ? 0x1p25 : 0x1p54), x);  // the term has reached its limit by then
  const auto [above, below] = digamma_rest(near);
  const L d = (near - kDigammaRootHigh<T>)+shift;
  return fma(d, fma(below, splat<L>(kLn2<T>), above) / (near * below), logarithm);
}

/// For x > 0 whose square is in range: 1 / x^2 + 1 / (x + 1/2 + rest), where the rest is at most 0.11.
template <Real L>
SPOOL_INLINE L trigamma_right(L x) {
  const auto [above, below] = trigamma_rest(min(splat<L>(kIsSingle<L> ? 0x1p12 : 0x1p27), x));  // negligible by then
  return reciprocal_in_range(x * x) + quotient_in_range(below, fma(x, below, fma(below, splat<L>(0.5), above)));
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
