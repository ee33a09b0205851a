// The products that gradient functions are written in. ops/common/chain_rule.h says what each does with a zero.
#pragma once

#include <spool/backends/math/formula.h>

namespace spool::detail::math {

struct Chain : Formula<KernelId::kChain, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L slope) const {
    return chain(g, conjugate(slope));
  }
};

struct ChainDiv : Formula<KernelId::kChainDiv, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L run) const {
    return select(g == L{}, kept_zero(g), unmarked(g / conjugate(run)));
  }
};

struct SteepChain : Formula<KernelId::kSteepChain, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L slope) const {
    return select(is_final_zero(g), g, unmarked(g * conjugate(slope)));
  }
};

struct SteepChainDiv : Formula<KernelId::kSteepChainDiv, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L run) const {
    return select(is_final_zero(g), g, unmarked(g / conjugate(run)));
  }
};

struct ChainNeg : Formula<KernelId::kChainNeg, 1, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g) const {
    return select(g == L{}, g, L{} - g);
  }
};

struct ChainConstant : Formula<KernelId::kChainConstant, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L factor) const {
    return select(factor == L{}, final_zero<L>(), chain(g, conjugate(factor)));
  }
};

/// A quotient that is zero though its divisor is finite has a numerator of zero.
struct ChainQuotient : Formula<KernelId::kChainQuotient, 3, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L quotient, L divisor) const {
    const L moving = SteepChainDiv{}(Chain{}(g, -quotient), divisor);
    return select(quotient == L{} && is_finite(divisor), final_zero<L>(), moving);
  }
};

struct ChainGradients : Formula<KernelId::kChainGradients, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return select(is_final_zero(a) || is_final_zero(b), final_zero<L>(), unmarked(a * conjugate(b)));
  }
};

struct ProductOrZero : Formula<KernelId::kProductOrZero, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return select(a == L{}, kept_zero(a), select(b == L{}, L{}, unmarked(a * conjugate(b))));
  }
};

struct MarkZeros : Formula<KernelId::kMarkZeros, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g, L is_flat) const {
    return select(g == L{} && is_flat != L{}, final_zero<L>(), unmarked(g));
  }
};

struct IsFinalZero : Formula<KernelId::kIsFinalZero, 1, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L g) const {
    return select(is_final_zero(g), splat<L>(1), L{});
  }
};

using ChainFormulas = FormulaList<Chain, ChainDiv, SteepChain, SteepChainDiv, ChainNeg, ChainConstant, ChainQuotient,
                                  ChainGradients, ProductOrZero, MarkZeros, IsFinalZero>;

}  // namespace spool::detail::math
