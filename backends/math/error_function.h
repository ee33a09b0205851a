// The error function and the normal distribution. Every tail is a Gaussian times erfcx(x) = exp(x^2) erfc(x), which
// is smooth and never leaves the range.
#pragma once

#include <spool/backends/math/exponential.h>

namespace spool::detail::math {

/// exp(-rate x^2), for a positive rate that is a power of two. The square's rounding error would be magnified, so it is
/// kept.
template <Real L>
SPOOL_INLINE L gaussian(L x, Element<L> rate) {
  const L size = min(splat<L>(kIsSingle<L> ? 15 : 39), abs(x));
  const Sum<L> square = exact_product(size, size * -rate);
  return exp_of_negative(square.high, square.low);
}

/// For x >= 0.
template <Real L>
SPOOL_INLINE L erfcx(L x) {
  using T = Element<L>;
  const L near = min(splat<L>(T(0x1p60)), x);
  return erfcx_core((near - kErfcxCentre<T>) / (near + kErfcxCentre<T>)) / (x + T(0.5));
}

template <Real L>
SPOOL_INLINE L erfc(L x) {
  const L tail = gaussian(x, 1) * erfcx(abs(x));
  return select(x < 0, 2 - tail, tail);
}

template <Real L>
SPOOL_INLINE L erf(L x) {
  const L z = x * x;
  const L near = fma(x, erf_rest(z), x);
  const auto is_near = z < Element<L>(0.4);
  if (!any(!is_near)) return near;
  return select(is_near, near, times_sign(fma(-gaussian(x, 1), erfcx(abs(x)), splat<L>(1)), x));
}

template <Real L>
SPOOL_INLINE L erfinv(L x) {
  using T = Element<L>;
  const L w = -log((1 - x) * (1 + x));
  const L central = x * erfinv_core(w - kErfinvSplit<T> / 2);
  if (!any(w > kErfinvSplit<T>)) return central;
  const L r = sqrt(w);
  const L factor = select(abs(x) == 1, r, r * erfinv_tail((r - kErfinvCentre<T>) / (r + kErfinvCentre<T>)));
  return select(w > kErfinvSplit<T>, x * factor, central);
}

/// The normal distribution's tail beyond |x|, over exp(-x^2 / 2).
template <Real L>
SPOOL_INLINE L scaled_normal_tail(L x) {
  return erfcx(abs(x) * Element<L>(0.70710678118654752)) * Element<L>(0.5);
}

template <Real L>
SPOOL_INLINE L ndtr(L x) {
  const L tail = gaussian(x, 0.5) * scaled_normal_tail(x);
  return select(x < 0, tail, 1 - tail);
}

template <Real L>
SPOOL_INLINE L log_ndtr(L x) {
  const L scaled = scaled_normal_tail(x);
  const L tail = gaussian(x, 0.5) * scaled;
  const L rounded = 1 - tail;
  const L lost = select(x < 0, L{}, (1 - rounded) - tail);  // one logarithm serves both sides
  const L logarithm = log_from_parts(log_parts(select(x < 0, scaled, rounded)), lost);
  return select(x < 0, fma(x * Element<L>(-0.5), x, logarithm), logarithm);
}

/// The normal density over ndtr, which is the slope of log_ndtr. On the left, the Gaussians cancel.
template <Real L>
SPOOL_INLINE L ndtr_ratio(L x) {
  const L scaled = scaled_normal_tail(x);
  const L bell = select(x < 0, splat<L>(1), gaussian(x, 0.5));
  const L ratio = bell * Element<L>(0.39894228040143268) / select(x < 0, scaled, fma(-bell, scaled, splat<L>(1)));
  return select(x < Element<L>(-0x1p40), -x, ratio);
}

}  // namespace spool::detail::math
