// The steps of each scan, and the kinds of arithmetic that they are carried in. `a.then(b)` is the one step that does
// what the two do, and `none()` does nothing.
#pragma once

#include <spool/backends/cuda/kernels/pair_sum.h>
#include <spool/backends/math/scaled.h>

namespace spool::detail::gpu {

/// In an arithmetic, `product` is the usual one, and in `times` a zero wins over an infinity. One that
/// `kMayFail` shows whatever it loses at either end of its range as a result that is not finite.
template <class T>
struct Plain {
  using Number = Wide<T>;
  static constexpr bool kMayFail = false;

  SPOOL_DEVICE static Number lift(Number x) { return x; }
  SPOOL_DEVICE static Number lower(Number x) { return x; }
  SPOOL_DEVICE static Number product(Number a, Number b) { return a * b; }
  SPOOL_DEVICE static Number times(Number a, Number b) { return math::product_or_zero(a, b); }
};

/// For sums alone.
struct SummedPairs {
  using Number = PairSum;
  static constexpr bool kMayFail = false;

  SPOOL_DEVICE static Number lift(float x) { return PairSum::of(x); }
  SPOOL_DEVICE static float lower(Number x) { return x.value(); }
};

/// Pairs of floats, which have 48 bits (Dekker, 1971). A product so small that it loses some of them turns into NaN.
struct Pairs {
  struct Number {
    float high, low;

    SPOOL_DEVICE Number operator+(Number other) const {
      const math::Sum<float> highs = two_sum(high, other.high);
      const math::Sum<float> sum = math::exact_sum(highs.high, highs.low + (low + other.low));
      return {sum.high, sum.low};
    }
  };
  static constexpr bool kMayFail = true;

  SPOOL_DEVICE static Number lift(float x) { return {x, 0}; }
  SPOOL_DEVICE static float lower(Number x) { return x.high; }
  SPOOL_DEVICE static Number product(Number a, Number b) {
    const float rounded = a.high * b.high;
    // Subtracted and not added, so that a zero keeps its sign.
    const float excess = fmaf(-a.high, b.low, fmaf(-a.low, b.high, fmaf(-a.high, b.high, rounded)));
    const float high = rounded - excess;
    const bool is_lost = fabsf(rounded) < 0x1p-100F && a.high != 0 && b.high != 0;
    return {is_lost ? math::Format<float>::kNan : high, (rounded - high) - excess};
  }
  SPOOL_DEVICE static Number times(Number a, Number b) { return product(a, b); }
};

/// Doubles, in which a number so small that one more product could round it to zero turns into NaN.
struct Guarded {
  using Number = double;
  static constexpr bool kMayFail = true;

  SPOOL_DEVICE static double lift(float x) { return x; }
  SPOOL_DEVICE static double lift(double x) { return fabs(x) < 0x1p-480 && x != 0 ? math::Format<double>::kNan : x; }
  SPOOL_DEVICE static double lower(double x) { return x; }
  SPOOL_DEVICE static double product(double a, double b) { return lift(a * b); }
  SPOOL_DEVICE static double times(double a, double b) { return lift(a * b); }
};

/// Its operations are calls, which keeps these rare kernels small.
struct Careful {
  using Number = math::Scaled<double>;
  static constexpr bool kMayFail = false;

  SPOOL_RARE static Number lift(double x) { return Number(x); }
  SPOOL_RARE static double lower(Number x) { return x.value(); }
  SPOOL_RARE static Number product(Number a, Number b) { return a * b; }
  SPOOL_RARE static Number times(Number a, Number b) { return product_or_zero(a, b); }
};

template <class A, int Inputs, int Padding, bool Multiplies = true>
struct StepTraits {
  using Arithmetic = A;
  static constexpr int kInputs = Inputs;
  static constexpr int kPadding = Padding;  // the first input of a step that does nothing; the second is 0
  static constexpr bool kMultiplies = Multiplies;
};

/// Of cumsum.
template <class A>
struct Addend : StepTraits<A, 1, 0, false> {
  typename A::Number sum;

  template <class T>
  SPOOL_DEVICE static Addend of(T x, T /*second*/, bool /*exclusive*/) {
    return {{}, A::lift(x)};
  }
  SPOOL_DEVICE static Addend none() { return {{}, A::lift(0.0)}; }
  SPOOL_DEVICE Addend then(Addend next) const { return {{}, sum + next.sum}; }
  SPOOL_DEVICE auto result() const { return sum; }
};

/// Of cumprod.
template <class A>
struct Multiplier : StepTraits<A, 1, 1> {
  typename A::Number product;

  template <class T>
  SPOOL_DEVICE static Multiplier of(T x, T /*second*/, bool /*exclusive*/) {
    return {{}, A::lift(x)};
  }
  SPOOL_DEVICE static Multiplier none() { return {{}, A::lift(1.0)}; }
  SPOOL_DEVICE Multiplier then(Multiplier next) const { return {{}, A::product(product, next.product)}; }
  SPOOL_DEVICE auto result() const { return product; }
};

/// Of linear_scan: the map from e to factor e + term.
template <class A>
struct PushForward : StepTraits<A, 2, 1> {
  typename A::Number factor, term;

  template <class T>
  SPOOL_DEVICE static PushForward of(T a, T b, bool /*exclusive*/) {
    return {{}, A::lift(a), A::lift(b)};
  }
  SPOOL_DEVICE static PushForward none() { return {{}, A::lift(1.0), A::lift(0.0)}; }
  SPOOL_DEVICE PushForward then(PushForward next) const {
    return {{}, A::times(next.factor, factor), A::times(next.factor, term) + next.term};
  }
  SPOOL_DEVICE auto result() const { return term; }
};

/// Of cumprod_grad: the map from the sum that comes back to a step, to the sum that it passes further back.
template <class A>
struct PullBack : StepTraits<A, 2, 1> {
  using Number = typename A::Number;
  Number factor, term;

  template <class T>
  SPOOL_DEVICE static PullBack of(T x, T g, bool exclusive) {
    const Number lifted = A::lift(math::conjugate(x));
    return {{}, lifted, exclusive ? A::lift(g) : A::times(lifted, A::lift(g))};
  }
  SPOOL_DEVICE static PullBack none() { return {{}, A::lift(1.0), A::lift(0.0)}; }
  SPOOL_DEVICE Number operator()(Number later) const { return A::times(factor, later) + term; }
  SPOOL_DEVICE PullBack then(PullBack next) const { return {{}, A::times(factor, next.factor), (*this)(next.term)}; }
};

/// The factor of a PullBack alone, which needs no gradient to be read.
template <class A>
struct FactorAlone : StepTraits<A, 1, 1> {
  typename A::Number factor;

  template <class T>
  SPOOL_DEVICE static FactorAlone of(T x, T /*second*/, bool /*exclusive*/) {
    return {{}, A::lift(math::conjugate(x))};
  }
  SPOOL_DEVICE static FactorAlone none() { return {{}, A::lift(1.0)}; }
  SPOOL_DEVICE FactorAlone then(FactorAlone next) const { return {{}, A::times(factor, next.factor)}; }
};

}  // namespace spool::detail::gpu
