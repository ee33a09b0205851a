// A block of b is packed into panels, and stays in the second-level cache. A few rows of a at a time, read where they
// lie, then meet each panel (after Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", 2008).
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kBlockBytes = 4 * kGemmColumnBytes * (sizeof(Floats) == 64 ? 1 : 2);  // across a block of b
constexpr int64_t kRowsPerPack = 8 * kGemmRows;

template <class T>
Grid grid_of(const Rows<const T>& rows) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<std::byte*>(const_cast<T*>(rows.data)), dtype_of<T>(), rows.pitch * kSize,
          rows.step * kSize};
}

/// Some rows of each operand. Where there are too few, the last of a is repeated.
template <class T>
struct Strip {
  std::array<const T*, kGemmRows> a;
  std::array<const T*, kGemmRows> start;
  std::array<T*, kGemmRows> c;
  int64_t a_step, rows;
};

template <class T, int Vectors>
[[gnu::noinline]] void multiply_panel(const Strip<T>& strip, const T* panel, int64_t depth, int64_t column,
                                      int64_t width) {
  using L = LaneOf<T>;
  L sums[kGemmRows][Vectors] = {};
  const std::array a = strip.a;
  const int64_t step = strip.a_step;
  SPOOL_UNROLL
  for (T* row : strip.c) {  // these are far from the cache, and the sums take long enough to fetch them
    SPOOL_UNROLL
    for (int v = 0; v < Vectors; ++v) __builtin_prefetch(row + column + v * kWidth<L>, 1);
  }
  for (int64_t p = 0, at = 0; p < depth; ++p, at += step, panel += Vectors * kWidth<L>) {
    L b[Vectors];
    SPOOL_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      b[v] = load<L>(panel + v * kWidth<L>);
      __builtin_prefetch(panel + (v + 8 * Vectors) * kWidth<L>);
    }
    SPOOL_UNROLL
    for (int i = 0; i < kGemmRows; ++i) {
      const L factor = math::splat<L>(a[i][at]);
      SPOOL_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] = math::fma(factor, b[v], sums[i][v]);
    }
  }
  SPOOL_UNROLL
  for (int i = 0; i < kGemmRows; ++i) {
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

template <class T, int Vectors = kGemmColumnBytes / sizeof(Floats)>
SPOOL_INLINE void multiply_narrowest(const Strip<T>& strip, const T* panel, int64_t depth, int64_t column,
                                     int64_t width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * kWidth<LaneOf<T>>)
      return multiply_narrowest<T, Vectors - 1>(strip, panel, depth, column, width);
  }
  multiply_panel<T, Vectors>(strip, panel, depth, column, width);
}

/// Rows `first` on of b, from `column`. They are padded with zeros to whole lanes.
template <class T>
void pack_panel(T* panel, const Rows<const T>& b, int64_t first, int64_t depth, int64_t column, int64_t width) {
  constexpr int64_t kLane = kWidth<LaneOf<T>>;
  const int64_t pitch = round_up(width, kLane);
  if (b.step != 1) {
    if (pitch != width) std::fill_n(panel, depth * pitch, T{});
    return copy_grid(dense_grid(panel, pitch), grid_of(b).at(first, column), depth, width);
  }
  for (int64_t p = 0; p < depth; ++p, panel += pitch) {
    const T* row = b[first + p] + column;
    for (int64_t j = 0; j < width; j += kLane) store(panel + j, load_some(row + j, width - j));
  }
}

}  // namespace

template <class T>
void gemm(const GemmSizes& sizes, Rows<const T> a, Rows<const T> b, Rows<T> c, Rows<const T> start) {
  constexpr int64_t kPanel = kGemmColumnBytes / sizeof(T);
  const auto [m, n, k] = sizes;
  const int64_t most_depth = divide_up(k, divide_up(k, kGemmDepth));
  const int64_t block = std::min<int64_t>(kBlockBytes / sizeof(T), round_up(n, kPanel));
  const bool packs_a = a.step != 1 && a.step * most_depth * sizeof(T) > 16384;
  const Scratch<T> packed(most_depth * (block + (packs_a ? kRowsPerPack : 0)));
  T* const packed_a = packed.data() + most_depth * block;

  for (int64_t first = 0; first < k; first += most_depth, start = c) {
    const int64_t depth = std::min(most_depth, k - first);
    for (int64_t left = 0; left < n; left += block) {
      const int64_t right = std::min(left + block, n);
      for (int64_t j = left; j < right; j += kPanel) {
        pack_panel(&packed[(j - left) * depth], b, first, depth, j, std::min(kPanel, right - j));
      }
      for (int64_t top = 0; top < m; top += kGemmRows) {
        if (packs_a && top % kRowsPerPack == 0) {
          copy_grid(dense_grid(packed_a, kRowsPerPack), grid_of(a).at(top, first).transposed(), depth,
                    std::min(kRowsPerPack, m - top));
        }
        Strip<T> strip;
        strip.a_step = packs_a ? kRowsPerPack : a.step;
        strip.rows = std::min(kGemmRows, m - top);
        for (int i = 0; i < kGemmRows; ++i) {
          const int64_t row = std::min(top + i, m - 1);
          strip.a[i] = packs_a ? packed_a + row % kRowsPerPack : a[row] + first * a.step;
          strip.start[i] = start.data != nullptr ? start[row] : nullptr;
          strip.c[i] = c[row];
        }
        for (int64_t j = left; j < right; j += kPanel) {
          multiply_narrowest(strip, &packed[(j - left) * depth], depth, j, std::min(kPanel, right - j));
        }
      }
    }
  }
}

template void gemm(const GemmSizes&, Rows<const float>, Rows<const float>, Rows<float>, Rows<const float>);
template void gemm(const GemmSizes&, Rows<const double>, Rows<const double>, Rows<double>, Rows<const double>);

}  // namespace spool::detail::cpu
