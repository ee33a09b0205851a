// Integer lanes are int64, and wrap round on overflow.
#pragma once

#include <spool/backends/math/formula.h>

namespace spool::detail::math {

template <class L, class Mask>
SPOOL_INLINE L one_where(Mask mask) {
  return select(mask, splat<L>(1), L{});
}

struct Add : Formula<KernelId::kAdd, 2, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return a + b;
  }
};

struct Sub : Formula<KernelId::kSub, 2, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return a - b;
  }
};

struct Mul : Formula<KernelId::kMul, 2, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return a * b;
  }
};

struct Div : Formula<KernelId::kDiv, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return a / b;
  }
};

struct Neg : Formula<KernelId::kNeg, 1, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return -x;
  }
};

struct Conj : Formula<KernelId::kConj, 1, kComplexes> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return conjugate(x);
  }
};

struct Abs : Formula<KernelId::kAbs, 1, kOrdered> {
  template <Real L>
  SPOOL_INLINE L operator()(L x) const {
    return abs(x);
  }
  SPOOL_INLINE int64_t operator()(int64_t x) const { return x < 0 ? -x : x; }
};

/// NaN gives 0, as in PyTorch.
struct Sign : Formula<KernelId::kSign, 1, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return one_where<L>(x > 0) - one_where<L>(x < 0);
  }
};

struct Floor : Formula<KernelId::kFloor, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return floor(x);
  }
};

struct Ceil : Formula<KernelId::kCeil, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return -floor(-x);
  }
};

struct Round : Formula<KernelId::kRound, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return round(x);
  }
};

struct Trunc : Formula<KernelId::kTrunc, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return times_sign(floor(abs(x)), x);
  }
};

struct Minimum : Formula<KernelId::kMinimum, 2, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return select(is_nan(a), a, min(a, b));
  }
};

struct Maximum : Formula<KernelId::kMaximum, 2, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return select(is_nan(a), a, max(a, b));
  }
};

struct Clamp : Formula<KernelId::kClamp, 3, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L low, L high) const {
    return Minimum{}(Maximum{}(x, low), high);
  }
};

struct Relu : Formula<KernelId::kRelu, 1, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return max(L{}, x);
  }
};

template <KernelId Id, bool Marks>
struct ReluGradOf : Formula<Id, 2, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L y, L g) const {
    return select(y <= 0, Marks ? final_zero<L>() : L{}, g);
  }
};
using ReluGrad = ReluGradOf<KernelId::kReluGrad, false>;
using MarkedReluGrad = ReluGradOf<KernelId::kMarkedReluGrad, true>;

struct Eq : Formula<KernelId::kEq, 2, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return one_where<L>(a == b);
  }
};

struct Ne : Formula<KernelId::kNe, 2, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return one_where<L>(a != b);
  }
};

struct Lt : Formula<KernelId::kLt, 2, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return one_where<L>(a < b);
  }
};

struct Le : Formula<KernelId::kLe, 2, kOrdered> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return one_where<L>(a <= b);
  }
};

struct IsFinite : Formula<KernelId::kIsFinite, 1, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return one_where<L>(is_finite(x));
  }
};

struct Where : Formula<KernelId::kWhere, 3, kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L condition, L a, L b) const {
    return select(condition != L{}, a, b);
  }
};

struct Lerp : Formula<KernelId::kLerp, 3, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L start, L end, L weight) const {
    const L rest = splat<L>(1) - weight;
    const L span = end - start;
    // Measured from the nearer end, so that both ends are reached exactly.
    L result;
    if constexpr (Real<L>) {
      const auto near_start = abs(weight) < Element<L>(0.5);
      result = fma(select(near_start, weight, -rest), span, select(near_start, start, end));
    } else {
      result = abs(weight) < 0.5 ? start + weight * span : end - rest * span;
    }
    const auto hard = !is_finite(result);
    if (!any(hard)) [[likely]]
      return result;
    // The span overflowed, or an end is infinite, and then outweighs a finite one whose share overflows.
    const L from_start = select(is_finite(start) && !is_finite(end) && weight != L{}, L{}, chain(rest, start));
    const L from_end = select(is_finite(end) && !is_finite(start) && rest != L{}, L{}, chain(weight, end));
    const L half = splat<L>(0.5);  // or with no fused multiply-add, the product alone overflowed
    return select(hard, select(is_finite(span), (start * half + weight * half * span) / half, from_start + from_end),
                  result);
  }
};

struct LerpGrad : Formula<KernelId::kLerpGrad, 4, kFields, kCheap, 3> {
  static constexpr bool kMayBeSummed = true;

  template <class L>
  SPOOL_INLINE Several<L, 3> operator()(L start, L end, L weight, L g) const {
    const L span = end - start;
    L by_weight = chain(g, conjugate(span));
    const auto hard = !is_finite(span);
    if (any(hard)) [[unlikely]] {
      const L half = splat<L>(0.5);
      by_weight = select(hard, chain(g, conjugate(end * half - start * half)) / half, by_weight);
    }
    return {{chain(g, conjugate(splat<L>(1) - weight)), chain(g, conjugate(weight)), by_weight}};
  }
};

using ArithmeticFormulas =
    FormulaList<Add, Sub, Mul, Div, Neg, Conj, Abs, Sign, Floor, Ceil, Round, Trunc, Minimum, Maximum, Clamp, Relu,
                ReluGrad, MarkedReluGrad, Eq, Ne, Lt, Le, IsFinite, Where, Lerp, LerpGrad>;

}  // namespace spool::detail::math
