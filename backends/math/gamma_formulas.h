#pragma once

#include <spool/backends/math/formula.h>
#include <spool/backends/math/gamma.h>
#include <spool/backends/math/polygamma.h>

namespace spool::detail::math {

struct Lgamma : Formula<KernelId::kLgamma, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return lgamma(x);
  }
};

template <KernelId Id, bool IsSteep>
struct LgammaGradOf : Formula<Id, 2, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    const L result = unmarked(g * digamma(x));
    const auto is_tiny = abs(x) < Format<L>::kLeastNormal;  // digamma is -1 / x, which may overflow
    return select(IsSteep ? is_final_zero(g) : g == 0, g, any(is_tiny) ? select(is_tiny, 0 - g / x, result) : result);
  }
};
using LgammaGrad = LgammaGradOf<KernelId::kLgammaGrad, false>;
using SteepLgammaGrad = LgammaGradOf<KernelId::kSteepLgammaGrad, true>;

struct Digamma : Formula<KernelId::kDigamma, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return digamma(x);
  }
};

template <class T>
struct PreparedPolygamma {
  PolygammaOfOrder<T> weighted;
  bool is_steep;  // whether only a final zero stays zero at a pole

  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return weighted(x, splat<L>(1));
  }
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    if (weighted.is_usual(x)) [[likely]]
      return usual(x, g);
    const auto is_pole = x <= 0 && x == floor(x);
    const L zero = is_steep ? select(is_pole && !is_final_zero(g), splat<L>(Format<L>::kNan), g) : g;
    return select(g == 0, zero, unmarked(weighted(x, g)));
  }

  SPOOL_INLINE bool is_usual(T x) const { return weighted.is_usual(x); }
  SPOOL_INLINE T usual(T x) const { return weighted.usual(x, T{1}); }
  template <class L>
  SPOOL_INLINE L usual(L x, L g) const {
    return select(g == 0, g, unmarked(weighted.usual(x, g)));
  }
};

/// The gradient is the next order, weighted.
template <KernelId Id, int Derivative>
struct PolygammaFormula : Formula<Id, 1 + Derivative, kReals, kCostly> {
  template <class Self, class T>
  static PreparedPolygamma<T> prepare(const Attributes& attributes) {
    const auto [n, is_steep] = attributes.as<PolygammaOrder>();
    return {PolygammaOfOrder<T>(static_cast<uint64_t>(n) + Derivative), is_steep};
  }
};

using GammaFormulas =
    FormulaList<Lgamma, LgammaGrad, SteepLgammaGrad, Digamma, PolygammaFormula<KernelId::kPolygamma, 0>,
                PolygammaFormula<KernelId::kPolygammaGrad, 1>>;

}  // namespace spool::detail::math
