#pragma once

#include <spool/backends/cuda/kernels/packs.h>

namespace spool::detail::gpu {

/// a + b and its rounding error, whichever is larger (Knuth's two-sum).
template <class T>
SPOOL_DEVICE math::Sum<T> two_sum(T a, T b) {
  const T sum = a + b;
  const T from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

/// A sum of floats, carried to 48 bits in two of them: most GPUs add doubles 32 or 64 times more slowly. A sum that
/// leaves the range of floats goes on as a double, whose bits the two then hold.
struct PairSum {
  SPOOL_DEVICE static PairSum of(float x) { return {x, 0, 0}; }

  template <int N>
  SPOOL_DEVICE PairSum operator+(const Several<float, N>& terms) const {
    math::Sum<float> sum{high, low};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const math::Sum<float> next = two_sum(sum.high, terms.values[i]);
      sum = {next.high, sum.low + next.low};
    }
    sum = renormalised(sum.high, sum.low);
    return is_double == 0 && math::is_finite(sum.high) ? PairSum{sum.high, sum.low, 0} : in_double(*this, of(0), terms);
  }

  SPOOL_DEVICE PairSum operator+(PairSum other) const {
    math::Sum<float> sum = two_sum(high, other.high);
    sum = renormalised(sum.high, sum.low + (low + other.low));
    const bool fits = (is_double | other.is_double) == 0 && math::is_finite(sum.high);
    return fits ? PairSum{sum.high, sum.low, 0} : in_double(*this, other, Several<float, 1>{});
  }

  SPOOL_DEVICE float value() const { return is_double == 0 ? high : quotient_in_double(*this, {1, 0}); }

  SPOOL_DEVICE float over(math::Sum<float> divisor) const {
    if (is_double != 0) return quotient_in_double(*this, divisor);
    if (divisor.high == 1) return high;
    const float estimate = high / divisor.high;
    if (high == 0) return estimate;
    return estimate + (fmaf(-estimate, divisor.high, high) + fmaf(-estimate, divisor.low, low)) / divisor.high;
  }

  float high, low;
  uint32_t is_double;

 private:
  /// It keeps the sign of a zero, which marks a gradient's final zeros.
  SPOOL_DEVICE static math::Sum<float> renormalised(float large, float small) {
    return math::exact_sum(large, small == 0 ? -0.0F : small);
  }

  SPOOL_DEVICE double as_double() const {
    if (is_double == 0) return double{high} + double{low};
    return math::from_bits<double>(uint64_t{math::bits_of(high)} << 32 | math::bits_of(low));
  }

  template <int N>
  SPOOL_APART static PairSum in_double(PairSum a, PairSum b, Several<float, N> terms) {
    double sum = a.as_double() + b.as_double();
#pragma unroll
    for (int i = 0; i < N; ++i) sum += terms.values[i];
    const uint64_t bits = math::bits_of(sum);
    return {math::from_bits<float>(static_cast<uint32_t>(bits >> 32)),
            math::from_bits<float>(static_cast<uint32_t>(bits)), 1};
  }

  SPOOL_APART static float quotient_in_double(PairSum sum, math::Sum<float> divisor) {
    return static_cast<float>(sum.as_double() / (double{divisor.high} + double{divisor.low}));
  }
};

}  // namespace spool::detail::gpu
