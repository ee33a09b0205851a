// Triangular solves, Cholesky and LU. Each halves its matrix until a part is small, so that nearly all the work is in
// large products (Gustavson, "Recursion leads to automatic variable blocking", 1997).
#include <spool/backends/cpu/kernels/factorisations.h>

namespace spool::detail::cpu::dense {
namespace {

constexpr int64_t kLeafOrder = 16;

int64_t first_half(int64_t n) { return round_up(n / 2, 8); }

/// Forward substitution in the columns from `column` on, so many lanes at a time. Returns the first that is left.
template <class L, int Count>
int64_t substitute(const Matrix a, bool is_unit, const Matrix x, int64_t column) {
  for (; column + Count * kWidth<L> <= x.columns; column += Count * kWidth<L>) {
    for (int64_t i = 0; i < a.rows; ++i) {
      L rest[Count];
      SPOOL_UNROLL
      for (int v = 0; v < Count; ++v) rest[v] = load<L>(x.at(i, 0) + column + v * kWidth<L>);
      for (int64_t j = 0; j < i; ++j) {
        const L factor = math::splat<L>(-a(i, j));
        SPOOL_UNROLL
        for (int v = 0; v < Count; ++v)
          rest[v] = math::fma(factor, load<L>(x.at(j, 0) + column + v * kWidth<L>), rest[v]);
      }
      const double pivot = a(i, i);
      SPOOL_UNROLL
      for (int v = 0; v < Count; ++v) store(x.at(i, 0) + column + v * kWidth<L>, is_unit ? rest[v] : rest[v] / pivot);
    }
  }
  return column;
}

void solve_leaf(Matrix a, Part part, Matrix x) {
  if (part == Part::kUpper) {  // which is a lower one backwards
    a = a.upside_down().t().upside_down().t();
    x = x.upside_down();
  }
  const bool is_unit = part == Part::kUnitLower;
  int64_t column = substitute<Doubles, 8>(a, is_unit, x, 0);
  column = substitute<Doubles, 4>(a, is_unit, x, column);
  column = substitute<Doubles, 1>(a, is_unit, x, column);
  substitute<double, 1>(a, is_unit, x, column);
}

void solve_by_halves(const Matrix& a, Part part, const Matrix& x) {
  if (a.rows <= kLeafOrder) return solve_leaf(a, part, x);
  const int64_t half = first_half(a.rows);
  std::array<int64_t, 2> starts{0, half};
  std::array<int64_t, 2> sizes{half, a.rows - half};
  if (part == Part::kUpper) {
    std::swap(starts[0], starts[1]);
    std::swap(sizes[0], sizes[1]);
  }
  const auto of_a = [&](int i, int j) { return a.block(starts[i], starts[j], sizes[i], sizes[j]); };
  const auto of_x = [&](int i) { return x.block(starts[i], 0, sizes[i], x.columns); };
  solve_by_halves(of_a(0, 0), part, of_x(0));
  multiply(of_x(1), of_a(1, 0), of_x(0), Update::kSubtract);
  solve_by_halves(of_a(1, 1), part, of_x(1));
}

void divide(double* x, int64_t count, double divisor) {
  for (int64_t i = 0; i < count; ++i) x[i] /= divisor;
}

void swap_rows(const Matrix& a, int64_t i, int64_t j) {
  if (i != j) std::swap_ranges(a.at(i, 0), a.at(i, 0) + a.columns, a.at(j, 0));
}

/// Eliminates a few columns, in a copy where they are dense. Each is brought up to date only when its turn comes.
void eliminate_panel(const Matrix& a, int64_t first, int64_t width, int32_t* pivots) {
  const Workspace panel(a.rows - first, width);
  copy(panel, a.block(first, first, panel.rows, width));
  for (int64_t j = 0; j < width; ++j) {
    double* column = panel.at(0, j);
    for (int64_t i = 1; i < j; ++i) {
      double rest = column[i];
      for (int64_t k = 0; k < i; ++k) rest = math::fma(-panel(i, k), column[k], rest);
      column[i] = rest;
    }
    subtract_columns(column + j, panel.block(j, 0, panel.rows - j, j), column);
    int64_t pivot = j;
    double largest = std::abs(column[j]);
    for (int64_t i = j + 1; i < panel.rows; ++i) {
      if (std::abs(column[i]) > largest) std::tie(pivot, largest) = std::pair(i, std::abs(column[i]));
    }
    pivots[first + j] = static_cast<int32_t>(first + pivot + 1);
    for (int64_t k = 0; k < width && pivot != j; ++k) std::swap(panel(j, k), panel(pivot, k));
    if (width < a.columns) swap_rows(a, first + j, first + pivot);
    if (column[j] != 0) divide(column + j + 1, panel.rows - j - 1, column[j]);
  }
  copy(a.block(first, first, panel.rows, width), panel);
}

void eliminate(const Matrix& a, int64_t first, int64_t width, int32_t* pivots) {
  if (width <= kLeafOrder) return eliminate_panel(a, first, width, pivots);
  const int64_t half = first_half(width);
  const int64_t middle = first + half;
  eliminate(a, first, half, pivots);
  const Matrix upper = a.block(first, middle, half, width - half);
  solve_triangular(a.block(first, first, half, half), Part::kUnitLower, upper);
  multiply(a.block(middle, middle, a.rows - middle, width - half), a.block(middle, first, a.rows - middle, half), upper,
           Update::kSubtract);
  eliminate(a, middle, width - half, pivots);
}

}  // namespace

void solve_triangular(const Matrix& a, Part part, const Matrix& x) {
  if (x.columns < 64 || a.rows * a.rows * x.columns < 1 << 18) return solve_by_halves(a, part, x);
  parallel_for(Partition(x.columns, kWorkPerPiece, 32, std::max<int64_t>(x.columns / 120, 2)),
               [&](int64_t begin, int64_t end) { solve_by_halves(a, part, x.block(0, begin, x.rows, end - begin)); });
}

void factor_cholesky(const Matrix& a) {
  const int64_t n = a.rows;
  if (n <= 2 * kLeafOrder) {
    double above[2 * kLeafOrder] = {};
    for (int64_t k = 0; k < n; ++k) {
      for (int64_t j = 0; j < k; ++j) above[j] = a(j, k);
      const int64_t left = k - k % kLanes;  // whole lanes are quicker
      subtract_columns(a.at(k, left), a.block(0, left, k, n - left).t(), above);
      const double root = std::sqrt(a(k, k));
      divide(a.at(k, left), n - left, root);
      a(k, k) = root;
    }
    return;
  }
  const int64_t half = first_half(n);
  const Matrix corner = a.block(0, 0, half, half);
  const Matrix side = a.block(0, half, half, n - half);
  factor_cholesky(corner);
  solve_triangular(corner.t(), Part::kLower, side);
  subtract_from_upper(a.from(half, half), side.t(), side);
  factor_cholesky(a.from(half, half));
}

void factor_lu(const Matrix& a, int32_t* pivots) { eliminate(a, 0, a.rows, pivots); }

void solve_lu(const Matrix& lu, const int32_t* pivots, const Matrix& x) {
  for (int64_t row = 0; row < x.rows; ++row) swap_rows(x, row, pivots[row] - 1);
  solve_triangular(lu, Part::kUnitLower, x);
  solve_triangular(lu, Part::kUpper, x);
}

}  // namespace spool::detail::cpu::dense
