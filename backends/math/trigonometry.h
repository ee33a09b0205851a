#pragma once

#include <spool/backends/math/coefficients.h>
#include <spool/backends/math/lane.h>

namespace spool::detail::math {

/// x as a whole number of quarter turns, and the sine and cosine of what is left.
template <class L>
struct Angle {
  Bits<L> quarters;
  L sine, cosine;
  decltype(L{} < L{}) hard;  // needs more digits of pi than the reduction has
};

/// Cody and Waite's reduction: the first three parts of pi/2 multiply the count exactly.
template <Real L>
SPOOL_INLINE Angle<L> reduce_angle(L x) {
  using T = Element<L>;
  constexpr T kShift = Format<L>::kAllIntegers * 3 / 2;
  const L shifted = fma(x, splat<L>(2 / kPiHigh<T>), splat<L>(kShift));
  const L n = shifted - kShift;
  const L coarse = fma(n, splat<L>(-kHalfPi2<T>), fma(n, splat<L>(-kHalfPi1<T>), x));
  const L r = fma(n, splat<L>(-kHalfPi4<T>), fma(n, splat<L>(-kHalfPi3<T>), coarse));
  const L z = r * r;
  const auto hard =
      abs(n) >= T(kIsSingle<L> ? 0x1p12 : 0x1p23) || abs(r) < abs(n) * T(kIsSingle<L> ? 0x1p-36 : 0x1p-88);
  return {bits_of(shifted), select(x == 0, x, fma(r * z, sin_rest(z), r)),
          fma(z, fma(z, cos_rest(z), splat<L>(-0.5)), splat<L>(1)), hard};
}

template <Real L>
SPOOL_INLINE L sine_after_quarters(const Angle<L>& angle, Bits<L> quarters) {
  const L value = select((quarters & 1) != 0, angle.cosine, angle.sine);
  return times_sign(value, from_bits<L>(quarters << (8 * sizeof(Element<L>) - 2)));
}

template <Real L>
SPOOL_INLINE L sin(L x) {
  const Angle<L> angle = reduce_angle(x);
  const L result = sine_after_quarters(angle, angle.quarters);
  return any(angle.hard) ? select(angle.hard, each_element(x, [](auto v) { return std::sin(v); }), result) : result;
}

template <Real L>
SPOOL_INLINE L cos(L x) {
  const Angle<L> angle = reduce_angle(x);
  const L result = sine_after_quarters(angle, angle.quarters + 1);
  return any(angle.hard) ? select(angle.hard, each_element(x, [](auto v) { return std::cos(v); }), result) : result;
}

template <Real L>
SPOOL_INLINE L tan(L x) {
  const Angle<L> angle = reduce_angle(x);
  const auto odd = (angle.quarters & 1) != 0;
  const L result = select(odd, -angle.cosine, angle.sine) / select(odd, angle.sine, angle.cosine);
  return any(angle.hard) ? select(angle.hard, each_element(x, [](auto v) { return std::tan(v); }), result) : result;
}

template <Real L>
SPOOL_INLINE L atan2(L y, L x) {
  using T = Element<L>;
  const auto steep = abs(y) > abs(x);
  const L small = select(steep, abs(x), abs(y));
  const L large = select(steep, abs(y), abs(x));
  const L t = select(small == large, select(large == 0, L{}, splat<L>(1)), small / large);

  // atan(t) = pi/4 + atan((t - 1) / (t + 1)). The angle is then `eighths` times pi/4, plus or minus the rest.
  const auto shifted = t > T(0.5);
  const L u = select(shifted, (t - 1) / (t + 1), t);
  const L z = u * u;
  L rest = fma(u * z, atan_rest(z), u);
  L eighths = select(shifted, splat<L>(1), L{});
  rest = select(steep, -rest, rest);
  eighths = select(steep, 2 - eighths, eighths);
  const auto left = times_sign(splat<L>(1), x) < 0;
  rest = select(left, -rest, rest);
  eighths = select(left, 4 - eighths, eighths);
  return times_sign(fma(eighths, splat<L>(kPiHigh<T> / 4), fma(eighths, splat<L>(kPiLow<T> / 4), rest)), y);
}

template <Real L>
SPOOL_INLINE L atan(L x) {
  return atan2(x, splat<L>(1));
}

template <Real L>
SPOOL_INLINE L asin(L x) {
  return atan2(x, sqrt((1 - x) * (1 + x)));
}

template <Real L>
SPOOL_INLINE L acos(L x) {
  return atan2(sqrt((1 - x) * (1 + x)), x);
}

/// sin(pi a) / pi, for a from 0 to 1/2.
template <Real L>
SPOOL_INLINE L sinpi_over_pi(L a) {
  const L z = a * a;
  return fma(a * z, sinpi_rest(z), a);
}

/// Scaled by a power of two, so that the squares stay in range.
template <Real L>
SPOOL_INLINE L hypot(L a, L b) {
  using T = Element<L>;
  constexpr T kLarge = T(kIsSingle<L> ? 0x1p40 : 0x1p400);
  constexpr T kScale = T(kIsSingle<L> ? 0x1p90 : 0x1p700);
  const L size = max(abs(a), abs(b));
  const L scale = select(size > kLarge, splat<L>(1 / kScale), select(size < 1 / kLarge, splat<L>(kScale), splat<L>(1)));
  const L p = a * scale;
  const L q = b * scale;
  const auto infinite = abs(a) == Format<L>::kInfinity || abs(b) == Format<L>::kInfinity;
  return select(infinite, splat<L>(Format<L>::kInfinity), sqrt(fma(p, p, q * q)) / scale);
}

}  // namespace spool::detail::math
