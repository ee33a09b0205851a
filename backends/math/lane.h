// A lane is what a formula computes on: a vector of floats or doubles, or one number. Comparing lanes gives
// a mask, and formulas select with masks where scalar code would branch.
#pragma once

#ifdef SPOOL_CUDA_LANES
#include <spool/backends/math/thread.h>
#else
#include <spool/backends/math/vector.h>
#endif

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

namespace spool::detail::math {

template <class L>
struct LaneTraits {
  using Element = L;
  using Bits = std::conditional_t<sizeof(L) == 4, uint32_t, uint64_t>;
};

template <class L>
using Element = typename LaneTraits<L>::Element;
template <class L>
using Bits = typename LaneTraits<L>::Bits;

/// The type that long sums and products of T are carried in.
template <class T>
using Wide = std::conditional_t<std::same_as<T, float>, double, T>;

template <class L>
concept Real = std::floating_point<Element<L>>;
template <class L>
concept Vector = !std::same_as<L, Element<L>>;

template <class L>
inline constexpr bool kIsSingle = std::same_as<Element<L>, float>;
template <class L>
inline constexpr int kWidth = sizeof(L) / sizeof(Element<L>);  // NOLINT(bugprone-sizeof-expression)

/// The layout and limits of a lane's floating-point format.
template <Real L>
struct Format {
  using T = Element<L>;
  using Word = Bits<T>;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr Word kSign = Word{1} << (8 * sizeof(T) - 1);
  static constexpr Word kFraction = (Word{1} << kFractionBits) - 1;
  static constexpr T kLeastNormal = std::numeric_limits<T>::min();
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  static constexpr T kAllIntegers = T(Word{1} << kFractionBits);  // from here on, every value is an integer
};

template <class L>
SPOOL_INLINE L splat(Element<L> value) {
  if constexpr (Vector<L>) {
    return value - L{};
  } else {
    return value;
  }
}

template <class Mask, class L>
SPOOL_INLINE L select(Mask mask, L chosen, L otherwise) {
  return mask ? chosen : otherwise;
}

SPOOL_INLINE bool any(bool mask) { return mask; }

template <std::floating_point T>
SPOOL_INLINE T fma(T a, T b, T c) {
  if constexpr (kHasFma) {
    return std::fma(a, b, c);
  } else {
    return a * b + c;
  }
}

template <std::floating_point T>
SPOOL_INLINE T sqrt(T x) {
  return std::sqrt(x);
}

/// For operands and results that are normal numbers, which a GPU divides faster.
template <class N>
SPOOL_INLINE N quotient_in_range(N a, N b) {
  return a / b;
}
template <Real L>
SPOOL_INLINE L reciprocal_in_range(L x) {
  return 1 / x;
}

/// As the x86 instructions: `b` if either is NaN.
template <class L>
SPOOL_INLINE L min(L a, L b) {
  return a < b ? a : b;
}
template <class L>
SPOOL_INLINE L max(L a, L b) {
  return a > b ? a : b;
}

/// Keeps NaN.
template <Real L>
SPOOL_INLINE L clamp(L x, Element<L> low, Element<L> high) {
  return min(splat<L>(high), max(splat<L>(low), x));
}

template <Real L>
SPOOL_INLINE Bits<L> bits_of(L x) {
  return __builtin_bit_cast(Bits<L>, x);
}
template <Real L>
SPOOL_INLINE L from_bits(Bits<L> bits) {
  return __builtin_bit_cast(L, bits);
}

template <Real L>
SPOOL_INLINE L abs(L x) {
  return from_bits<L>(bits_of(x) & ~Format<L>::kSign);
}

/// `x` with its sign flipped where `other` has its sign bit set.
template <Real L>
SPOOL_INLINE L times_sign(L x, L other) {
  return from_bits<L>(bits_of(x) ^ (bits_of(other) & Format<L>::kSign));
}

template <class L>
SPOOL_INLINE auto is_nan(L x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <class L>
SPOOL_INLINE auto is_finite(L x) {
  if constexpr (Real<L>) {
    return abs(x) < Format<L>::kInfinity;
  } else if constexpr (std::same_as<L, Complex>) {
    return is_finite(x.real()) && is_finite(x.imag());
  } else {
    return true;
  }
}

template <class L>
SPOOL_INLINE L conjugate(L x) {
  if constexpr (std::same_as<L, Complex>) {
    return conj(x);
  } else {
    return x;
  }
}

/// To the nearest integer, and ties to even.
template <Real L>
SPOOL_INLINE L round(L x) {
  constexpr Element<L> kShift = Format<L>::kAllIntegers;
  const L size = abs(x);
  return select(size < kShift, times_sign((size + kShift) - kShift, x), x);
}

template <Real L>
SPOOL_INLINE L floor(L x) {
  const L nearest = round(x);
  return select(nearest > x, nearest - 1, nearest);
}

/// 2^(n + more), for an integer sum in the range of normal exponents.
template <Real L>
SPOOL_INLINE L power_of_two(L n, int more = 0) {
  using F = Format<L>;
  return from_bits<L>(bits_of(n + (F::kAllIntegers + Element<L>(F::kBias + more))) << F::kFractionBits);
}

/// x 2^n, for an integer n of up to twice that range.
template <Real L>
SPOOL_INLINE L times_power_of_two(L x, L n) {
  using F = Format<L>;
  const Bits<L> both = bits_of(n + (F::kAllIntegers + 2 * F::kBias));  // its low bits are the sum of two exponents
  const Bits<L> half = both >> 1;
  return x * from_bits<L>(half << F::kFractionBits) * from_bits<L>((both - half) << F::kFractionBits);
}

/// The exponent of a positive normal number.
template <Real L>
SPOOL_INLINE L exponent_of(L x) {
  constexpr Element<L> kShift = Format<L>::kAllIntegers;
  return from_bits<L>((bits_of(x) >> Format<L>::kFractionBits) | bits_of(kShift)) - (kShift + Format<L>::kBias);
}

/// A number held as a sum, for twice the precision.
template <class L>
struct Sum {
  L high, low;
};

/// For |a| >= |b|, or a = 0 (Dekker, 1971).
template <Real L>
SPOOL_INLINE Sum<L> exact_sum(L a, L b) {
  const L sum = a + b;
  return {sum, (a - sum) + b};
}

template <Real L>
SPOOL_INLINE Sum<L> exact_product(L a, L b) {
  const L product = a * b;
  if constexpr (kHasFma) {
    return {product, fma(a, b, -product)};
  } else {
    const auto halves = [](L x) {
      const L scaled = x * Element<L>(kIsSingle<L> ? 0x1p12 + 1 : 0x1p27 + 1);
      const L high = scaled - (scaled - x);
      return Sum<L>{high, x - high};
    };
    const Sum<L> p = halves(a);
    const Sum<L> q = halves(b);
    return {product, ((p.high * q.high - product) + p.high * q.low + p.low * q.high) + p.low * q.low};
  }
}

/// c0 + c2 z + c4 z^2 + ...
template <Real L, class... Rest>
SPOOL_INLINE L every_other_term(L z, double c0, double /*c1*/ = 0, Rest... rest) {
  const L first = splat<L>(Element<L>(c0));
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return fma(every_other_term(z, rest...), z, first);
  }
}

/// c0 + c1 x + c2 x^2 + ..., as two chains that run side by side.
template <Real L, class... Rest>
SPOOL_INLINE L polynomial(L x, double c0, double c1, Rest... rest) {
  const L z = x * x;
  L tail = every_other_term(z, c1, rest...);
  if constexpr (sizeof...(rest) > 0) tail = fma(every_other_term(z, rest...), x, tail);
  return fma(tail, x, splat<L>(Element<L>(c0)));
}

/// A quotient that is not yet divided, so that it can share a division.
template <class L>
struct Ratio {
  L above, below;
};

template <class L>
SPOOL_INLINE Element<L> lane_at(L lane, [[maybe_unused]] int i) {
  if constexpr (Vector<L>) {
    return lane[i];
  } else {
    return lane;
  }
}

template <class L>
SPOOL_INLINE void set_lane(L& lane, [[maybe_unused]] int i, Element<L> value) {
  if constexpr (Vector<L>) {
    lane[i] = value;
  } else {
    lane = value;
  }
}

/// Applies a scalar function to each element.
template <Real L, class Function>
SPOOL_RARE L each_element(L x, Function function) {
  for (int i = 0; i < kWidth<L>; ++i) set_lane(x, i, function(lane_at(x, i)));
  return x;
}

/// Evaluates `function(a, b)` on lanes of doubles, and rounds the result once.
template <Real L, class Function>
SPOOL_INLINE L in_double(L a, L b, const Function& function) {
  if constexpr (Vector<L> && kIsSingle<L>) {
    return by_halves(a, b, function);
  } else if constexpr (std::same_as<L, float>) {
    return static_cast<float>(function(double{a}, double{b}));
  } else {
    return function(a, b);
  }
}

// In a gradient, -0 is a final zero, and +0 one that arithmetic made; ops/common/chain_rule.h has the rules.

template <class L>
SPOOL_INLINE L final_zero() {
  return -L{};
}

template <class L>
SPOOL_INLINE auto is_final_zero(L g) {
  if constexpr (Real<L>) {
    return bits_of(g) == Format<L>::kSign;
  } else {
    return is_final_zero(g.real()) && is_final_zero(g.imag());
  }
}

/// Turns -0 into +0, and leaves any other number as it is.
template <class L>
SPOOL_INLINE L unmarked(L x) {
  return x + L{};
}

/// What a product makes of the zero `g`. It mixes the parts of a complex number, so one final part is not enough.
template <class L>
SPOOL_INLINE L kept_zero(L g) {
  if constexpr (Real<L>) {
    return g;
  } else {
    return select(is_final_zero(g), g, L{});
  }
}

/// a b, but a zero `a` stays zero, whatever `b` is.
template <class L>
SPOOL_INLINE L chain(L a, L b) {
  return select(a == L{}, kept_zero(a), unmarked(a * b));
}

/// a b, but zero where either is zero.
template <class L>
SPOOL_INLINE L product_or_zero(L a, L b) {
  return select(a == L{} || b == L{}, L{}, a * b);
}

}  // namespace spool::detail::math
