// Derivatives that have no closed form come from running a function's own series on dual numbers. A number N is a lane
// of doubles, a Dual of one for a first derivative, or a Dual of that for a second.
#pragma once

#include <spool/backends/math/gamma.h>

namespace spool::detail::math {

template <class N>
struct Dual {
  N value, slope;
};

template <class N>
struct NumberTraits {
  using Lane = N;
};
template <class N>
struct NumberTraits<Dual<N>> : NumberTraits<N> {};

template <class N>
using LaneIn = typename NumberTraits<N>::Lane;
template <class N>
using MaskIn = decltype(LaneIn<N>{} < LaneIn<N>{});
/// A lane or a scalar, which has no slope.
template <class C>
concept Constant = std::same_as<C, LaneIn<C>> &&(std::is_arithmetic_v<C> || Real<C>);

template <class N>
SPOOL_INLINE LaneIn<N> value_of(const N& x) {
  if constexpr (Constant<N>)
    return x;
  else
    return value_of(x.value);
}

/// The derivative of the highest order.
template <class N>
SPOOL_INLINE LaneIn<N> top_of(const N& x) {
  if constexpr (Constant<N>)
    return x;
  else
    return top_of(x.slope);
}

/// The sum of the sizes of all its parts.
template <class N>
SPOOL_INLINE LaneIn<N> norm_of(const N& x) {
  if constexpr (Constant<N>)
    return abs(x);
  else
    return norm_of(x.value) + norm_of(x.slope);
}

/// `x` as a number. Bit k of `seeds` says whether the k-th derivative, from the outermost, is taken by it.
template <class N>
SPOOL_INLINE N variable(LaneIn<N> x, unsigned seeds = 0) {
  if constexpr (Constant<N>) {
    return x;
  } else {
    using Inner = decltype(N::value);
    return {variable<Inner>(x, seeds >> 1), variable<Inner>(splat<LaneIn<N>>(seeds & 1))};
  }
}

template <class N>
SPOOL_INLINE N constant(double x) {
  return variable<N>(splat<LaneIn<N>>(x));
}

template <class Mask, class N>
SPOOL_INLINE Dual<N> select(Mask mask, Dual<N> a, Dual<N> b) {
  return {select(mask, a.value, b.value), select(mask, a.slope, b.slope)};
}

template <class N>
SPOOL_INLINE Dual<N> operator-(Dual<N> a) {
  return {-a.value, -a.slope};
}
template <class N>
SPOOL_INLINE Dual<N> operator+(Dual<N> a, Dual<N> b) {
  return {a.value + b.value, a.slope + b.slope};
}
template <class N>
SPOOL_INLINE Dual<N> operator-(Dual<N> a, Dual<N> b) {
  return {a.value - b.value, a.slope - b.slope};
}
template <class N>
SPOOL_INLINE Dual<N> operator*(Dual<N> a, Dual<N> b) {
  return {a.value * b.value, fma(a.slope, b.value, a.value * b.slope)};
}
template <class N>
SPOOL_INLINE Dual<N> fma(Dual<N> a, Dual<N> b, Dual<N> c) {
  return {fma(a.value, b.value, c.value), fma(a.slope, b.value, fma(a.value, b.slope, c.slope))};
}
template <class N>
SPOOL_INLINE Dual<N> operator/(Dual<N> a, Dual<N> b) {
  const N quotient = a.value / b.value;
  return {quotient, (a.slope - quotient * b.slope) / b.value};
}
template <class N, Constant C>
SPOOL_INLINE Dual<N> operator+(Dual<N> a, C c) {
  return {a.value + c, a.slope};
}
template <class N, Constant C>
SPOOL_INLINE Dual<N> operator-(Dual<N> a, C c) {
  return {a.value - c, a.slope};
}
template <class N, Constant C>
SPOOL_INLINE Dual<N> operator*(Dual<N> a, C c) {
  return {a.value * c, a.slope * c};
}

template <Real L>
SPOOL_INLINE L inverse(L x) {
  return 1 / x;
}
template <class N>
SPOOL_INLINE Dual<N> inverse(Dual<N> x) {
  const N value = inverse(x.value);
  return {value, -(value * x.slope) * value};
}

// These are calls, which keeps the code for second derivatives small.

/// Where it underflows, so does its slope, whatever that of the exponent is.
template <class N>
SPOOL_RARE Dual<N> exp(Dual<N> x) {
  const N value = exp(x.value);
  return {value, select(value_of(value) == 0, N{}, value * x.slope)};
}
template <class N>
SPOOL_RARE Dual<N> expm1(Dual<N> x) {
  return {expm1(x.value), exp(x).slope};
}
template <class N>
SPOOL_RARE Dual<N> log(Dual<N> x) {
  return {log(x.value), x.slope / x.value};
}
template <class N>
SPOOL_RARE Dual<N> log1p(Dual<N> x) {
  return {log1p(x.value), x.slope / (x.value + 1)};
}
template <class N>
SPOOL_RARE Dual<N> sqrt(Dual<N> x) {
  const N value = sqrt(x.value);
  return {value, x.slope / (value * 2)};
}
/// For a base that is constant.
template <Real L, class N>
SPOOL_RARE Dual<N> pow(L base, Dual<N> exponent) {
  const N value = pow(base, exponent.value);
  return {value, value * exponent.slope * log(base)};
}
template <Real L>
SPOOL_RARE Dual<L> digamma(Dual<L> x) {
  const L positive = trigamma_right(select(x.value > 0, x.value, 1 - x.value));
  const L sine = sinpi_over_pi(abs(x.value - round(x.value)));
  return {digamma(x.value), x.slope * select(x.value > 0, positive, 1 / (sine * sine) - positive)};
}
template <class N>
SPOOL_RARE Dual<N> lgamma(Dual<N> x) {
  return {lgamma(x.value), digamma(x.value) * x.slope};
}

/// Which derivative to take, by two arguments. Together the orders are at most 2.
struct Orders {
  int first, second;

  SPOOL_INLINE unsigned first_seeds() const { return (1U << first) - 1; }
  SPOOL_INLINE unsigned second_seeds() const { return ((1U << second) - 1) << first; }

  /// `function(a, b)` on the kind of number that these orders need.
  template <Real L, class Function>
  SPOOL_INLINE L derivative(L a, L b, const Function& function) const {
    using First = Dual<L>;
    using Second = Dual<First>;
    if (first + second == 0) return function(a, b);
    if (first + second == 1)
      return top_of(function(variable<First>(a, first_seeds()), variable<First>(b, second_seeds())));
    return top_of(function(variable<Second>(a, first_seeds()), variable<Second>(b, second_seeds())));
  }
};

}  // namespace spool::detail::math
