// The functions of shape parameters that take an iteration. Here they meet the boundaries of their domains.
#pragma once

#include <spool/backends/math/samplers.h>
#include <spool/backends/math/zeta.h>

namespace spool::detail::math {

/// `Self` is an aggregate of this alone.
template <KernelId Id, int Inputs>
struct ShapeFormula : Formula<Id, Inputs, kDoubles, kIterative> {
  Orders orders;
  bool is_upper;
  double tolerance;

  template <class Self, class T>
  static Self prepare(const Attributes& attributes) {
    const auto tail = attributes.as<Tail>();
    return {{{}, {static_cast<int>(tail.orders[0]), static_cast<int>(tail.orders[1])}, tail.is_upper, tail.tolerance}};
  }

  /// On a boundary the lower tail is 0 or 1, and flat. Where it could be either, or is undefined, it is NaN.
  template <Real L, class Mask>
  SPOOL_INLINE L with_limits(L inside, Mask is_valid, Mask is_zero, Mask is_one) const {
    const L limit = orders.first + orders.second > 0 ? L{} : select(is_upper ? is_zero : is_one, splat<L>(1), L{});
    return select(is_valid && !(is_zero && is_one), select(is_zero || is_one, limit, inside),
                  splat<L>(Format<L>::kNan));
  }
};

inline constexpr double kEndless = Format<double>::kInfinity;

struct ZetaFormula : ShapeFormula<KernelId::kZeta, 2> {
  template <class L>
  SPOOL_INLINE L operator()(L s, L q) const {
    const L inside = orders.derivative(min(splat<L>(0x1p500), s), q, [&](auto order, auto) {
      return zeta_right(order, select(q < 0, 1 - q, q), is_coarse(tolerance));
    });
    const auto is_pole = q <= 0 && q == round(q);
    if (orders.first > 0) {  // by s: each derivative has the other sign at s = 1, and grows with q^-s
      const L limit = select(s == 1, splat<L>(orders.first == 1 ? -kEndless : kEndless), splat<L>(kEndless));
      const L found = select(s == 1 || (!is_finite(inside) && q < 1), limit, select(q == kEndless, L{}, inside));
      return select(s >= 1 && q >= 0, found, splat<L>(Format<L>::kNan));
    }
    const L found = any(q < 0)
                        ? select(q < 0, zeta_left(min(splat<L>(0x1p500), s), q, inside, is_coarse(tolerance)), inside)
                        : inside;
    const auto is_defined = s >= 1 && q > -kEndless && (q > 0 || is_pole || s == round(s));
    return select(is_defined, select(s == 1 || is_pole, splat<L>(kEndless), select(q == kEndless, L{}, found)),
                  splat<L>(Format<L>::kNan));
  }
};

struct LogRising : ShapeFormula<KernelId::kLogRising, 2> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L n) const {
    return orders.derivative(x, n, [&](auto start, auto) { return log_rising(start, n); });
  }
};

struct Igamma : ShapeFormula<KernelId::kIgamma, 2> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L x) const {
    const auto is_valid = a >= 0 && x >= 0;
    const auto is_zero = x == 0 || a == kEndless;
    const auto is_one = x == kEndless || (a == 0 && x == 0);
    const auto is_inside = is_valid && !is_zero && !is_one;
    const L one = splat<L>(1);
    const L inside = orders.derivative(select(is_inside, a, one), one, [&](auto shape, auto) {
      const auto tails = tails_at(GammaPoint<decltype(shape)>{shape, select(is_inside, x, one)}, tolerance);
      return is_upper ? tails.upper : tails.lower;
    });
    return with_limits(inside, is_valid, is_zero, is_one);
  }
};

struct Betainc : ShapeFormula<KernelId::kBetainc, 3> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b, L x) const {
    const auto is_valid = a >= 0 && b >= 0 && x >= 0 && x <= 1 && a + b > 0;
    const auto is_zero = x == 0 || (a == kEndless && x < 1);
    const auto is_one = x == 1 || (b == kEndless && x > 0);
    const auto is_inside = is_valid && !is_zero && !is_one;
    const L half = splat<L>(0.5);
    const L place = select(is_inside, x, half);
    const L inside =
        orders.derivative(select(is_inside, a, half), select(is_inside, b, half), [&](auto first, auto second) {
          const auto tails = tails_at(BetaPoint<decltype(first)>{first, second, place, 1 - place}, tolerance);
          return is_upper ? tails.upper : tails.lower;
        });
    return with_limits(inside, is_valid, is_zero, is_one);
  }
};

struct IgammaInverse : ShapeFormula<KernelId::kIgammaInverse, 2> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L p) const {
    const auto is_inside = a > 0 && a < kEndless;
    const L shape = select(is_inside, a, splat<L>(1));
    const L x = solve_for_tail(p, is_upper, max(shape, splat<L>(0.5)), tolerance, [&](L r) {
      return GammaPoint<L>{shape, r};
    });
    return select(a >= 0 && p >= 0 && p <= 1, select(is_inside || p == 0 || p == 1, x, a), splat<L>(Format<L>::kNan));
  }
};

struct BetaincInverse : ShapeFormula<KernelId::kBetaincInverse, 3> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b, L p) const {
    const auto is_inside = a > 0 && b > 0 && a + b < kEndless;
    const L first = select(is_inside, a, splat<L>(1));
    const L second = select(is_inside, b, splat<L>(1));
    const L odds = solve_for_tail(p, is_upper, first / second, tolerance, [&](L r) {
      return BetaPoint<L>{first, second, r / (1 + r), 1 / (1 + r)};
    });
    const L r = select(is_inside || p == 0 || p == 1, odds, a / b);
    return select(a >= 0 && b >= 0 && p >= 0 && p <= 1, select(r == kEndless, splat<L>(1), r / (1 + r)),
                  splat<L>(Format<L>::kNan));
  }
};

/// At an end of the support the density goes as a power, which is 0 for a shape of 1.
template <Real L>
SPOOL_INLINE L log_density_at_end(L shape, L if_flat) {
  return select(shape == 1, if_flat, (1 - shape) * kEndless);
}

struct GammaLogDensity : ShapeFormula<KernelId::kGammaLogDensity, 2> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L x) const {
    const L inside = GammaPoint<L>{a, x}.weight(tolerance).logarithm() - log(x);
    const L found =
        select(x == 0, log_density_at_end(a, L{}), select(x == kEndless || a == kEndless, splat<L>(-kEndless), inside));
    return select(a >= 0, found, splat<L>(Format<L>::kNan));
  }
};

struct BetaLogDensity : ShapeFormula<KernelId::kBetaLogDensity, 3> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b, L x) const {
    const L inside = select(a + b == kEndless, splat<L>(-kEndless),
                            BetaPoint<L>{a, b, x, 1 - x}.weight(tolerance).logarithm() - log(x * (1 - x)));
    const L at_end = log_density_at_end(select(x == 0, a, b), log(select(x == 0, b, a)));
    return select(a >= 0 && b >= 0 && x >= 0 && x <= 1, select(x == 0 || x == 1, at_end, inside),
                  splat<L>(Format<L>::kNan));
  }
};

struct LogGammaDrawGrad : ShapeFormula<KernelId::kLogGammaDrawGrad, 3> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L log_x, L g) const {
    return chain(g, log_gamma_quantile_slope(a, log_x, tolerance));
  }
};

template <KernelId Id, int Parameters>
struct DrawFormula : Formula<Id, 1 + Parameters, kDoubles, kIterative> {
  Dice dice;

  template <class Self, class T>
  static Self prepare(const Attributes& attributes) {
    const auto [seed, counter] = attributes.as<RandomKey>();
    return {{{}, {seed, counter}}};
  }
};

struct LogGammaDraw : DrawFormula<KernelId::kLogGammaDraw, 1> {
  template <class L>
  SPOOL_INLINE L operator()(L index, L a) const {
    return draw_log_gamma(dice, index, a);
  }
};

struct PoissonDraw : DrawFormula<KernelId::kPoissonDraw, 1> {
  template <class L>
  SPOOL_INLINE L operator()(L index, L rate) const {
    return draw_poisson(dice, index, rate);
  }
};

struct BinomialDraw : DrawFormula<KernelId::kBinomialDraw, 2> {
  template <class L>
  SPOOL_INLINE L operator()(L index, L n, L p) const {
    return draw_binomial(dice, index, n, p);
  }
};

using ShapeFormulas =
    FormulaList<ZetaFormula, LogRising, Igamma, Betainc, IgammaInverse, BetaincInverse, GammaLogDensity, BetaLogDensity,
                LogGammaDrawGrad, LogGammaDraw, PoissonDraw, BinomialDraw>;

}  // namespace spool::detail::math
