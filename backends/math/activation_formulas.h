// Activations and losses of one element, each in one pass, and their gradients in another.
#pragma once

#include <spool/backends/math/exponential.h>
#include <spool/backends/math/formula.h>

namespace spool::detail::math {

/// sigmoid(x) and sigmoid(-x), each with all its digits.
template <class L>
struct Chances {
  L yes, no;
};

template <Real L>
SPOOL_INLINE Chances<L> chances_of(L x) {
  const L e = exp_of_negative(-abs(x));
  const L more = 1 / (e + 1);
  const L less = e * more;
  return {select(x < 0, less, more), select(x < 0, more, less)};
}

struct LeakyRelu : Formula<KernelId::kLeakyRelu, 2, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L slope) const {
    return select(x > 0, x, x * slope);
  }
};

struct LeakyReluGrad : Formula<KernelId::kLeakyReluGrad, 3, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g, L slope) const {
    return select(x > 0, g, chain(g, slope));
  }
};

template <class T>
struct PreparedElu {
  T scale, below_zero, of_input;

  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return select(x > 0, x * scale, expm1(min(L{}, x) * of_input) * below_zero);
  }
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    return chain(g, select(x > 0, splat<L>(scale), exp(min(L{}, x) * of_input) * (below_zero * of_input)));
  }
};

/// With a second input, it is the gradient.
template <KernelId Id, int Inputs>
struct EluFormula : Formula<Id, Inputs, kReals, kModerate> {
  template <class Self, class T>
  static PreparedElu<T> prepare(const Attributes& attributes) {
    const auto [alpha, scale, of_input] = attributes.as<EluScales>();
    return {T(scale), T(alpha * scale), T(of_input)};
  }
};
using Elu = EluFormula<KernelId::kElu, 1>;
using EluGrad = EluFormula<KernelId::kEluGrad, 2>;

struct Silu : Formula<KernelId::kSilu, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return chain(sigmoid(x), x);
  }
};

struct SiluGrad : Formula<KernelId::kSiluGrad, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    const Chances<L> p = chances_of(x);
    return chain(g, p.yes * fma(clamp(x, -kExpRange<L>, kExpRange<L>), p.no, splat<L>(1)));
  }
};

/// How far x is inside the bounds.
struct Margin : Formula<KernelId::kMargin, 3, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L low, L high) const {
    const L above = x - low;
    return select(is_nan(above), above, min(above, high - x));
  }
};

struct Hardsigmoid : Formula<KernelId::kHardsigmoid, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return (clamp(x, -3, 3) + 3) / 6;
  }
};

/// `flat` is the zero for where the function is flat, which may be a final one.
struct HardsigmoidGrad : Formula<KernelId::kHardsigmoidGrad, 3, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g, L flat) const {
    return select(abs(x) >= 3, flat, chain(g, splat<L>(Element<L>(1.0 / 6))));
  }
};

struct Hardswish : Formula<KernelId::kHardswish, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return select(abs(x) >= 3, max(L{}, x), x * (x + 3) / 6);
  }
};

struct HardswishGrad : Formula<KernelId::kHardswishGrad, 3, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g, L flat) const {
    return select(x <= -3, flat, select(x >= 3, g, chain(g, (x + Element<L>(1.5)) / 3)));
  }
};

/// A square up to the width, and straight from there, over a divisor.
struct Huber : Formula<KernelId::kHuber, 3, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L gap, L width, L divisor) const {
    const L slope = min(width, abs(gap));
    return select(is_finite(slope), slope / divisor * fma(slope, splat<L>(-0.5), abs(gap)), slope);
  }
};

/// The cross entropy of the chance p, whose logarithms are cut off at -100.
struct BinaryLoss : Formula<KernelId::kBinaryLoss, 2, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L p, L y) const {
    const L lowest = splat<L>(-100);  // `max` keeps the NaN of a p outside [0, 1]
    return L{} - fma(y, max(lowest, log(p)), (1 - y) * max(lowest, log1p(-p)));
  }
};

/// Where a logarithm is cut off it keeps LibTorch's steep slope, or a wholly wrong p would never move. But a p that was
/// rounded to 0 or 1 may have been as far from it as the next normal number is, and gets no more than that one's slope.
/// The attributes are the Placement that p had.
struct BinaryLossGrad : Formula<KernelId::kBinaryLossGrad, 3, kDoubles, kModerate> {
  template <class T>
  struct Prepared {
    T slope_at_zero, slope_at_one;

    template <class L>
    SPOOL_INLINE L operator()(L p, L y, L g) const {
      const L down = select(p < T(3.720075976020836e-44), g * y * slope_at_zero, g * y / p);  // exp(-100)
      const L up = select(p == 1, g * (1 - y) * slope_at_one, g * (1 - y) / (1 - p));
      // A side with no weight has no part, even of an infinite g.
      const L both = select(y == 1, L{}, up) - select(y == 0, L{}, down);
      return select(g == 0, g, select(p < 0 || p > 1, splat<L>(Format<L>::kNan), unmarked(both)));
    }
  };

  template <class Self, class T>
  static Prepared<T> prepare(const Attributes& attributes) {
    const Dtype stored = attributes.as<Placement>().dtype;
    if (stored == kFloat16) return {T(0x1p14), T(0x1p11)};
    return {T(1e12), T(stored == kBFloat16 ? 0x1p8 : stored == kFloat32 ? 0x1p24 : 1e12)};
  }
};

/// y softplus(-x) + (1 - y) softplus(x).
struct LogitLoss : Formula<KernelId::kLogitLoss, 2, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L y) const {
    return softplus_rest(x) + chain(select(x < 0, y, 1 - y), abs(x));
  }
};

/// sigmoid(x) - y, arranged so that nothing cancels where y is 1.
struct LogitLossGrad : Formula<KernelId::kLogitLossGrad, 3, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L y, L g) const {
    const Chances<L> p = chances_of(x);
    return chain(g, (1 - y) * p.yes - y * p.no);
  }
};

using ActivationFormulas =
    FormulaList<LeakyRelu, LeakyReluGrad, Elu, EluGrad, Silu, SiluGrad, Margin, Huber, Hardsigmoid, HardsigmoidGrad,
                Hardswish, HardswishGrad, BinaryLoss, BinaryLossGrad, LogitLoss, LogitLossGrad>;

}  // namespace spool::detail::math
