// polygamma(n, x) = (-1)^(n+1) n! zeta(n + 1, x) for n >= 1 (DLMF 25.11.12), in a time that does not depend
// on x and grows as log n. One formula for zeta runs on three kinds of number: plain lanes, Scaled ones where
// a power or n! leaves the range of the format, and Secants on the negative axis.
#pragma once

#include <spool/backends/math/gamma.h>
#include <spool/backends/math/scaled.h>

#include <bit>
#include <numbers>

namespace spool::detail::math {

/// A function's values at two points, and their difference. The difference follows rules of its own, and so
/// keeps its digits where the two values nearly agree.
template <class N>
struct Secant {
  N first, second, rise;

  SPOOL_INLINE friend Secant operator+(Secant a, Secant b) {
    return {a.first + b.first, a.second + b.second, a.rise + b.rise};
  }
  SPOOL_INLINE friend Secant operator*(Secant a, Secant b) {
    return {a.first * b.first, a.second * b.second, a.rise * b.second + a.first * b.rise};
  }
  SPOOL_INLINE friend Secant operator/(Secant a, Secant b) {
    const N quotient = a.first / b.first;
    return {quotient, a.second / b.second, (a.rise - quotient * b.rise) / b.second};
  }
};

template <Real L>
SPOOL_INLINE L constant_like(L /*like*/, Element<L> value) {
  return splat<L>(value);
}
template <Real L>
SPOOL_INLINE Scaled<L> constant_like(Scaled<L> /*like*/, double value) {
  return Scaled<L>(splat<L>(value));
}
template <class N, class T>
SPOOL_INLINE Secant<N> constant_like(Secant<N> like, T value) {
  return {constant_like(like.first, value), constant_like(like.first, value), constant_like(like.first, T{})};
}

template <class N>
requires(!Real<N>) SPOOL_INLINE N reciprocal_in_range(N x) { return constant_like(x, 1.0F) / x; }

template <class N>
SPOOL_INLINE N multiply_add(N a, N b, N c) {
  if constexpr (Real<N>) {
    return fma(a, b, c);
  } else {
    return a * b + c;
  }
}

/// What zeta(s, x) needs to know of s = n + 1, for a precision T.
///
/// Euler-Maclaurin (DLMF 2.10.1) adds kTerms terms of the series, then kCorrections Bernoulli terms at
/// w = x + kTerms. With m = 2 kCorrections + 2, the first term left out is at most 2 (m / (2 pi e kTerms))^m
/// of the result for every s and x, so both counts are fixed.
template <class T>
class Zeta {
 public:
  static constexpr int kTerms = sizeof(T) == 4 ? 4 : 8;
  static constexpr int kCorrections = sizeof(T) == 4 ? 4 : 9;

  explicit Zeta(uint64_t n)
      : s_(n + 1), top_bit_(std::bit_floor(s_)), real_s_(T(s_)), inverse_n_(T(1 / static_cast<double>(n))) {
    constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,    5.0 / 66,
                                     -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798};
    const double inverse_s = 1 / static_cast<double>(s_);
    double factor = 0.5;  // s (s + 1) ... (s + 2j) / (s^(2j + 1) (2j + 2)!)
    for (int j = 0; j < kCorrections; ++j) {
      corrections_[j] = T(kBernoulli[j] * factor);
      factor *= (1 + (2 * j + 1) * inverse_s) * (1 + (2 * j + 2) * inverse_s) / ((2 * j + 3) * (2 * j + 4));
    }
  }

  /// For x > 0.
  template <class N>
  SPOOL_INLINE N operator()(N x) const {
    if constexpr (Real<N>) {
      if (s_ == 2) return trigamma_right(x);
    }
    constexpr int kUnrolled = Real<N> ? kTerms + 1 : 1;
    N powers[kTerms + 1];
    for (int k = 0; k <= kTerms; k += kUnrolled) {
      N bases[kUnrolled];
      for (int i = 0; i < kUnrolled; ++i) bases[i] = x + constant_like(x, T(k + i));
      raise(bases, powers + k);
    }

    N sum = quotient_in_range(tail(x), powers[kTerms]);
    for (int k = kTerms - 1; k >= 0; --k) sum = sum + reciprocal_in_range(powers[k]);
    return sum;
  }

  /// zeta(s, x) for x < 0, from its distance to the nearest pole, which side of it x is on (+1 or -1) and 1 - x:
  /// the sum over all integers, less the terms that lie before x.
  template <class N>
  SPOOL_RARE N reflected(N distance, N side, N mirror) const {
    const N other = constant_like(distance, T(1)) - distance;
    const N gap = constant_like(distance, T(1)) - (distance + distance);
    const Secant<N> both = (*this)(Secant<N>{distance, other, gap});
    const N before = (*this)(mirror);
    return s_ % 2 == 0 ? both.first + both.second - before : before - side * both.rise;
  }

 private:
  /// The sum from w = x + kTerms on, times w^s.
  template <class N>
  SPOOL_INLINE N tail(N x) const {
    const N w = x + constant_like(x, T(kTerms));
    const N u = quotient_in_range(constant_like(x, real_s_), w);
    const N z = u * u;
    N series = constant_like(x, corrections_[kCorrections - 1]);
    for (int j = kCorrections - 2; j >= 0; --j) series = multiply_add(series, z, constant_like(x, corrections_[j]));
    return multiply_add(w, constant_like(x, inverse_n_), multiply_add(u, series, constant_like(x, T(0.5))));
  }

  /// Each to the power s, by squaring.
  template <int Count, class N>
  SPOOL_INLINE void raise(const N (&bases)[Count], N* powers) const {
    for (int i = 0; i < Count; ++i) powers[i] = bases[i];
    for (uint64_t bit = top_bit_ >> 1; bit != 0; bit >>= 1) {
      for (int i = 0; i < Count; ++i) powers[i] = powers[i] * powers[i];
      if ((s_ & bit) == 0) continue;
      for (int i = 0; i < Count; ++i) powers[i] = powers[i] * bases[i];
    }
  }

  uint64_t s_;
  uint64_t top_bit_;
  T real_s_;
  T inverse_n_;
  T corrections_[kCorrections];
};

/// n! as a fraction and a power of two: exact up to 20!, and from Stirling's series (DLMF 5.11.1) past that.
inline Scaled<double> factorial(uint64_t n) {
  if (n <= 20) {
    uint64_t product = 1;
    for (uint64_t k = 2; k <= n; ++k) product *= k;
    return Scaled<double>(static_cast<double>(product));
  }
  const auto x = static_cast<long double>(n);
  const long double z = 1 / (x * x);
  const long double rest = (1.0L / 12 - z * (1.0L / 360 - z * (1.0L / 1260 - z * (1.0L / 1680 - z / 1188)))) / x;
  const long double logarithm = x * (std::log(x) - 1) + std::log(2 * std::numbers::pi_v<long double> * x) / 2 + rest;
  const long double bits = logarithm * std::numbers::log2e_v<long double>;
  const long double whole = std::floor(bits);
  return Scaled<double>(static_cast<double>(std::exp2(bits - whole)), static_cast<double>(whole));
}

/// For any x and n, in Scaled doubles.
class ScaledPolygamma {
 public:
  explicit ScaledPolygamma(uint64_t n) : zeta_(n), factor_(n % 2 == 1 ? factorial(n) : -factorial(n)) {}

  /// (-1)^(n+1) n!
  Scaled<double> factor() const { return factor_; }

  /// A pole gives the limit from its right, as in PyTorch and SciPy.
  template <Real L>
  SPOOL_RARE L operator()(L x, L weight) const {
    using N = Scaled<L>;
    const L offset = x - round(x);
    const N factor = N(splat<L>(factor_.fraction), splat<L>(factor_.exponent)) * N(weight);
    L result{};
    if (any(!(x < 0))) result = (zeta_(N(x)) * factor).value();
    if (any(x < 0)) {
      const N left = zeta_.reflected(N(abs(offset)), N(times_sign(splat<L>(1), offset)), N(1 - x));
      result = select(x < 0, (left * factor).value(), result);
    }
    result = select(x <= 0 && offset == 0, factor.fraction * Format<L>::kInfinity, result);
    return select(x == Format<L>::kInfinity, factor.fraction * 0, result);
  }

 private:
  Zeta<double> zeta_;
  Scaled<double> factor_;
};

/// In plain lanes of T. What is out of their range goes on to doubles, and from those to Scaled doubles.
template <class T>
class PolygammaOfOrder {
 public:
  explicit PolygammaOfOrder(uint64_t n) : zeta_(n), wider_(n) {
    // Between these, every power and the result are normal numbers with a few bits to spare.
    const double room = Format<T>::kBias - 8;
    const double s = static_cast<double>(n) + 1;
    if (factor().exponent < room) {
      factor_ = T(factor().value());
      least_ = T(std::exp2((factor().exponent - room) / s));
      most_ = T(std::exp2(room / s) - Zeta<T>::kTerms);
    }
  }

  Scaled<double> factor() const { return wider_.factor(); }

  template <Real L>
  SPOOL_INLINE bool is_usual(L x) const {
    return !any(!(x >= least_ && x <= most_));
  }

  template <Real L>
  SPOOL_INLINE L usual(L x, L weight) const {
    return zeta_(x) * factor_ * weight;
  }

  /// weight * polygamma(n, x), which is right even where polygamma alone is out of range.
  template <Real L>
  SPOOL_INLINE L operator()(L x, L weight) const {
    if (is_usual(x)) [[likely]] {
      return usual(x, weight);
    }
    return anywhere(x, weight);
  }

 private:
  template <Real L>
  SPOOL_RARE L anywhere(L x, L weight) const {
    const auto negative = x < 0;
    const L offset = x - round(x);
    const L nearest = select(negative, abs(offset), x);
    const L farthest = select(negative, 1 - x, x);
    const auto easy = nearest >= least_ && farthest <= most_;
    L result{};
    if (any(easy && !negative)) result = zeta_(select(easy, nearest, splat<L>(1)));
    if (any(easy && negative)) {
      result = select(negative, zeta_.reflected(nearest, times_sign(splat<L>(1), offset), farthest), result);
    }
    result = result * factor_ * weight;
    return any(!easy) ? select(easy, result, in_double(x, weight, wider_)) : result;
  }

  Zeta<T> zeta_;
  std::conditional_t<sizeof(T) == 4, PolygammaOfOrder<double>, ScaledPolygamma> wider_;
  T factor_ = 0;
  T least_ = 1;
  T most_ = 0;
};

}  // namespace spool::detail::math
