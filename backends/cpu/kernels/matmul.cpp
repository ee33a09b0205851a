// Matrix products, cut into tiles for threads. A product with a vector is Eigen's, unless it is narrow or has 16 bits.
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/tiny_product.h>
#include <spool/backends/cpu/kernels/vector_products.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/device.h>
#include <spool/core/memory.h>

#include <Eigen/Core>

#include <cmath>
#include <optional>

namespace spool::detail::cpu {
namespace {

namespace eigen = Eigen::internal;
using Eigen::ColMajor;
using Eigen::Index;
using Eigen::RowMajor;

constexpr int kProduct = 0;
constexpr int kA = 1;
constexpr int kB = 2;
constexpr int kBias = 3;

/// a is m by k, and b is k by n.
struct Sizes {
  int64_t m, n, k;

  bool has_vector() const { return m == 1 || n == 1; }
};

/// A matrix with one dense axis: in place, or converted into scratch memory.
template <class T>
class Operand {
 public:
  Operand(const Grid& grid, int64_t rows, int64_t columns, bool rows_only = false) {
    const auto readable = [](const Grid& g, int64_t height, int64_t width) {
      return g.dtype == dtype_of<T>() && (g.has_rows_of<T>() || width == 1) && (g.row_stride > 0 || height == 1);
    };
    constexpr auto kSize = static_cast<int64_t>(sizeof(T));
    data = reinterpret_cast<const T*>(grid.data);
    if (readable(grid, rows, columns)) {
      stride = grid.row_stride / kSize;
    } else if (!rows_only && readable(grid.transposed(), columns, rows)) {
      stride = grid.column_stride / kSize;
      row_major = false;
    } else {
      data = copy_.emplace(rows * columns).data();
      row_major = rows_only || rows == 1 || grid.row_stride != element_size(grid.dtype) || columns == 1;
      stride = row_major ? columns : rows;
      const Grid dense = dense_grid(copy_->data(), stride);
      copy_grid(row_major ? dense : dense.transposed(), grid, rows, columns);
    }
  }

  Rows<const T> rows() const { return row_major ? Rows<const T>{data, stride} : Rows<const T>{data, 1, stride}; }

  const T* data;
  int64_t stride;
  bool row_major = true;

 private:
  std::optional<Scratch<T>> copy_;
};

/// Whether the grid is of that 16-bit type and has a dense axis, so that it needs no converted copy.
template <class S>
bool is_readable_as(const Grid& grid) {
  return grid.dtype == dtype_of<S>() && (grid.row_stride == 2 || grid.column_stride == 2);
}

template <class S>
Rows<const S> short_rows(const Grid& grid) {
  return {reinterpret_cast<const S*>(grid.data), grid.row_stride / 2, grid.column_stride / 2};
}

/// Calls `use(rows)` if the grid is readable as either 16-bit type.
template <class Use>
bool try_in_16_bits(const Grid& grid, const Use& use) {
  if (!is_readable_as<Half>(grid) && !is_readable_as<BFloat16>(grid)) return false;
  grid.dtype == kFloat16 ? use(short_rows<Half>(grid)) : use(short_rows<BFloat16>(grid));
  return true;
}

/// For a matrix whose dense side is at most `Lanes` lanes long, as a regression's is. Eigen's loops are for longer
/// ones.
template <class T, int Lanes>
void multiply_narrow(const Operand<T>& m, const T* v, T* c, int64_t rows, int64_t depth) {
  using L = LaneOf<T>;
  const T* const data = m.data;
  const int64_t stride = m.stride;
  const int64_t last = (m.row_major ? depth : rows) - (Lanes - 1) * kWidth<L>;
  const auto lane_of = [last](const T* line, int k) {
    return k + 1 < Lanes ? load<L>(line + k * kWidth<L>) : load_some(line + k * kWidth<L>, last);
  };
  if (m.row_major) {
    L factors[Lanes];
    for (int k = 0; k < Lanes; ++k) factors[k] = lane_of(v, k);
    const auto products = [&](int64_t row) {
      L sum{};
      for (int k = 0; k < Lanes; ++k) sum = math::fma(lane_of(data + row * stride, k), factors[k], sum);
      return sum;
    };
    int64_t row = 0;
    for (; row + kWidth<L> <= rows; row += kWidth<L>) {
      L each[kWidth<L>];
#pragma GCC unroll 16
      for (int i = 0; i < kWidth<L>; ++i) each[i] = products(row + i);
      store(c + row, load<L>(c + row) + sums_of_lanes(each));
    }
    for (; row < rows; ++row) c[row] += fold_lane(products(row), std::plus());
    return;
  }
  constexpr int kChains = 4;
  L sums[kChains][Lanes] = {};
  const auto add = [&](L* chain, int64_t p) {
    for (int k = 0; k < Lanes; ++k) chain[k] = math::fma(lane_of(data + p * stride, k), math::splat<L>(v[p]), chain[k]);
  };
  int64_t p = 0;
  for (; p + kChains <= depth; p += kChains) {
    for (int chain = 0; chain < kChains; ++chain) add(sums[chain], p + chain);
  }
  for (; p < depth; ++p) add(sums[0], p);
  for (int k = 0; k < Lanes; ++k) {
    const L total = (sums[0][k] + sums[1][k]) + (sums[2][k] + sums[3][k]);
    store_some(c + k * kWidth<L>, rows - k * kWidth<L>, lane_of(c, k) + total);
  }
}

/// c += matrix * vector, where c is dense.
template <class T>
void multiply_vector(const Grid& matrix, const Grid& vector, T* c, int64_t rows, int64_t depth) {
  using ByRows = eigen::const_blas_data_mapper<T, Index, RowMajor>;
  using Columns = eigen::const_blas_data_mapper<T, Index, ColMajor>;
  const Operand<T> v(vector, 1, depth, /*rows_only=*/true);
  if constexpr (std::same_as<T, float>) {
    const auto multiply = [&](const auto& m) {
      m.step == 1 ? add_dot_products(c, m.data, m.pitch, rows, v.data, depth)
                  : add_weighted_rows(c, m.data, m.step, depth, v.data, rows);
    };
    if (try_in_16_bits(matrix, multiply)) return;
  }
  const Operand<T> m(matrix, rows, depth);
  if constexpr (std::floating_point<T>) {
    const int64_t lanes = divide_up(m.row_major ? depth : rows, kWidth<LaneOf<T>>);
    if (lanes <= 3) {
      constexpr std::array kByLanes{multiply_narrow<T, 1>, multiply_narrow<T, 2>, multiply_narrow<T, 3>};
      return kByLanes[lanes - 1](m, v.data, c, rows, depth);
    }
  }
  if (m.row_major) {
    eigen::general_matrix_vector_product<Index, T, ByRows, RowMajor, false, T, Columns, false>::run(
        rows, depth, ByRows(m.data, m.stride), Columns(v.data, 1), c, 1, T(1));
  } else {
    eigen::general_matrix_vector_product<Index, T, Columns, ColMajor, false, T, ByRows, false>::run(
        rows, depth, Columns(m.data, m.stride), ByRows(v.data, 1), c, 1, T(1));
  }
}

/// c = start + a b. Integers always start from c.
template <class T>
void multiply_matrices(const Grid& left, const Grid& right, T* c, int64_t pitch, const Sizes& sizes,
                       Rows<const T> start) {
#ifdef __AVX512F__
  if constexpr (std::same_as<T, float>) {
    if (is_readable_as<BFloat16>(left) && is_readable_as<BFloat16>(right) && has_bfloat16_products()) {
      return gemm_bfloat16({sizes.m, sizes.n, sizes.k}, short_rows<BFloat16>(left), short_rows<BFloat16>(right),
                           {c, pitch}, start);
    }
  }
#endif
  const Operand<T> a(left, sizes.m, sizes.k, std::integral<T>);
  if constexpr (std::same_as<T, float>) {
    const auto multiply = [&](const auto& b) {
      gemm_widening({sizes.m, sizes.n, sizes.k}, a.rows(), b, {c, pitch}, start);
    };
    if (try_in_16_bits(right, multiply)) return;
  }
  const Operand<T> b(right, sizes.k, sizes.n, std::integral<T>);
  if constexpr (std::integral<T>) {
    for (int64_t i = 0; i < sizes.m; ++i) {
      for (int64_t p = 0; p < sizes.k; ++p) {
        for (int64_t j = 0; j < sizes.n; ++j) c[i * pitch + j] += a.data[i * a.stride + p] * b.data[p * b.stride + j];
      }
    }
  } else {
    gemm<T>({sizes.m, sizes.n, sizes.k}, a.rows(), b.rows(), {c, pitch}, start);
  }
}

/// How a product is cut. The cuts across k, and all those of a product with a vector, depend on the sizes alone.
/// The others follow the thread count, since each repeats some packing; an element's bits do not depend on them.
template <class T>
struct Tiling {
  Sizes tile;
  int64_t depth;  // of one call, which bounds the memory that a conversion takes

  Tiling(const Sizes& whole, int64_t batch, bool is_converted)
      : tile(whole), depth(whole.has_vector() ? 4096 : kGemmDepth) {
    const double products = static_cast<double>(whole.m) * static_cast<double>(whole.n) * static_cast<double>(whole.k);
    const double worth_a_thread = whole.has_vector() ? 0x1p14 : 0x1p17;
    const auto pieces = static_cast<int64_t>(std::clamp(products / worth_a_thread, 1.0, 1024.0));
    if (batch == 1 && whole.k >= 2048 && whole.k >= 8 * std::max(whole.m, whole.n) && whole.m * whole.n <= 16384) {
      tile.k = Partition(whole.k, kWorkPerPiece, 16, std::min({pieces, whole.k / 512, int64_t{32}})).per_piece;
    } else if (whole.has_vector()) {
      int64_t& length = whole.n == 1 ? tile.m : tile.n;
      length = std::min<int64_t>(Partition(length, kWorkPerPiece, 64, std::min<int64_t>(pieces, 16)).per_piece, 4096);
    } else {
      // Where few terms share the cost of a converted element, the copies of a and c must stay in the cache.
      const int64_t most_rows = is_converted ? std::clamp<int64_t>(8 * std::min(whole.k, whole.n), 48, 2048) : 2048;
      cut_output(whole, std::min(pieces, divide_up(get_num_threads(), batch)), most_rows);
    }
    depth = std::max<int64_t>(round_up(divide_up(tile.k, std::max<int64_t>(divide_up(tile.k, depth), 1)), 8), 1);
  }

 private:
  /// At least `pieces` tiles, as square as can be, and none too large for the cache.
  void cut_output(const Sizes& whole, int64_t pieces, int64_t most_rows) {
    double least_cost = INFINITY;
    for (int64_t down = 1; down <= pieces; ++down) {
      if (pieces % down != 0) continue;
      const int64_t across = pieces / down;
      const int64_t m = round_up(divide_up(whole.m, down * divide_up(whole.m, down * most_rows)), kGemmRows);
      const int64_t n =
          round_up(divide_up(whole.n, across * divide_up(whole.n, across * 1536)), kGemmColumnBytes / sizeof(T));
      const auto rows = static_cast<double>(std::min(m, whole.m));
      const auto columns = static_cast<double>(std::min(n, whole.n));
      const auto rounds = static_cast<double>(divide_up(divide_up(whole.m, m) * divide_up(whole.n, n), pieces));
      // Packing an element takes about as long as sixteen multiplications.
      const double cost = rounds * (rows * columns + 16 * (rows + columns));
      if (cost >= least_cost) continue;
      least_cost = cost;
      tile.m = m;
      tile.n = n;
    }
  }
};

template <class T>
class Product {
 public:
  explicit Product(const KernelCall& call)
      : views_{call.outputs[0], call.inputs[0], call.inputs[1], call.inputs.size() > 2 ? call.inputs[2] : nullptr},
        rank_(views_[kProduct]->sizes.rank()),
        whole_{views_[kProduct]->sizes[rank_ - 2], views_[kProduct]->sizes.back(), views_[kA]->sizes.back()},
        batch_(walk_of(views_, views_[kProduct]->sizes, (AxisMask{1} << (rank_ - 2)) - 1)),
        tiling_(whole_, batch_.count(), views_[kProduct]->dtype != dtype_of<T>()) {}

  void run() const {
    const Sizes& tile = tiling_.tile;
    if (is_tiny_product(whole_.m, whole_.n, whole_.k) && views_[kProduct]->dtype == dtype_of<T>()) return run_tiny();
    if (tile.k < whole_.k) return run_in_slices();
    const int64_t down = divide_up(whole_.m, tile.m);
    const int64_t across = divide_up(whole_.n, tile.n);
    const int64_t work =
        std::min(tile.m, whole_.m) * std::min(tile.n, whole_.n) * std::min(whole_.k + 1, kWorkPerPiece);
    parallel_for(Partition(batch_.count() * down * across, work / (whole_.has_vector() ? 1 : 8) + 256),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t index = begin; index < end; ++index) {
                     run_tile(batch_.offsets(index / (down * across)), index / across % down * tile.m,
                              index % across * tile.n);
                   }
                 });
  }

 private:
  Grid grid(int k, const Strides& offsets) const {
    const View& view = *views_[k];
    const int64_t size = element_size(view.dtype);
    return {view.data + offsets[k], view.dtype, broadcast_stride(view, rank_ - 2, rank_) * size,
            broadcast_stride(view, rank_ - 1, rank_) * size};
  }

  void start_from_bias(T* c, int64_t pitch, const Strides& offsets, int64_t row, int64_t column,
                       const Sizes& sizes) const {
    T zero{};
    const Grid bias = views_[kBias] != nullptr ? grid(kBias, offsets).at(row, column)
                                               : Grid{reinterpret_cast<std::byte*>(&zero), dtype_of<T>(), 0, 0};
    copy_grid(dense_grid(c, pitch), bias, sizes.m, sizes.n);
  }

  /// c = start + a b. Only a product of floating matrices can start from anything but c.
  void accumulate(const Grid& a, const Grid& b, T* c, int64_t pitch, const Sizes& sizes, Rows<const T> start) const {
    for (int64_t p = 0; p < sizes.k; p += tiling_.depth, start = {c, pitch}) {
      const int64_t depth = std::min(tiling_.depth, sizes.k - p);
      if constexpr (!std::integral<T>) {
        if (whole_.has_vector()) {
          if (whole_.n == 1) multiply_vector(a.at(0, p), b.at(p, 0).transposed(), c, sizes.m, depth);
          if (whole_.n != 1) multiply_vector(b.at(p, 0).transposed(), a.at(0, p), c, sizes.n, depth);
          continue;
        }
      }
      multiply_matrices(a.at(0, p), b.at(p, 0), c, pitch, {sizes.m, sizes.n, depth}, start);
    }
  }

  void run_tile(const Strides& offsets, int64_t row, int64_t column) const {
    const Sizes sizes{std::min(tiling_.tile.m, whole_.m - row), std::min(tiling_.tile.n, whole_.n - column), whole_.k};
    const Grid out = grid(kProduct, offsets).at(row, column);
    std::optional<Scratch<T>> widened;
    if (out.dtype != dtype_of<T>()) widened.emplace(sizes.m * sizes.n);
    T* c = widened ? widened->data() : reinterpret_cast<T*>(out.data);
    const int64_t pitch = widened ? sizes.n : whole_.n;
    Rows<const T> start{};
    const Grid bias = views_[kBias] != nullptr ? grid(kBias, offsets).at(row, column) : Grid{};
    if (std::integral<T> || whole_.has_vector() || whole_.k == 0 || (bias.data != nullptr && !bias.has_rows_of<T>())) {
      start_from_bias(c, pitch, offsets, row, column, sizes);
      start = {c, pitch};
    } else if (bias.data != nullptr) {
      start = {reinterpret_cast<const T*>(bias.data), bias.row_stride / element_size(bias.dtype)};
    }
    accumulate(grid(kA, offsets).at(row, 0), grid(kB, offsets).at(0, column), c, pitch, sizes, start);
    if (widened) copy_grid(out, dense_grid(c, pitch), sizes.m, sizes.n);
  }

  void run_tiny() const {
    parallel_for(Partition(batch_.count(), 4 * whole_.m * whole_.n * whole_.k + 64), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const Strides offsets = batch_.offsets(index);
        multiply_tiny<T>(grid(kProduct, offsets), grid(kA, offsets), grid(kB, offsets),
                         views_[kBias] != nullptr ? grid(kBias, offsets) : Grid{}, whole_.m, whole_.n, whole_.k);
      }
    });
  }

  /// A small result of a long sum: each slice of k gets a result of its own.
  void run_in_slices() const {
    const int64_t length = tiling_.tile.k;
    const int64_t slices = divide_up(whole_.k, length);
    const int64_t pitch = round_up(whole_.m * whole_.n, 16);  // no two threads write to one cache line
    const Scratch<T> partials(slices * pitch);
    std::fill_n(partials.data(), slices * pitch, T{});
    start_from_bias(partials.data(), whole_.n, {}, 0, 0, whole_);
    parallel_for(slices, [&](int64_t slice) {
      const int64_t p = slice * length;
      accumulate(grid(kA, {}).at(0, p), grid(kB, {}).at(p, 0), &partials[slice * pitch], whole_.n,
                 {whole_.m, whole_.n, std::min(length, whole_.k - p)}, {&partials[slice * pitch], whole_.n});
    });
    for (int64_t slice = 1; slice < slices; ++slice) {
      for (int64_t i = 0; i < pitch; ++i) partials[i] += partials[slice * pitch + i];
    }
    copy_grid(grid(kProduct, {}), dense_grid(partials.data(), whole_.n), whole_.m, whole_.n);
  }

  std::array<const View*, 4> views_;
  int64_t rank_;
  Sizes whole_;
  Walk batch_;
  Tiling<T> tiling_;
};

template <class T>
void matmul(const KernelCall& call) {
  Product<T>(call).run();
}

}  // namespace

void add_matmul_kernels(KernelTable& table) {
  table.add_encoder(KernelId::kMatmul, kFloat32, encode_product<float>);
  table.add_encoder(KernelId::kMatmul, kFloat64, encode_product<double>);
  table.add(KernelId::kMatmul, kFloat32, matmul<float>);
  table.add(KernelId::kMatmul, kFloat64, matmul<double>);
  table.add(KernelId::kMatmul, kInt64, matmul<int64_t>);
}

}  // namespace spool::detail::cpu
