// The mean and variance that layer_norm and batch_norm need, in one pass, and right at any scale.
#pragma once

#include <spool/backends/cuda/kernels/pair_sum.h>
#include <spool/backends/cuda/kernels/row_tiles.h>

namespace spool::detail::gpu {

/// 1 over the power of two at or below a normal number.
template <class T>
SPOOL_DEVICE T inverse_binade(T x) {
  using F = math::Format<T>;
  return math::from_bits<T>(2 * math::bits_of(T{1}) - (math::bits_of(x) & ~F::kFraction));
}

/// Takes a value to its distance from the mean, in deviations.
template <class T>
struct alignas(16) Standardiser {
  T unit, mean, rest, scale;

  SPOOL_DEVICE T operator()(T x) const { return (math::fma(x, unit, -mean) - rest) * scale; }

  /// The gradient by x, from that by the result, the mean of those, and the mean of their products with the results.
  SPOOL_DEVICE T gradient(T z, T dz, T level, T tilt) const {
    return math::chain((dz - level) - math::chain(tilt, z), scale) * unit;
  }
};

/// Of some values times `unit`, a power of two that brings the largest near 1, so that no square leaves the range.
template <class T>
struct Moments {
  T count;
  T unit;
  T mean, rest;  // in two parts, so that a large mean costs no digits
  T squares;     // of the distances from it

  /// The places past `count` must be 0. No size counts as less than `root_eps`.
  SPOOL_DEVICE static Moments of(const Held<T>& x, int count, T root_eps) {
    constexpr T kLeast = math::Format<T>::kLeastNormal;
    T largest = fmax(root_eps, kLeast);
#pragma unroll
    for (const T value : x.values) largest = fmax(largest, fabs(value));
    const T unit = inverse_binade(fmin(largest, 1 / kLeast));
    // Distances from the first value are exactly 0 where all are equal.
    const T first = x.values[0] * unit;
    T sum = 0;
#pragma unroll
    for (int i = 1; i < kHeld<T>; ++i) sum += i < count ? math::fma(x.values[i], unit, -first) : 0;
    const T shift = sum / static_cast<T>(math::max(count, 1));
    const math::Sum<T> mean = two_sum(first, shift);
    T squares = 0;
#pragma unroll
    for (int i = 0; i < kHeld<T>; ++i) {
      const T distance = math::fma(x.values[i], unit, -mean.high) - mean.low;
      if (i < count) squares = math::fma(distance, distance, squares);
    }
    return {static_cast<T>(count), unit, mean.high, mean.low, squares};
  }

  /// Chan, Golub and LeVeque, "Updating formulae and a pairwise algorithm for computing sample variances", 1979.
  SPOOL_DEVICE Moments operator+(Moments b) const {
    if (count == 0 || b.count == 0) return count == 0 ? b : *this;
    const Moments a = in_unit(fmin(unit, b.unit));
    b = b.in_unit(a.unit);
    const T share = math::quotient_in_range(b.count, a.count + b.count);
    const T gap = (b.mean - a.mean) + (b.rest - a.rest);
    const math::Sum<T> joint = two_sum(a.mean, math::fma(gap, share, a.rest));
    return {a.count + b.count, a.unit, joint.high, joint.low,
            math::fma(gap * gap, a.count * share, a.squares + b.squares)};
  }

  SPOOL_DEVICE Standardiser<T> standardiser(T root_eps) const {
    const T variance = math::fma(root_eps * unit, root_eps * unit, squares / count);
    // Only equal values, far larger than eps, can take it so low.
    if (variance < math::Format<T>::kLeastNormal * T{0x1p24}) return {1, mean / unit, 0, 1 / root_eps};
    return {unit, mean, rest, 1 / math::sqrt(variance)};
  }

 private:
  SPOOL_DEVICE Moments in_unit(T smaller) const {
    const T ratio = smaller * inverse_binade(unit);
    return {count, smaller, mean * ratio, rest * ratio, squares * ratio * ratio};
  }
};

/// Of the first input, over the team's stretch. The whole block must call it together.
template <class T, int Inputs>
SPOOL_DEVICE Moments<T> moments_of(const Teams& teams, Row<T, Inputs>& row, T root_eps) {
  Moments<T> own{};
  row.for_each_tile([&](Share share, const Held<T>& x, const Held<T>& /*other*/) {
    own = own + Moments<T>::of(x, share.count, root_eps);
  });
  return teams.reduce(own, [](Moments<T> a, Moments<T> b) { return a + b; });
}

}  // namespace spool::detail::gpu
