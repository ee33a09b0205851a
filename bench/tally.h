// A lane that counts the vector operations which a formula of backends/math/ does on it.
#pragma once

#include <spool/backends/math/lane.h>

namespace spool::detail::math {

inline struct { double operations, divisions; } tally;

/// Of numbers, of their bits, or of masks.
template <class V>
struct Tallied {
  V vector;
};

template <class V>
struct LaneTraits<Tallied<V>> {
  using Element = math::Element<V>;
  using Bits = Tallied<math::Bits<V>>;
};

template <class V>
Tallied<V> counted(V result, const char* operation = "") {
  ++(*operation == '/' ? tally.divisions : tally.operations);
  return {result};
}

template <class V>
using NumberIn = std::remove_cvref_t<decltype(V{}[0])>;

// NOLINTBEGIN(bugprone-macro-parentheses)
/// A constant is made before the loop, and is free.
#define SPOOL_TALLY_CONSTANT(V)                           \
  template <>                                             \
  inline Tallied<V> splat<Tallied<V>>(Element<V> value) { \
    return {splat<V>(value)};                             \
  }

#define SPOOL_TALLY(op)                           \
  template <class V>                              \
  auto operator op(Tallied<V> x, Tallied<V> y) {  \
    return counted(x.vector op y.vector, #op);    \
  }                                               \
  template <class V>                              \
  auto operator op(Tallied<V> x, NumberIn<V> y) { \
    return counted(x.vector op y, #op);           \
  }                                               \
  template <class V>                              \
  auto operator op(NumberIn<V> x, Tallied<V> y) { \
    return counted(x op y.vector, #op);           \
  }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
SPOOL_TALLY_CONSTANT(Floats) SPOOL_TALLY_CONSTANT(Doubles)
SPOOL_TALLY(+) SPOOL_TALLY(-) SPOOL_TALLY(*) SPOOL_TALLY(/) SPOOL_TALLY(&) SPOOL_TALLY(|) SPOOL_TALLY(^) SPOOL_TALLY(<<)
SPOOL_TALLY(>>) SPOOL_TALLY(<) SPOOL_TALLY(<=) SPOOL_TALLY(>) SPOOL_TALLY(>=) SPOOL_TALLY(==) SPOOL_TALLY(!=)

// A sign or a negated mask is folded into the next instruction.
template <class V> Tallied<V> operator-(Tallied<V> x) { return {-x.vector}; }
template <class V> Tallied<V> operator!(Tallied<V> x) { return {~x.vector}; }
template <class V> Tallied<V> operator&&(Tallied<V> x, Tallied<V> y) { return x & y; }
template <class V> bool any(Tallied<V> mask) { return any(counted(mask.vector).vector); }
template <class V> Tallied<V> min(Tallied<V> a, Tallied<V> b) { return counted(min(a.vector, b.vector)); }
template <class V> Tallied<V> fma(Tallied<V> a, Tallied<V> b, Tallied<V> c) { return counted(fma(a.vector, b.vector, c.vector)); }
template <class M, class V> Tallied<V> select(Tallied<M> mask, Tallied<V> a, Tallied<V> b) { return counted(mask.vector ? a.vector : b.vector); }
// clang-format on

}  // namespace spool::detail::math
