// Products of a vector and a matrix that is read once, where it lies. Its elements, of type S, may have 16 bits.
#pragma once

#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/cpu/kernels/short_floats.h>

namespace spool::detail::cpu {

/// c[i] += the dot product of `v` and row i, whose bits depend on that row alone.
template <class T, class S>
void add_dot_products(T* c, const S* matrix, int64_t pitch, int64_t rows, const T* v, int64_t length) {
  using L = LaneOf<T>;
  constexpr int kTogether = std::min(kWidth<L>, 8);
  for (int64_t top = 0; top < rows; top += kWidth<L>) {
    L sums[kWidth<L>] = {};
    SPOOL_UNROLL
    for (int first = 0; first < kWidth<L>; first += kTogether) {
      const S* lines[kTogether];
      for (int i = 0; i < kTogether; ++i) lines[i] = matrix + std::min(top + first + i, rows - 1) * pitch;
      for_each_lane<T>(
          0, length, [&](int64_t j, auto count) __attribute__((always_inline)) {
            const L factor = load_some(v + j, count);
            SPOOL_UNROLL
            for (int i = 0; i < kTogether; ++i)
              sums[first + i] = math::fma(load_wide<T>(lines[i] + j, count), factor, sums[first + i]);
          });
    }
    store_some(c + top, rows - top, load_some(c + top, rows - top) + sums_of_lanes(sums));
  }
}

/// c += the sum of the rows, each times its element of `v`.
template <class T, class S>
void add_weighted_rows(T* c, const S* matrix, int64_t pitch, int64_t rows, const T* v, int64_t length) {
  using L = LaneOf<T>;
  const auto add = [&]<int Count>(std::integral_constant<int, Count>, int64_t top) {
    L factors[Count];
    for (int i = 0; i < Count; ++i) factors[i] = math::splat<L>(v[top + i]);
    const S* const first = matrix + top * pitch;
    for_each_lane<T>(
        0, length, [&](int64_t j, auto count) __attribute__((always_inline)) {
          L sum{};
          SPOOL_UNROLL
          for (int i = 0; i < Count; ++i) sum = math::fma(load_wide<T>(first + i * pitch + j, count), factors[i], sum);
          store_some(c + j, count, load_some(c + j, count) + sum);
        });
  };
  int64_t top = 0;
  for (; top + 8 <= rows; top += 8) add(std::integral_constant<int, 8>(), top);
  for (; top < rows; ++top) add(std::integral_constant<int, 1>(), top);
}

}  // namespace spool::detail::cpu
