// exp, log and what is built on them. Complex arguments find the standard library's functions instead.
#pragma once

#include <spool/backends/math/coefficients.h>
#include <spool/backends/math/lane.h>

namespace spool::detail::math {

/// exp(x) = 2^n (1 + rest).
template <class L>
struct ExpParts {
  L n, rest;
};

/// `low` is a small correction to `x`.
template <Real L>
SPOOL_INLINE ExpParts<L> exp_parts(L x, L low = -L{}) {
  using T = Element<L>;
  constexpr T kShift = Format<L>::kAllIntegers * 3 / 2;
  const L n = fma(x, splat<L>(kLog2E<T>), splat<L>(kShift)) - kShift;
  const L r_high = fma(n, splat<L>(-kLn2High<T>), x);  // exact
  const L r_low = fma(n, splat<L>(-kLn2Low<T>), low);
  const L r = r_high + r_low;
  return {n, r_high + fma(r * r, exp_rest(r), r_low)};
}

/// Past this size, exp is zero or infinite.
template <class L>
inline constexpr Element<L> kExpRange = kIsSingle<L> ? 110 : 750;

template <Real L>
SPOOL_INLINE L exp(L x) {
  const auto [n, rest] = exp_parts(clamp(x, -kExpRange<L>, kExpRange<L>));
  return times_power_of_two(rest + 1, n);
}

/// Exact at whole numbers.
template <Real L>
SPOOL_INLINE L exp2(L x) {
  using T = Element<L>;
  constexpr T kRange = kIsSingle<L> ? 160 : 1080;
  const L bounded = clamp(x, -kRange, kRange);
  const L whole = round(bounded);
  const Sum<L> exponent = exact_product(bounded - whole, splat<L>(kLn2High<T>));
  const auto [n, rest] = exp_parts(exponent.high, fma(bounded - whole, splat<L>(kLn2Low<T>), exponent.low));
  return times_power_of_two(rest + 1, whole + n);
}

/// exp(x + low) for x <= 0. It cannot overflow, and 2^(n + 96) is always normal, so one scale is enough.
template <Real L>
SPOOL_INLINE L exp_of_negative(L x, L low = -L{}) {
  const auto [n, rest] = exp_parts(max(splat<L>(-kExpRange<L>), x), low);
  const L scale = power_of_two(n, 96);
  return fma(rest, scale, scale) * Element<L>(0x1p-96);
}

/// expm1 for x between -60 and 60.
template <Real L>
SPOOL_INLINE L moderate_expm1(L x) {
  const auto [n, rest] = exp_parts(x);
  const L scale = power_of_two(n);
  return fma(rest, scale, scale - 1);
}

template <Real L>
SPOOL_INLINE L expm1(L x) {
  const L result = select(x == 0, x, moderate_expm1(clamp(x, -60, 60)));
  return any(x > 60) ? select(x > 60, exp(x), result) : result;
}

/// x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
template <class L>
struct LogParts {
  L n, f;
};

/// For x > 0. Otherwise `n` is what log(x) is, and `f` is zero.
template <Real L>
SPOOL_INLINE LogParts<L> log_parts(L x) {
  using F = Format<L>;
  using T = Element<L>;
  const auto split = [](L normal) {
    const auto lowest = bits_of(T(0.70710678118654752));
    const Bits<L> shifted = bits_of(normal) + (bits_of(T(1)) - lowest);
    return LogParts<L>{exponent_of(from_bits<L>(shifted)), from_bits<L>((shifted & F::kFraction) + lowest) - 1};
  };
  if (!any(!(x >= F::kLeastNormal && x < F::kInfinity))) [[likely]] {
    return split(x);
  }
  const auto denormal = x < F::kLeastNormal;
  const auto [n, f] = split(select(denormal, x * T(0x1p64), x));
  const auto regular = x > 0 && x < F::kInfinity;
  const L limit = select(x == 0, splat<L>(-F::kInfinity), select(x < 0, splat<L>(F::kNan), x));
  return {select(regular, select(denormal, n - 64, n), limit), select(regular, f, L{})};
}

/// f - log(1 + f), from log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2s = f - s f.
template <Real L>
SPOOL_INLINE L log_deficit(L f) {
  const L s = f / (f + 2);
  const L z = s * s;
  return s * fma(-z, atanh_rest(z), f);
}

/// log(x) + correction, for a correction that is small beside the result.
template <Real L>
SPOOL_INLINE L log_from_parts(LogParts<L> parts, L correction = -L{}) {
  using T = Element<L>;
  const auto [n, f] = parts;
  static_assert(kLn2Low<T> > 0, "an infinite n must not meet its own negative");
  return fma(n, splat<L>(kLn2High<T>), f - (log_deficit(f) - fma(n, splat<L>(kLn2Low<T>), correction)));
}

template <Real L>
SPOOL_INLINE L log(L x) {
  return log_from_parts(log_parts(x));
}

template <Real L>
SPOOL_INLINE L log2(L x) {
  const auto [n, f] = log_parts(x);
  return fma(f - log_deficit(f), splat<L>(kLog2E<Element<L>>), n);
}

SPOOL_INLINE Complex log2(Complex z) { return log(z) * double{kLog2E<double>}; }

/// log10(2) is in two parts, so that the result is exact at the powers of ten.
template <Real L>
SPOOL_INLINE L log10(L x) {
  using T = Element<L>;
  const auto [n, f] = log_parts(x);
  const L rest = fma(f - log_deficit(f), splat<L>(T(0.43429448190325182765)), n * T(4.605038981195213739e-6));
  return fma(n, splat<L>(0x1.344p-2), rest);
}

template <Real L>
SPOOL_INLINE L log1p(L x) {
  const L rounded = x + 1;
  const L lost = (x - (rounded - 1)) / rounded;
  return select(x == 0, x, log_from_parts(log_parts(rounded), select(is_finite(lost), lost, L{})));
}

/// log(x) to about ten bits more than the format has.
template <Real L>
SPOOL_INLINE Sum<L> fine_log(L x) {
  using T = Element<L>;
  const auto [n, f] = log_parts(x);
  const Sum<L> divisor = exact_sum(splat<L>(2), f);
  const L s = f / divisor.high;
  const Sum<L> back = exact_product(s, divisor.high);
  const L s_low = (((f - back.high) - back.low) - s * divisor.low) / divisor.high;

  const Sum<L> square = exact_product(s, s);
  const Sum<L> cube = exact_product(square.high, s);
  const Sum<L> factor = exact_sum(splat<L>(kTwoThirdsHigh<T>), square.high * atanh_fine_rest(square.high));
  const Sum<L> term = exact_product(cube.high, factor.high);
  const L term_low = term.low + cube.high * (factor.low + kTwoThirdsLow<T>)+fma(square.low, s, cube.low) * factor.high;

  const Sum<L> first = exact_sum(n * kLn2High<T>, s + s);
  const Sum<L> second = exact_sum(first.high, term.high);
  const L low = first.low + second.low + term_low + 2 * fma(s_low, square.high, s_low) + n * kLn2Low<T>;
  const Sum<L> total = exact_sum(second.high, low);
  return {select(is_finite(n), total.high, n), total.low};
}

/// With the special cases of C's pow.
template <Real L>
SPOOL_INLINE L pow(L x, L y) {
  const Sum<L> log_x = fine_log(abs(x));
  const Sum<L> product = exact_product(y, log_x.high);
  const L low = select(abs(product.high) < kExpRange<L>, fma(y, log_x.low, product.low), L{});
  const auto [n, rest] = exp_parts(clamp(product.high, -kExpRange<L>, kExpRange<L>), low);
  const auto is_one = y == 0 || x == 1 || (x == -1 && !is_nan(y));
  const L size = select(is_one, splat<L>(1), times_power_of_two(rest + 1, n));

  const auto whole = round(y) == y;
  const L half = y * Element<L>(0.5);
  const L result = select(whole && round(half) != half, times_sign(size, x), size);
  return select(!whole && x < 0 && is_finite(x), splat<L>(Format<L>::kNan), result);
}

/// exp(x) / 2 for a large x, without overflowing before the result does.
template <Real L>
SPOOL_INLINE L half_exp(L x) {
  const auto [n, rest] = exp_parts(min(splat<L>(kExpRange<L>), x));
  return times_power_of_two(rest + 1, n - 1);
}

template <Real L>
SPOOL_INLINE L sinh(L x) {
  const L size = abs(x);
  const L t = moderate_expm1(min(splat<L>(60), size));
  L result = (t + t / (t + 1)) * Element<L>(0.5);
  if (any(size > 60)) result = select(size > 60, half_exp(size), result);
  return times_sign(result, x);
}

template <Real L>
SPOOL_INLINE L cosh(L x) {
  const L half = half_exp(abs(x));
  return half + Element<L>(0.25) / half;
}

template <Real L>
SPOOL_INLINE L tanh(L x) {
  const L t = moderate_expm1(min(splat<L>(40), 2 * abs(x)));
  return times_sign(t / (t + 2), x);
}

// DLMF 4.37.16, 4.37.19 and 4.37.24, each as log1p of a sum that does not cancel.

/// log1p(near), but far out, where that overflows, both asinh and acosh are log(2 x).
template <Real L>
SPOOL_INLINE L or_log_of_twice(L x, L near) {
  const auto is_far = x > Element<L>(0x1p28);
  return log1p(select(is_far, x - 1, near)) + select(is_far, splat<L>(kLn2<Element<L>>), L{});
}

template <Real L>
SPOOL_INLINE L asinh(L x) {
  const L a = abs(x);
  return times_sign(or_log_of_twice(a, a + a * a / (1 + sqrt(fma(a, a, splat<L>(1))))), x);
}

template <Real L>
SPOOL_INLINE L acosh(L x) {
  return select(x < 1, splat<L>(Format<L>::kNan), or_log_of_twice(x, x - 1 + sqrt((x - 1) * (x + 1))));
}

template <Real L>
SPOOL_INLINE L atanh(L x) {
  const L a = abs(x);
  return times_sign(log1p(2 * a / (1 - a)) * Element<L>(0.5), x);
}

template <Real L>
SPOOL_INLINE L sigmoid(L x) {
  const L e = exp_of_negative(-abs(x));
  return select(x < 0, e, splat<L>(1)) / (e + 1);
}

/// log(1 + exp(-|x|)). The argument of the logarithm is at most 2, so it need not be rounded to be split.
template <Real L>
SPOOL_INLINE L softplus_rest(L x) {
  const L e = exp_of_negative(-abs(x));
  const auto is_high = e > Element<L>(0.41421356237309505);
  const L half = splat<L>(0.5);
  return log_from_parts(LogParts<L>{select(is_high, splat<L>(1), L{}), select(is_high, fma(e, half, -half), e)});
}

template <Real L>
SPOOL_INLINE L softplus(L x) {
  return max(L{}, x) + softplus_rest(x);
}

}  // namespace spool::detail::math
