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

struct LgammaGrad : Formula<KernelId::kLgammaGrad, 2, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    const L result = chain(g, digamma(x));
    const auto is_tiny = abs(x) < Format<L>::kLeastNormal && g != 0;  // digamma is -1 / x, which may overflow
    return any(is_tiny) ? select(is_tiny, -g / x, result) : result;
  }
};

struct Digamma : Formula<KernelId::kDigamma, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return digamma(x);
  }
};

template <class T>
struct PreparedPolygamma {
  PolygammaOfOrder<T> weighted;

  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return weighted(x, splat<L>(1));
  }
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    return select(g == 0, L{}, weighted(x, g));
  }

  SPOOL_INLINE bool is_usual(T x) const { return weighted.is_usual(x); }
  SPOOL_INLINE T usual(T x, T g = 1) const { return weighted.usual(x, g); }  // finite, so a zero stays zero
};

/// The gradient is the next order, weighted.
template <KernelId Id, int Derivative>
struct PolygammaFormula : Formula<Id, 1 + Derivative, kReals, kCostly> {
  template <class Self, class T>
  static PreparedPolygamma<T> prepare(const Attributes& attributes) {
    return {PolygammaOfOrder<T>(static_cast<uint64_t>(attributes.ints[0]) + Derivative)};
  }
};

using GammaFormulas = FormulaList<Lgamma, LgammaGrad, Digamma, PolygammaFormula<KernelId::kPolygamma, 0>,
                                  PolygammaFormula<KernelId::kPolygammaGrad, 1>>;

}  // namespace spool::detail::math
