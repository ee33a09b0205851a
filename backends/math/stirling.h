// Ratios of gamma functions, on dual numbers, in forms whose large terms are cancelled on paper.
#pragma once

#include <spool/backends/math/dual.h>

namespace spool::detail::math {

/// From here on, Stirling's series is good to the last bit with its eight terms.
inline constexpr double kStirlingFrom = 10;

/// B(2k + 2) / ((2k + 2) (2k + 1)) (DLMF 5.11.1).
SPOOL_INLINE double stirling_coefficient(int k) {
  constexpr double kCoefficients[] = {1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                                      1.0 / 1188, -691.0 / 360360, 1.0 / 156,  -3617.0 / 122400};
  return kCoefficients[k];
}

/// lgamma(x) less Stirling's formula.
template <class N>
SPOOL_RARE N stirling_rest(N x) {
  const N u = inverse(x);
  const N z = u * u;
  N series{};
  for (int k = 7; k >= 0; --k) series = series * z + stirling_coefficient(k);
  return series * u;
}

/// lgamma(1 + x) for x >= 0, with the digits that 1 + x would lose.
template <Real L>
SPOOL_RARE L lgamma1p(L x) {
  const L z = x + 1;
  const L near = x * (x - 1) * lgamma_core((z - kLgammaCentre<double>) / (z + kLgammaCentre<double>));
  return any(x > 3) ? select(x > 3, lgamma_right(max(splat<L>(4), z)), near) : near;
}
template <class N>
SPOOL_RARE Dual<N> lgamma1p(Dual<N> x) {
  return {lgamma1p(x.value), digamma(x.value + 1) * x.slope};
}

/// u - log(ratio), where ratio = 1 + u. Each is given, since each has digits where the other has none.
template <Real L>
SPOOL_RARE L deviance(L u, L ratio) {
  const auto is_near = u > -0.29 && u < 0.41;
  return any(!is_near) ? select(is_near, log_deficit(u), u - log(ratio)) : log_deficit(u);
}
template <class N>
SPOOL_RARE Dual<N> deviance(Dual<N> u, Dual<N> ratio) {
  return {deviance(u.value, ratio.value), u.value * (ratio.slope / ratio.value)};
}

/// lgamma(x + n) - lgamma(x), for 0 <= n <= x. Every term has a factor n, so a tiny one keeps its digits.
template <class N>
SPOOL_RARE N log_rising_by_little(N x, N n) {
  N excess{};  // of the product of 1 + n / (x + k) over 1
  for (int k = 0; k < kStirlingFrom && any(value_of(x) < kStirlingFrom); ++k) {
    const auto is_low = value_of(x) < kStirlingFrom;
    excess = select(is_low, excess + n / x * (excess + 1), excess);
    x = select(is_low, x + 1, x);
  }
  // The rest of Stirling's series at x + n and at x, by a divided difference in 1/x.
  const N u = inverse(x + n);
  const N v = inverse(x);
  N series{};
  N difference{};
  for (int k = 7; k >= 0; --k) {
    difference = difference * (u * u) + series;
    series = series * (v * v) + stirling_coefficient(k);
  }
  const N rest = n * u * v * (series + u * (u + v) * difference);
  return (x - 0.5) * log1p(n / x) + n * (log(x + n) - 1) - rest - log1p(excess);
}

template <class N>
SPOOL_RARE N log_rising_directly(N x, LaneIn<N> n) {
  using L = LaneIn<N>;
  const N low = x + min(L{}, n);
  const auto is_little = abs(n) <= value_of(low) && value_of(low) > 0;
  const N little = log_rising_by_little(select(is_little, low, constant<N>(kStirlingFrom)),
                                        variable<N>(select(is_little, abs(n), L{})));
  N result = select(n < 0, -little, little);
  if (any(!is_little)) result = select(is_little, result, lgamma(x + n) - lgamma(x));
  result = select(value_of(x) == Format<L>::kInfinity && n > -Format<L>::kInfinity,
                  variable<N>(n * Format<L>::kInfinity), result);
  return select(n == 0 && !is_nan(value_of(x)), N{}, result);
}

/// log|Gamma(x + n) / Gamma(x)|. Where both are left of 0, by reflection, whose sines cancel for a whole n.
template <class N>
SPOOL_INLINE N log_rising(N x, LaneIn<N> n) {
  const auto is_left = value_of(x) <= 0 && value_of(x) + n <= 0;
  const N result = log_rising_directly(select(is_left, -(x + n) + 1, x), n);
  if (!any(is_left)) return result;
  const auto fraction = [](N y) { return y - floor(value_of(y)); };
  const auto log_cosecant = [](N f) { return lgamma(f) + lgamma(-f + 1); };  // but for a constant
  const N sines = log_cosecant(fraction(fraction(x) + (n - floor(n)))) - log_cosecant(fraction(x));
  return select(is_left && n != floor(n), result + sines, result);
}

}  // namespace spool::detail::math
