// Householder's reductions. A block of reflectors is I - V T V' (Schreiber and Van Loan, "A storage-efficient WY
// representation", 1989). Those from both sides are held back for a panel of columns, and then applied in one product
// (Dongarra, Hammarling and Sorensen, "Block reduction of matrices to condensed forms", 1989).
#include <spool/backends/cpu/kernels/factorisations.h>

namespace spool::detail::cpu::dense {
namespace {

constexpr int64_t kMostInPanel = 32;
constexpr int64_t kMostParts = 16;

Matrix column_at(double* x, int64_t count) { return {x, count, 1, 1, count}; }

/// The tau of the reflector that clears all but x[0]. That becomes what is left, and the others become v.
double make_reflector(double* x, int64_t count) {
  const double rest = norm(x + 1, count - 1);
  if (rest == 0) return 0;
  if (rest < 0x1p-400 && std::abs(x[0]) < 0x1p-400) {
    scale(column_at(x, count), 0x1p700);
    const double tau = make_reflector(x, count);
    x[0] *= 0x1p-700;
    return tau;
  }
  const double first = x[0];
  x[0] = -std::copysign(std::sqrt(first * first + rest * rest), first);
  scale(column_at(x + 1, count - 1), 1 / (first - x[0]));
  return (x[0] - first) / x[0];
}

void reflect_by_one(const Matrix& c, double* v, double tau) {
  if (tau == 0) return;
  const Matrix tail = column_at(v + 1, c.rows - 1);
  for_ranges(c.columns, c.rows, [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; j += 4) {
      const Matrix some = c.block(1, j, tail.rows, std::min<int64_t>(4, end - j));
      double along[4];
      dot_columns(along, some, tail.data);
      for (int64_t k = 0; k < some.columns; ++k) {
        along[k] = tau * (along[k] + c(0, j + k));
        c(0, j + k) -= along[k];
        subtract_columns(some.at(0, k), tail, along + k);
      }
    }
  });
}

void reflect_by_block(const Matrix& c, bool is_transposed, const Matrix& reflectors, const double* tau) {
  const int64_t count = reflectors.columns;
  if (std::all_of(tau, tau + count, [](double each) { return each == 0; })) return;
  const Workspace v(c.rows, count);
  copy(v, reflectors);
  for (int64_t j = 0; j < count; ++j) {
    std::fill_n(v.at(0, j), j, 0);
    v(j, j) = 1;
  }
  const Workspace overlaps(count, count);
  multiply(overlaps, v.t(), v);
  const Workspace minus_t(count, count);
  fill(minus_t, 0);
  for (int64_t j = 0; j < count; ++j) {
    scale(overlaps.block(0, j, j, 1), tau[j]);
    subtract_columns(minus_t.at(0, j), minus_t.block(0, 0, std::min(round_up(j, kLanes), count), j), overlaps.at(0, j));
    minus_t(j, j) = -tau[j];
  }
  const Workspace along(count, c.columns);
  const Workspace weights(count, c.columns);
  multiply(along, v.t(), c);
  multiply(weights, is_transposed ? minus_t.t() : Matrix(minus_t), along);
  multiply(c, v, weights, Update::kAdd);
}

int64_t panel_width(int64_t n) { return std::min(n, n > 800 ? kMostInPanel : kMostInPanel / 2); }

/// Calls `add(part, parts, to)` for a few parts of a pass over so many elements, and leaves their sum in `y`.
template <class Add>
void sum_parts(double* y, int64_t length, int64_t elements, const Add& add) {
  std::fill_n(y, length, 0);
  const int64_t parts = std::min(elements / (3 * kWorkPerPiece) * 2, kMostParts);
  if (parts == 0) return add(0, 1, y);
  const Workspace sums(length, parts);
  parallel_for(parts, [&](int64_t part) {
    std::fill_n(sums.at(0, part), length, 0);
    add(part, parts, sums.at(0, part));
  });
  double weights[kMostParts] = {};
  std::fill_n(weights, parts, -1);
  subtract_columns(y, sums, weights);
}

/// Adds to y what kPadding columns of a symmetric matrix, from their square on the diagonal down, give to a x.
void add_symmetric_columns(double* y, const Matrix a, const double* x) {
  Doubles sums[kPadding] = {};
  Doubles factors[kPadding];
  SPOOL_UNROLL
  for (int j = 0; j < kPadding; ++j) {
    factors[j] = math::splat<Doubles>(x[j]);
    SPOOL_UNROLL
    for (int i = 0; i < kPadding; i += kLanes)
      sums[j] = math::fma(load<Doubles>(a.at(0, j) + i), load<Doubles>(x + i), sums[j]);
  }
  for (int64_t i = kPadding; i < a.rows; i += kLanes) {
    const auto along = load<Doubles>(x + i);
    auto total = load<Doubles>(y + i);
    SPOOL_UNROLL
    for (int j = 0; j < kPadding; ++j) {
      const auto lane = load<Doubles>(a.at(0, j) + i);
      sums[j] = math::fma(lane, along, sums[j]);
      total = math::fma(lane, factors[j], total);
    }
    store(y + i, total);
  }
  SPOOL_UNROLL
  for (int j = 0; j < kPadding; j += kLanes) store(y + j, load<Doubles>(y + j) + sums_of_lanes(sums + j));
}

void multiply_symmetric(double* y, const Matrix& a, const double* x) {
  sum_parts(y, a.rows, a.rows * a.rows / 2, [&](int64_t part, int64_t parts, double* to) {
    const auto edge = [&](int64_t k) {  // the parts have equal areas
      const double rest = std::sqrt(static_cast<double>(parts - k) / static_cast<double>(parts));
      return a.rows - static_cast<int64_t>(rest * static_cast<double>(a.rows)) / kPadding * kPadding;
    };
    for (int64_t j = edge(part), end = edge(part + 1); j < end; j += kPadding)
      add_symmetric_columns(to + j, a.from(j, j), x + j);
  });
}

/// The changes that are held back: the matrix stands for a - left right'. Only the first `count` columns are in use,
/// and the rows from `top`, which is on a whole lane.
struct HeldBack {
  Workspace left, right;
  int64_t top = 0, count = 0;
  double weights[2 * kMostInPanel] = {};

  HeldBack(int64_t rows, int64_t width) : left(rows, 2 * width), right(rows, 2 * width) {}

  void clear(int64_t first) {
    fill(left.from(first, 0), 0);
    fill(right.from(first, 0), 0);
    count = 0;
  }
  Matrix used(const Matrix& side) const { return side.block(top, 0, side.rows - top, count); }

  /// y -= one other' e_k.
  void take_line(double* y, const Matrix& one, const Matrix& other, int64_t k) {
    for (int64_t j = 0; j < count; ++j) weights[j] = other(k, j);
    subtract_columns(y + top, used(one), weights);
  }
  /// y -= one other' x.
  void take_product(double* y, const Matrix& one, const Matrix& other, const double* x) {
    dot_columns(weights, used(other), x + top);
    subtract_columns(y + top, used(one), weights);
  }
};

/// Writes out the vector of the reflector that starts at x[first].
void spell_out(double* v, const double* x, int64_t first, int64_t n) {
  v[first] = 1;
  std::copy(x + first + 1, x + n, v + first + 1);
}

void tridiagonalise_column(const Matrix& a, const Band& band, double* tau, HeldBack& held, int64_t k) {
  const int64_t top = held.top = k - k % kPadding;
  const int64_t length = a.rows - top;
  held.take_line(a.at(0, k), held.left, held.right, k);
  band.diagonal[k] = a(k, k);
  band.beside[k] = 0;
  if (k + 1 == band.n) return;
  tau[k] = make_reflector(a.at(k + 1, k), band.n - k - 1);
  band.beside[k] = a(k + 1, k);
  if (tau[k] == 0) return;

  // The change is v w' + w v'.
  double* v = held.left.at(0, held.count);
  double* w = held.left.at(0, held.count + 1);
  spell_out(v, a.at(0, k), k + 1, band.n);
  multiply_symmetric(w + top, a.from(top, top), v + top);
  held.take_product(w, held.left, held.right, v);
  std::fill(w + top, w + k + 1, 0);
  const double along = 0.5 * tau[k] * dot(w + top, v + top, length);
  for (int64_t i = top; i < a.rows; ++i) w[i] = tau[k] * (w[i] - along * v[i]);
  std::copy_n(w + top, length, held.right.at(top, held.count++));
  std::copy_n(v + top, length, held.right.at(top, held.count++));
}

/// One pass over the matrix serves both sides: as soon as a column has met u, its element of the new row is known, and
/// with that it adds to the product with the row (Howell and others, "Cache efficient bidiagonalization", 2008).
void bidiagonalise_column(const Matrix& a, const Band& band, double& tau, double* row, double& row_tau, HeldBack& held,
                          int64_t k) {
  const int64_t top = held.top = k - k % kPadding;
  const int64_t length = a.rows - top;
  const int64_t rest = band.n - k - 1;
  held.take_line(a.at(0, k), held.left, held.right, k);
  tau = make_reflector(a.at(k, k), rest + 1);
  band.diagonal[k] = a(k, k);
  band.beside[k] = 0;
  if (rest == 0) return;

  // The change is u y' + x v'.
  double* u = held.left.at(0, held.count);
  double* y = held.right.at(0, held.count);
  double* x = held.left.at(0, held.count + 1);
  double* v = held.right.at(0, held.count + 1);
  spell_out(u, a.at(0, k), k, band.n);
  std::fill_n(row + top, length, 0);
  held.take_line(row, held.right, held.left, k);
  held.take_product(y, held.right, held.left, u);
  std::fill(y + top, y + k + 1, 0);
  sum_parts(x + top, length, length * rest, [&](int64_t part, int64_t parts, double* to) {
    const int64_t end = k + 1 + rest * (part + 1) / parts;
    for (int64_t j = k + 1 + rest * part / parts; j < end; j += 4) {
      const Matrix some = a.block(top, j, length, std::min<int64_t>(4, end - j));
      double along[4];
      dot_columns(along, some, u + top);
      for (int64_t i = j; i < j + some.columns; ++i) {
        y[i] = tau * (y[i] + along[i - j]);
        row[i] += a(k, i) - y[i];
      }
      subtract_columns(to, some, row + j);
    }
  });
  ++held.count;

  const double first = row[k + 1];
  const bool is_clear = norm(row + k + 2, rest - 1) < 0x1p-400;  // the products with such a row may have underflowed
  row_tau = is_clear ? 0 : make_reflector(row + k + 1, rest);
  const double left = band.beside[k] = row[k + 1];
  if (!is_clear) {
    spell_out(v, row, k + 1, band.n);
    const double* next = a.at(0, k + 1);
    const double inverse = 1 / (left - first);
    for (int64_t i = top; i < a.rows; ++i) x[i] = (x[i] + left * next[i]) * inverse;
    held.take_product(x, held.left, held.right, v);
  }
  scale(column_at(x + top, length), row_tau);
  std::fill(x + top, x + k + 1, 0);
  ++held.count;
}

}  // namespace

void reflect(const Matrix& c, Reflecting how, const Matrix& reflectors, const double* tau) {
  const int64_t count = reflectors.columns;
  const bool is_small = count < 8 || c.columns < 8 || c.rows * c.columns < 600;
  const int64_t width = is_small ? 1 : c.columns > 400 ? 64 : c.columns > 64 ? 32 : 16;
  const int64_t blocks = divide_up(count, width);
  for (int64_t step = 0; step < blocks; ++step) {
    const int64_t j = width * (how == Reflecting::kByTransposedQ ? step : blocks - 1 - step);
    const Matrix part = c.from(j, how == Reflecting::kIdentityByQ ? j : 0);
    if (is_small) {
      reflect_by_one(part, reflectors.at(j, j), tau[j]);
    } else {
      reflect_by_block(part, how == Reflecting::kByTransposedQ,
                       reflectors.block(j, j, part.rows, std::min(width, count - j)), tau + j);
    }
  }
}

void factor_qr(const Matrix& a, double* tau) {
  const int64_t width = a.columns > 128 ? 64 : a.columns > 32 ? 32 : a.columns > 16 ? 16 : 1;
  for (int64_t j = 0; j < a.columns; j += width) {
    const Matrix panel = a.block(j, j, a.rows - j, std::min(width, a.columns - j));
    if (width == 1) {
      tau[j] = make_reflector(panel.data, panel.rows);
      reflect_by_one(a.from(j, j + 1), panel.data, tau[j]);
    } else {
      factor_qr(panel, tau + j);
      if (j + width < a.columns) reflect(a.from(j, j + width), Reflecting::kByTransposedQ, panel, tau + j);
    }
  }
}

void tridiagonalise(const Matrix& a, const Band& band, double* tau) {
  const int64_t width = panel_width(band.n);
  HeldBack held(a.rows, width);
  for (int64_t first = 0; first < band.n; first += width) {
    const int64_t end = std::min(first + width, band.n);
    held.clear(first);
    for (int64_t k = first; k < end; ++k) tridiagonalise_column(a, band, tau, held, k);
    held.top = end;
    if (end < band.n && held.count > 0)
      subtract_from_upper(a.from(end, end).t(), held.used(held.right), held.used(held.left).t());
  }
}

void bidiagonalise(const Matrix& a, const Band& band, double* tau, const Matrix& right, double* right_tau) {
  const int64_t width = panel_width(band.n);
  HeldBack held(a.rows, width);
  for (int64_t first = 0; first < band.n; first += width) {
    const int64_t end = std::min(first + width, band.n);
    held.clear(first);
    for (int64_t k = first; k < end; ++k) bidiagonalise_column(a, band, tau[k], right.at(0, k), right_tau[k], held, k);
    held.top = end;
    if (end < band.n) multiply(a.from(end, end), held.used(held.left), held.used(held.right).t(), Update::kSubtract);
  }
}

}  // namespace spool::detail::cpu::dense
