#pragma once

#include <spool/backends/math/lane.h>

namespace spool::detail::math {

/// Doubles with an exponent that cannot overflow or underflow: for intermediate values that leave the range
/// of the result.
template <Real L>
struct Scaled {
  L fraction;  // of a size in [1, 2), or zero, infinite or NaN
  L exponent;

  Scaled() = default;

  /// x 2^shift.
  SPOOL_INLINE explicit Scaled(L x, L shift = L{}) {
    const auto denormal = abs(x) < Format<L>::kLeastNormal;
    const L normal = select(denormal, x * 0x1p64, x);
    const auto regular = x != 0 && is_finite(x);
    const L unit = from_bits<L>((bits_of(normal) & (Format<L>::kSign | Format<L>::kFraction)) | bits_of(1.0));
    const L total = exponent_of(abs(normal)) + select(denormal, shift - 64, shift);
    fraction = select(regular, unit, x);
    exponent = select(regular, total, splat<L>(-0x1p200));  // never the larger one in a sum
  }

  /// Rounded to the range of a double.
  SPOOL_INLINE L value() const { return times_power_of_two(fraction, clamp(exponent, -2040, 2040)); }

  SPOOL_INLINE friend Scaled operator-(Scaled a) {
    a.fraction = -a.fraction;
    return a;
  }
  SPOOL_INLINE friend Scaled operator*(Scaled a, Scaled b) {
    return Scaled(a.fraction * b.fraction, a.exponent + b.exponent);
  }
  SPOOL_INLINE friend Scaled operator/(Scaled a, Scaled b) {
    return Scaled(a.fraction / b.fraction, a.exponent - b.exponent);
  }
  SPOOL_INLINE friend Scaled operator+(Scaled a, Scaled b) {
    const L larger = max(a.exponent, b.exponent);
    const L least = splat<L>(-1000);
    return Scaled(a.fraction * power_of_two(max(a.exponent - larger, least)) +
                      b.fraction * power_of_two(max(b.exponent - larger, least)),
                  larger);
  }
  SPOOL_INLINE friend Scaled operator-(Scaled a, Scaled b) { return a + -b; }
};

template <Real L>
SPOOL_INLINE Scaled<L> product_or_zero(Scaled<L> a, Scaled<L> b) {
  return Scaled<L>(product_or_zero(a.fraction, b.fraction), a.exponent + b.exponent);
}

}  // namespace spool::detail::math
