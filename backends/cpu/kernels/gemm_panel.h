// The innermost loop of a matrix product: a strip of a times a packed panel of b, summed in registers.
#pragma once

#include <spool/backends/cpu/kernels/gemm.h>

#include <algorithm>
#include <array>

namespace spool::detail::cpu {

inline constexpr int kFewRows = 4;  // fewer would be no quicker, since each sum waits for its last term

/// Two short strips cost less than a whole one and a short one.
inline int64_t next_strip_rows(int64_t rows_left) {
  return rows_left > kGemmRows && rows_left <= 2 * kFewRows ? kFewRows : std::min(kGemmRows, rows_left);
}

/// Some rows of each operand. Where there are too few, the last of a is repeated.
template <class T>
struct Strip {
  std::array<const T*, kGemmRows> a;
  std::array<const T*, kGemmRows> start;
  std::array<T*, kGemmRows> c;
  const int64_t* a_columns;
  int64_t a_step, rows;
};

/// How an element of a meets a lane of b. Here each is one number.
struct OneTerm {
  template <class T>
  static LaneOf<T> spread(const T& a) {
    return math::splat<LaneOf<T>>(a);
  }
  template <class L>
  static L add_product(L a, L b, L sum) {
    return math::fma(a, b, sum);
  }
};

template <class Terms, class T, int Vectors, int Height, bool IsListed>
[[gnu::noinline]] void multiply_panel(const Strip<T>& strip, const T* panel, int64_t depth, int64_t column,
                                      int64_t width) {
  using L = LaneOf<T>;
  L sums[Height][Vectors] = {};
  const std::array a = strip.a;
  const int64_t step = strip.a_step;
  SPOOL_UNROLL
  for (T* row : strip.c) {  // these are far from the cache, and the sums take long enough to fetch them
    SPOOL_UNROLL
    for (int v = 0; v < Vectors; ++v) __builtin_prefetch(row + column + v * kWidth<L>, 1);
  }
  const int64_t* listed = strip.a_columns;
  int64_t at = 0;
  for (const T* const end = panel + depth * Vectors * kWidth<L>; panel != end;
       at += step, panel += Vectors * kWidth<L>) {
    if constexpr (IsListed) at = *listed++;
    L b[Vectors];
    SPOOL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      b[v] = load<L>(panel + v * kWidth<L>);
      __builtin_prefetch(panel + (v + 8 * Vectors) * kWidth<L>);
    }
    SPOOL_UNROLL
    for (int i = 0; i < Height; ++i) {
      const L factor = Terms::spread(a[i][at]);
      SPOOL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] = Terms::add_product(factor, b[v], sums[i][v]);
    }
  }
  SPOOL_UNROLL
  for (int i = 0; i < Height; ++i) {
    if (i >= strip.rows) break;
    const T* start = strip.start[i];
    T* c = strip.c[i] + column;
    SPOOL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t count = v + 1 < Vectors ? kWidth<L> : width - v * kWidth<L>;
      const L before = start != nullptr ? load_some(start + column + v * kWidth<L>, count) : L{};
      store_some(c + v * kWidth<L>, count, before + sums[i][v]);
    }
  }
}

template <class Terms, class T, int Vectors = kGemmColumnBytes / sizeof(Floats)>
SPOOL_INLINE void multiply_narrowest(const Strip<T>& strip, const T* panel, int64_t depth, int64_t column,
                                     int64_t width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * kWidth<LaneOf<T>>)
      return multiply_narrowest<Terms, T, Vectors - 1>(strip, panel, depth, column, width);
  }
  if constexpr (std::same_as<Terms, OneTerm>) {
    if (strip.a_columns != nullptr)
      return multiply_panel<Terms, T, Vectors, kGemmRows, true>(strip, panel, depth, column, width);
  }
  if (strip.rows <= kFewRows)
    return multiply_panel<Terms, T, Vectors, kFewRows, false>(strip, panel, depth, column, width);
  multiply_panel<Terms, T, Vectors, kGemmRows, false>(strip, panel, depth, column, width);
}

/// The room for a panel of that depth. It is odd, so that the panels do not all start in one set of the cache.
inline int64_t padded(int64_t depth) { return depth | 1; }

}  // namespace spool::detail::cpu
