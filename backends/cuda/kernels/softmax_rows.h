// What softmax, log_softmax and cross entropy share.
#pragma once

#include <spool/backends/cuda/kernels/row_tiles.h>
#include <spool/backends/math/elementary_formulas.h>

namespace spool::detail::gpu {

/// exp(x) for x <= 0. The GPU's own takes a fifth of the instructions, and its error of 1e-5 is lost in 16 bits.
template <class T, bool IsRough>
SPOOL_DEVICE T chance_of(T x) {
  if constexpr (IsRough) {
    return exp2f(x * math::kLog2E<float>);
  } else {
    return math::exp_of_negative(x);
  }
}

/// A row's maximum, and the sum of exp(x - maximum) less the 1 that the maximum gives; see math::ExpSum.
template <class T>
struct ExpSums {
  T top, rest;
};

/// In one pass: when the maximum rises, the sum so far is scaled down (Milakov and Gimelshein, "Online normalizer
/// calculation for softmax", 2018). The row must be padded with -inf.
template <bool IsRough, class T>
SPOOL_DEVICE ExpSums<T> exp_sums(const Teams& teams, Row<T, 1>& row) {
  T top = -math::Format<T>::kInfinity;
  T ties = 0;
  T others = 0;
  const auto raise = [&](T higher) {
    if (higher == top) return;
    others = (ties + others) * chance_of<T, IsRough>(top - higher);
    ties = 0;
    top = higher;
  };
  row.for_each_tile([&](Share /*share*/, const Held<T>& x, const Held<T>& /*same*/) {
    T highest = top;
#pragma unroll
    for (const T value : x.values) highest = fmax(highest, value);
    raise(highest);
    T part = 0;
#pragma unroll
    for (const T value : x.values) {
      const T chance = chance_of<T, IsRough>(value - top);
      ties += value == top ? 1 : 0;
      part += value == top ? 0 : chance;
    }
    others += part;
  });
  raise(teams.reduce(top, [](T a, T b) { return fmax(a, b); }));
  const Several<T, 2> sums = teams.reduce(Several<T, 2>{ties, others}, AddEach{});
  return {top, (sums.values[0] - 1) + sums.values[1]};
}

/// Gives the table `Kernels::run<T, IsRough>` for each floating dtype.
template <class Kernels>
void add_for_each_precision(KernelTable& table, KernelId id) {
  for (const Dtype dtype : {kFloat16, kBFloat16}) table.add_exactly(id, dtype, Kernels::template run<float, true>);
  table.add_exactly(id, kFloat32, Kernels::template run<float, false>);
  table.add_exactly(id, kFloat64, Kernels::template run<double, false>);
}

}  // namespace spool::detail::gpu
