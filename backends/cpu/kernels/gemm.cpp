// A block of b is packed into panels, and stays in the second-level cache. A few rows of a at a time, read where they
// lie, then meet each panel (after Goto and van de Geijn, "Anatomy of high-performance matrix multiplication", 2008).
#include <spool/backends/cpu/kernels/gemm_panel.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/short_floats.h>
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

/// For 16-bit floats in dense columns. They are transposed in pairs, as words, which are then split between two rows.
template <class S>
void pack_pairs(float* panel, int64_t pitch, const Grid& from, int64_t depth, int64_t width) {
  copy_grid(dense_grid(panel, 2 * pitch), {from.data, kFloat32, sizeof(float), from.column_stride}, depth / 2, width);
  for (int64_t p = 0; p + 1 < depth; p += 2, panel += 2 * pitch) {
    for (int64_t j = 0; j < pitch; j += kWidth<Floats>) {
      const auto rows = from_pairs<S>(math::bits_of(load<Floats>(panel + j)));
      store(panel + j, rows.values[0]);
      store(panel + pitch + j, rows.values[1]);
    }
  }
  if (depth % 2 != 0) copy_grid(dense_grid(panel, pitch), from.at(depth - 1, 0), 1, width);
}

/// Rows `first` on of b, from `column`. They are padded with zeros to whole lanes.
template <class T, class S>
void pack_panel(T* panel, const Rows<const S>& b, int64_t first, int64_t depth, int64_t column, int64_t width) {
  constexpr int64_t kLane = kWidth<LaneOf<T>>;
  const int64_t pitch = round_up(width, kLane);
  if (b.step != 1 || (b.offsets == nullptr && width < kLane)) {
    if (pitch != width) std::fill_n(panel, depth * pitch, T{});
    if constexpr (sizeof(S) == 2) {
      if (b.pitch == 1) return pack_pairs<S>(panel, pitch, grid_of(b).at(first, column), depth, width);
    }
    return copy_grid(dense_grid(panel, pitch), grid_of(b).at(first, column), depth, width);
  }
  for (int64_t p = 0; p < depth; ++p, panel += pitch) {
    const S* row = b[first + p] + column;
    for (int64_t j = 0; j < width; j += kLane) store(panel + j, load_wide<T>(row + j, width - j));
  }
}

/// The same for all the panels of a block. Rows that are dense are read along their length, which the hardware
/// foresees.
template <class T, class S>
void pack_block(T* packed, const Rows<const S>& b, int64_t first, int64_t depth, int64_t left, int64_t right) {
  constexpr int64_t kPanel = kGemmColumnBytes / sizeof(T);
  const int64_t whole = b.step == 1 ? (right - left) / kPanel * kPanel : 0;
  for (int64_t p = 0; p < depth && whole > 0; ++p) {
    const S* row = b[first + p] + left;
    for (int64_t j = 0; j < whole; j += kPanel) {
      SPOOL_UNROLL
      for (int64_t v = 0; v < kPanel; v += kWidth<LaneOf<T>>)
        store(packed + j * padded(depth) + p * kPanel + v, load_wide<T>(row + j + v));
    }
  }
  for (int64_t j = whole; j < right - left; j += kPanel)
    pack_panel(packed + j * padded(depth), b, first, depth, left + j, std::min(kPanel, right - left - j));
}

/// Some rows of a transposed a, whose columns are `step` apart. Each strip becomes dense, and so stays in the cache.
template <class T>
void pack_strips(T* packed, const T* column, int64_t step, int64_t depth, int64_t rows) {
  constexpr int64_t kAhead = 8;  // the hardware does not foresee short runs that lie far apart
  const int64_t whole = rows - rows % kGemmRows;
  for (int64_t p = 0; p < depth; ++p, column += step, packed += kGemmRows) {
    for (int64_t i = 0; i <= kRowsPerPack && p + kAhead < depth; i += 64 / sizeof(T))
      __builtin_prefetch(column + kAhead * step + i);
    for (int64_t i = 0; i < whole; i += kGemmRows)
      std::memcpy(packed + i * padded(depth), column + i, sizeof(T[kGemmRows]));
    for (int64_t i = whole; i < rows; ++i) packed[whole * padded(depth) + i - whole] = column[i];
  }
}

template <class T, class S>
void multiply_in_blocks(const GemmSizes& sizes, Rows<const T> a, Rows<const S> b, Rows<T> c, Rows<const T> start) {
  constexpr int64_t kPanel = kGemmColumnBytes / sizeof(T);
  const auto [m, n, k] = sizes;
  const int64_t most_depth = divide_up(k, divide_up(k, kGemmDepth));
  // A transposed a is packed unless its columns lie close together, or all fit the first-level cache.
  const bool packs_a = a.pitch == 1 && a.step * sizeof(T) > 128 && a.step * most_depth * sizeof(T) > 16384;
  const int64_t most_columns = kBlockBytes / sizeof(T) * (packs_a ? 2 : 1);  // a is packed again for each block
  const int64_t block = round_up(divide_up(n, std::max<int64_t>(divide_up(n, most_columns), 1)), kPanel);
  const Scratch<T> packed(padded(most_depth) * (block + (packs_a ? kRowsPerPack : 0)));
  T* const packed_a = packed.data() + padded(most_depth) * block;

  for (int64_t first = 0; first < k; first += most_depth, start = c) {
    const int64_t depth = std::min(most_depth, k - first);
    const bool is_evenly_spaced = !packs_a && a.offsets == nullptr && c.offsets == nullptr && start.offsets == nullptr;
    for (int64_t left = 0; left < n; left += block) {
      const int64_t right = std::min(left + block, n);
      pack_block(packed.data(), b, first, depth, left, right);
      Strip<T> strip;
      strip.a_step = packs_a ? kGemmRows : a.step;
      strip.a_columns = a.columns != nullptr ? a.columns + first : nullptr;
      const int64_t skipped = a.columns != nullptr ? 0 : first * a.step;
      for (int64_t top = 0; top < m; top += strip.rows) {
        if (packs_a && top % kRowsPerPack == 0)
          pack_strips(packed_a, a[top] + skipped, a.step, depth, std::min(kRowsPerPack, m - top));
        strip.rows = packs_a ? std::min(kGemmRows, m - top) : next_strip_rows(m - top);
        if (is_evenly_spaced && top > 0 && strip.rows == kGemmRows) {
          // Where k and n are small, finding each row afresh would cost as much as its products.
          for (const T*& row : strip.a) row += kGemmRows * a.pitch;
          for (const T*& row : strip.start) row += start.data != nullptr ? kGemmRows * start.pitch : 0;
          for (T*& row : strip.c) row += kGemmRows * c.pitch;
        } else {
          for (int i = 0; i < kGemmRows; ++i) {
            const int64_t row = top + std::min<int64_t>(i, strip.rows - 1);
            strip.a[i] = packs_a ? packed_a + top % kRowsPerPack * padded(depth) + (row - top) : a[row] + skipped;
            strip.start[i] = start.data != nullptr ? start[row] : nullptr;
            strip.c[i] = c[row];
          }
        }
        for (int64_t j = left; j < right; j += kPanel) {
          multiply_narrowest<OneTerm>(strip, &packed[(j - left) * padded(depth)], depth, j,
                                      std::min(kPanel, right - j));
        }
      }
    }
  }
}

}  // namespace

template <class T>
void gemm(const GemmSizes& sizes, Rows<const T> a, Rows<const T> b, Rows<T> c, Rows<const T> start) {
  multiply_in_blocks(sizes, a, b, c, start);
}

template <class S>
void gemm_widening(const GemmSizes& sizes, Rows<const float> a, Rows<const S> b, Rows<float> c,
                   Rows<const float> start) {
  multiply_in_blocks(sizes, a, b, c, start);
}

template void gemm_widening(const GemmSizes&, Rows<const float>, Rows<const Half>, Rows<float>, Rows<const float>);
template void gemm_widening(const GemmSizes&, Rows<const float>, Rows<const BFloat16>, Rows<float>, Rows<const float>);
template void gemm(const GemmSizes&, Rows<const float>, Rows<const float>, Rows<float>, Rows<const float>);
template void gemm(const GemmSizes&, Rows<const double>, Rows<const double>, Rows<double>, Rows<const double>);

}  // namespace spool::detail::cpu
