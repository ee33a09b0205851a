// The two tails of the gamma and beta distributions, on dual numbers. The gamma is a limit of the beta, so they share
// their methods. Whichever tail is small is computed directly, and the time is bounded for any argument:
//
// - near an end of the support, a power series (DLMF 8.7.1 and 8.17.7);
// - else below the gamma's mean a series of positive terms, and otherwise a continued fraction (DiDonato and Morris,
// "Algorithm 708", 1992, eq. 40, and Legendre's for the upper gamma);
// - near the mean of a large shape, where that would be slow, the same three deviations out, and quadrature back.
#pragma once

#include <spool/backends/math/stirling.h>

namespace spool::detail::math {

template <class N>
struct Tails {
  N lower, upper;

  SPOOL_INLINE static Tails of_lower(N tail) { return {tail, -tail + 1}; }
  SPOOL_INLINE Tails swapped_unless(MaskIn<N> keep) const {
    return {select(keep, lower, upper), select(keep, upper, lower)};
  }
  SPOOL_INLINE Tails or_else(MaskIn<N> keep, Tails other) const {
    return {select(keep, lower, other.lower), select(keep, upper, other.upper)};
  }
};

/// factor exp(exponent). A shape that may be tiny stays in the factor, where its derivatives do not cancel.
template <class N>
struct Weight {
  N factor, exponent;

  SPOOL_INLINE N value() const { return factor * exp(exponent); }
  SPOOL_INLINE N logarithm() const { return log(factor) + exponent; }
};

/// Adds `term(m)` to `total` in each active lane, until that no longer changes it or its derivatives.
template <class N, class Term>
SPOOL_INLINE N sum_terms(N total, MaskIn<N> active, double tolerance, Term term) {
  for (int m = 1; m < 400 && any(active); ++m) {
    const N next = term(static_cast<double>(m));
    total = select(active, total + next, total);
    active = active && norm_of(next) > tolerance * norm_of(total);
  }
  return total;
}

/// b0 + a1 / (b1 + a2 / ...), as a sum of the changes to every fourth convergent. Between those, Wallis's recurrences
/// need no division. They run on the denominators, and on what the numerators have over the convergent last reached.
template <class N, class Parts>
SPOOL_INLINE N continued_fraction(N first, MaskIn<N> active, double tolerance, Parts parts) {
  const LaneIn<N> scale = 1 / (abs(value_of(first)) + 1);  // of every part, so that four of them stay in range
  Ratio<N> before{variable<N>(1 / scale), N{}};
  return sum_terms(first, active, tolerance, [&](double block) {
    Ratio<N> last{N{}, constant<N>(1)};
    SPOOL_UNROLL
    for (int k = 3; k >= 0; --k) {
      const Ratio<N> part = parts(4 * block - k);
      const N a = part.above * scale * scale;
      const N b = part.below * scale;
      const Ratio<N> next{fma(b, last.above, a * before.above), fma(b, last.below, a * before.below)};
      before = last;
      last = next;
    }
    const N share = inverse(last.below);
    const N change = last.above * share;
    before = {(before.above - change * before.below) * share, before.below * share};
    return change;
  });
}

/// What divides x^a (1 - x)^b / B(a, b) to give the lower tail, below the mean. `gap` is a - (a + b) x.
template <class N>
SPOOL_RARE N lower_fraction(N a, N bx, LaneIn<N> x, N gap, MaskIn<N> active, double tolerance) {
  N next = inverse(a + 1);
  const N nx = a * x + bx;
  return continued_fraction(a * next * (gap + 1), active, tolerance, [&](double m) {
    const N fall = (bx - m * x) * next * m;
    const N rise = (nx + (m - 1) * x) * next;
    next = inverse(a + (2 * m + 1));
    return Ratio<N>{(a + (m - 1)) * fall * rise, fall + m + (a + m) * next * (gap + (1 + m * (2 - x)))};
  });
}

/// The log of 1 + a times the sum of (1 - b) (2 - b) ... (m - b) x^m / (m! (a + m)), for bx up to 2 and x up to 1/2.
template <class N>
SPOOL_RARE N log_end_series(N a, N bx, LaneIn<N> x, MaskIn<N> active, double tolerance) {
  N power = constant<N>(1);
  return log1p(a * sum_terms(N{}, active, tolerance, [&](double m) {
                 power = power * (bx * (-1 / m) + x);
                 return power * inverse(a + m);
               }));
}

/// Up to this variance, a series or fraction is short enough at the mean itself.
inline constexpr double kNarrow = 500;

/// Whether a tolerance is that of float32, or of less.
SPOOL_INLINE bool is_coarse(double tolerance) { return tolerance > 0x1p-40; }

/// The sum of x^k / ((a + 1) ... (a + k)), for a narrow shape. Eight terms at a time share one division.
template <class N>
SPOOL_RARE N gamma_series(N a, LaneIn<N> x, MaskIn<N> active, double tolerance) {
  const LaneIn<N> square = x * x;
  const LaneIn<N> eighth_power = (square * square) * (square * square);
  N term = constant<N>(1);
  return sum_terms(term, active, tolerance, [&](double m) {
    N below = a + (8 * m - 7);
    N above = variable<N>(x);
    LaneIn<N> power = x;
    SPOOL_UNROLL
    for (int k = 6; k >= 0; --k) {
      const N factor = a + (8 * m - k);
      power = power * x;
      above = fma(above, factor, variable<N>(power));
      below = below * factor;
    }
    const N share = term * inverse(below);
    term = share * eighth_power;
    return share * above;
  });
}

template <class N>
struct GammaPoint {
  using L = LaneIn<N>;
  N a;
  L x;
  N gap = a - x;

  SPOOL_INLINE L variance() const { return value_of(a); }  // of the gap
  SPOOL_INLINE L gap_per_x() const { return splat<L>(1); }
  SPOOL_INLINE L weight_per_density() const { return x; }
  SPOOL_INLINE GammaPoint moved(L step) const { return {a, x + step, gap - step}; }

  /// x^a exp(-x) / Gamma(a).
  SPOOL_RARE Weight<N> weight(double tolerance = 0) const {
    const auto is_large = value_of(a) >= (is_coarse(tolerance) ? kNarrow : kStirlingFrom);
    Weight<N> small{};
    if (any(!is_large)) small = {a, a * log(x) - x - lgamma1p(a)};
    if (!any(is_large)) return small;
    const N exponent = -(a * deviance(-gap / a, variable<N>(x) / a)) - stirling_rest(a);
    return {select(is_large, sqrt(a * (0.5 / kPiHigh<double>)), small.factor),
            select(is_large, exponent, small.exponent)};
  }

  /// Whether the lower tail is the one to compute. Just past the mean its series is still the faster.
  SPOOL_INLINE MaskIn<N> is_lower() const { return value_of(gap) > -1 || x < 2; }

  SPOOL_RARE N upper_fraction(MaskIn<N> active, double tolerance) const {
    return continued_fraction(-gap + 1, active, tolerance, [&](double m) {
      return Ratio<N>{(a - m) * m, -gap + (2 * m + 1)};
    });
  }

  /// What divides the weight to give that tail.
  SPOOL_INLINE N fraction(MaskIn<N> is_lower, MaskIn<N> active, double tolerance) const {
    const auto is_narrow = variance() <= kNarrow;
    N lower = a / gamma_series(a, x, active && is_lower && is_narrow, tolerance);
    if (any(!is_narrow))
      lower = select(is_narrow, lower,
                     lower_fraction(a, variable<N>(x), L{}, gap, active && is_lower && !is_narrow, tolerance));
    return select(is_lower, lower, upper_fraction(active && !is_lower, tolerance));
  }

  /// Where even the upper tail can be small.
  SPOOL_INLINE MaskIn<N> is_near_end() const { return x < 2 && value_of(a) < 1; }

  SPOOL_RARE Tails<N> tails_near_end(double tolerance) const {
    const N exponent = a * log(x) - lgamma1p(a) + log_end_series(a, variable<N>(x), L{}, is_near_end(), tolerance);
    return {exp(exponent), -expm1(exponent)};
  }
};

template <class N>
struct BetaPoint {
  using L = LaneIn<N>;
  N a, b;
  L x, y;  // they add up to 1, and the smaller is exact
  N gap = a * y - b * x;

  SPOOL_INLINE L variance() const { return value_of(a) * (value_of(b) / gap_per_x()); }
  SPOOL_INLINE L gap_per_x() const { return value_of(a) + value_of(b); }
  SPOOL_INLINE L weight_per_density() const { return x * y; }
  SPOOL_INLINE BetaPoint moved(L step) const { return {a, b, x + step, y - step, gap - (a + b) * step}; }
  SPOOL_INLINE BetaPoint mirrored_unless(MaskIn<N> keep) const {
    return {select(keep, a, b), select(keep, b, a), select(keep, x, y), select(keep, y, x), select(keep, gap, -gap)};
  }

  /// 1 / B(a, b), with the smaller shape as the factor.
  SPOOL_RARE Weight<N> normaliser() const {
    const auto is_ordered = value_of(a) <= value_of(b);
    const N least = select(is_ordered, a, b);
    return {least, log_rising_by_little(select(is_ordered, b, a), least) - lgamma1p(least)};
  }

  /// x^a y^b / B(a, b).
  SPOOL_RARE Weight<N> weight(double tolerance = 0) const {
    const auto is_large = min(value_of(a), value_of(b)) >= (is_coarse(tolerance) ? kNarrow : kStirlingFrom);
    Weight<N> small{};
    if (any(!is_large)) {
      const BetaPoint p = mirrored_unless(x <= y);
      small = normaliser();
      small.exponent = small.exponent + p.a * log(p.x) + p.b * log1p(-p.x);
    }
    if (!any(is_large)) return small;
    const N n = a + b;
    const N exponent = stirling_rest(n) - stirling_rest(a) - stirling_rest(b) - a * deviance(-gap / a, n * x / a) -
                       b * deviance(gap / b, n * y / b);
    return {select(is_large, sqrt(a * (b / n) * (0.5 / kPiHigh<double>)), small.factor),
            select(is_large, exponent, small.exponent)};
  }

  SPOOL_INLINE MaskIn<N> is_lower() const { return value_of(gap) > 0; }

  SPOOL_INLINE N fraction(MaskIn<N> is_lower, MaskIn<N> active, double tolerance) const {
    const BetaPoint p = mirrored_unless(is_lower);
    return lower_fraction(p.a, p.b * p.x, p.x, p.gap, active, tolerance);
  }

  SPOOL_INLINE MaskIn<N> is_near_end() const { return select(x <= y, value_of(b) * x, value_of(a) * y) < 2; }

  SPOOL_RARE Tails<N> tails_near_end(double tolerance) const {
    const BetaPoint p = mirrored_unless(x <= y);
    const Weight<N> scale = p.normaliser();
    const N exponent = p.a * log(p.x) + scale.exponent + log_end_series(p.a, p.b * p.x, p.x, is_near_end(), tolerance);
    const N tail = exp(exponent);
    const Tails<N> found = Tails<N>{tail, -expm1(exponent)}.or_else(value_of(p.a) <= value_of(p.b),
                                                                    Tails<N>::of_lower(tail * scale.factor / p.a));
    return found.swapped_unless(x <= y);
  }
};

/// For a point inside the support, and finite shapes.
template <template <class> class Point, class N>
SPOOL_RARE Tails<N> tails_at(const Point<N>& point, double tolerance) {
  using L = LaneIn<N>;
  const auto is_near_end = point.is_near_end();
  const Tails<N> near_end = any(is_near_end) ? point.tails_near_end(tolerance) : Tails<N>{};
  if (!any(!is_near_end)) return near_end;

  const L gap = value_of(point.gap);
  const auto is_lower = point.is_lower();
  const auto is_central = point.variance() > kNarrow && (gap * (1.0 / 9)) * gap < point.variance() && !is_near_end;
  L step{};
  if (any(is_central)) {
    const L reach = 3 * sqrt(point.variance());
    step = select(is_central, (gap - select(is_lower, reach, -reach)) / point.gap_per_x(), L{});
  }
  const Point<N> far = point.moved(step);
  const N weight = far.weight(tolerance).value();
  const auto has_weight = norm_of(weight) != 0;
  N tail = select(has_weight, weight / far.fraction(is_lower, !is_near_end && has_weight, tolerance), N{});
  for (int i = 0; i < kLegendreNodes && any(is_central); ++i) {
    const Node node = legendre_node(i);
    const Point<N> inner = point.moved(step * node.place);
    tail = select(is_central, tail + inner.weight().value() * (abs(step) * node.weight / inner.weight_per_density()),
                  tail);
  }
  return near_end.or_else(is_near_end, Tails<N>::of_lower(tail).swapped_unless(is_lower));
}

/// How log x moves with the shape, at a fixed tail of the gamma. That is a derivative of the tail over the weight, and
/// the weight is a factor of the tail, so it need not be computed.
template <Real L>
SPOOL_INLINE L log_gamma_quantile_slope(L a, L log_x, double tolerance) {
  const GammaPoint<Dual<L>> point{variable<Dual<L>>(a, 1), exp(log_x)};
  const L score = log_x - digamma(a + 1);
  const auto is_narrow = a <= kNarrow;
  // Three deviations past the mean, the series cancels ten bits, which the gradient of a random draw can spare.
  const auto is_lower = point.x < a + 2 + 3 * sqrt(a);
  const Dual<L> series = gamma_series(point.a, point.x, is_lower && is_narrow, tolerance / 16);
  L slope = -(series.value * score + series.slope) / a;
  if (any(!is_lower && is_narrow)) {
    const Dual<L> upper = inverse(point.upper_fraction(!is_lower && is_narrow, tolerance));
    slope = select(is_lower, slope, upper.value * (score + 1 / a) + upper.slope);
  }
  if (!any(!is_narrow)) return slope;
  return select(is_narrow, slope, -tails_at(point, tolerance).lower.slope / GammaPoint<L>{a, point.x}.weight().value());
}

/// The r > 0 at which one tail of `point_at(r)` is `target`, where r is x or its odds. The log of either tail is
/// concave in log r, so Newton's method converges; a bracket catches the steps that underflow.
template <Real L, class PointAt>
SPOOL_INLINE L solve_for_tail(L target, bool is_upper, L start, double tolerance, const PointAt& point_at) {
  constexpr double kLeast = 0x1p-1074;
  constexpr double kMost = 0x1p1023;
  const auto follows_lower = is_upper ? target > 0.5 : target <= 0.5;
  const L log_target = log(min(target, 1 - target));
  L r = clamp(start, kLeast, kMost);
  L low{};
  L high = splat<L>(Format<L>::kInfinity);
  const auto is_inside = min(target, 1 - target) > 0;
  auto active = is_inside;
  for (int round = 0; round < 150 && any(active); ++round) {
    const auto point = point_at(r);
    const L tail = tails_at(point, tolerance).swapped_unless(follows_lower).lower;
    const L miss = log(tail) - log_target;
    const L step = select(follows_lower, -miss, miss) * tail / point.weight().value();
    const auto is_too_high = select(follows_lower, miss, -miss) > 0;
    high = select(is_too_high, r, high);
    low = select(is_too_high, low, r);
    const L newton = clamp(r * exp(step), kLeast, kMost);
    const auto has_arrived = abs(miss) < 0x1p-30 || abs(step) < 0x1p-52;
    const L middle = sqrt(max(low, splat<L>(kLeast))) * sqrt(min(high, splat<L>(kMost)));
    L next = select(has_arrived || (newton > low && newton < high), newton, middle);
    next = select(high <= kLeast, L{}, select(low >= kMost, high, next));
    const L before = r;
    r = select(active && !is_nan(next), next, r);
    active = active && !has_arrived && r != before && r > 0 && r <= kMost;
  }
  return select(is_inside, r, select(follows_lower, L{}, splat<L>(Format<L>::kInfinity)));
}

}  // namespace spool::detail::math
