// Eigenvalues and singular values: a matrix is reduced to a band, that is diagonalised, and the vectors are taken back.
#include <spool/backends/cpu/kernels/factorisations.h>

#include <numeric>

namespace spool::detail::cpu::dense {
namespace {

/// Up to here Jacobi's method is as quick, and it keeps the digits of values that are small because their columns are.
constexpr int64_t kMostForJacobi = 16;

/// The order of some values.
class Ranking {
 public:
  Ranking(const double* values, int64_t n, bool falls) : places_(n), n_(n) {
    std::iota(places_.data(), places_.data() + n, 0);
    std::sort(places_.data(), places_.data() + n,
              [&](int64_t i, int64_t j) { return values[i] == values[j] ? i < j : (values[i] > values[j]) == falls; });
  }

  void gather(double* to, const double* from) const {
    for (int64_t j = 0; j < n_; ++j) to[j] = from[places_[j]];
  }
  void gather(const Matrix& to, const Matrix& from) const {
    for (int64_t j = 0; j < n_; ++j) std::copy_n(from.at(0, places_[j]), to.rows, to.at(0, j));
  }

 private:
  Scratch<int64_t> places_;
  int64_t n_;
};

void copy_padded(const Matrix& to, const Matrix& from) {
  fill(to.from(0, from.columns), 0);
  fill(to.block(from.rows, 0, to.rows - from.rows, from.columns), 0);
  copy(to.block(0, 0, from.rows, from.columns), from);
}

/// The rotation that makes two columns orthogonal, if they are not yet. Their length is of whole lanes.
std::optional<Rotation> jacobi_rotation(const double* x, const double* y, int64_t length, bool is_late) {
  Doubles sums[3] = {};
  for (int64_t i = 0; i < length; i += kLanes) {
    const auto p = load<Doubles>(x + i);
    const auto q = load<Doubles>(y + i);
    sums[0] = math::fma(p, p, sums[0]);
    sums[1] = math::fma(q, q, sums[1]);
    sums[2] = math::fma(p, q, sums[2]);
  }
  const double xx = total_of(sums[0]);
  const double yy = total_of(sums[1]);
  const double xy = total_of(sums[2]);
  // A column that depends on the others may shrink for ever, so late on it is enough that it is lost in rounding.
  if (std::min(xx, yy) < (is_late ? 0x1p-120 : 0x1p-450) || xy * xy <= (is_late ? 0x1p-98 : 0x1p-102) * xx * yy)
    return {};
  const double half_gap = (xx - yy) / 2;
  const double tangent = xy / (half_gap + std::copysign(std::sqrt(half_gap * half_gap + xy * xy), half_gap));
  const double cosine = 1 / std::sqrt(1 + tangent * tangent);
  return Rotation{cosine, cosine * tangent};
}

/// Turns whole columns until their first `length` elements are orthogonal. Pairs meet as in a tournament, since those
/// of one round need not wait for each other.
bool orthogonalise(const Matrix& a, int64_t length) {
  const int64_t rounds = (a.columns - 1) | 1;
  for (int sweep = 0; sweep < 60; ++sweep) {
    bool has_turned = false;
    for (int64_t round = 0; round < rounds; ++round) {
      std::array<std::tuple<Rotation, double*, double*>, kMostForJacobi / 2> turns;
      size_t count = 0;
      for (int64_t k = a.columns % 2; 2 * k <= rounds; ++k) {
        const int64_t i = round + k - (round + k >= rounds ? rounds : 0);
        const int64_t j = k == 0 ? rounds : round - k + (round < k ? rounds : 0);
        double* x = a.at(0, std::min(i, j));
        double* y = a.at(0, std::max(i, j));
        if (const auto turn = jacobi_rotation(x, y, length, sweep >= 20)) turns[count++] = {*turn, x, y};
      }
      for (const auto& [turn, x, y] : std::span(turns).first(count)) turn.apply(x, y, a.rows);
      has_turned = has_turned || count > 0;
    }
    if (!has_turned) return true;
  }
  return false;
}

bool svd_by_jacobi(const Matrix& a, double* values, const Matrix& u, const Matrix& v) {
  const int64_t n = a.rows;
  const int64_t length = round_up(n, kLanes);
  const Workspace both(u.data ? 2 * length : length, n);  // A V, and below it V
  copy_padded(both, a);
  for (int64_t j = 0; j < n && u.data; ++j) both(length + j, j) = 1;
  if (!orthogonalise(both, length)) return false;
  std::array<double, kMostForJacobi> norms{};
  for (int64_t j = 0; j < n; ++j) norms[j] = norm(both.at(0, j), length);
  const Ranking ranking(norms.data(), n, true);
  ranking.gather(values, norms.data());
  if (u.data == nullptr) return true;

  // A column that has vanished gives no direction. With QR it gets one that is orthogonal to the others.
  ranking.gather(v, both.from(length, 0));
  ranking.gather(a, both);
  std::array<double, kMostForJacobi> tau{};
  factor_qr(a, tau.data());
  fill(u, 0);
  for (int64_t j = 0; j < n; ++j) u(j, j) = a(j, j) < 0 ? -1 : 1;
  reflect(u, Reflecting::kIdentityByQ, a, tau.data());
  return true;
}

bool svd_by_bidiagonal(const Matrix& a, double* values, const Matrix& u, const Matrix& v) {
  const int64_t n = a.rows;
  const Workspace reduced(round_up(n, kPadding), round_up(n, kPadding));
  const Workspace right(reduced.rows, n);
  const Workspace lists(n, 4);
  const Band band{n, lists.at(0, 0), lists.at(0, 1)};
  copy_padded(reduced, a);
  bidiagonalise(reduced, band, lists.at(0, 2), right, lists.at(0, 3));
  const Workspace inner(n, u.data ? n : 0);
  if (!diagonalise_bidiagonal(band, u.data ? a : u, u.data ? Matrix(inner) : u)) return false;
  const Ranking ranking(band.diagonal, n, true);
  ranking.gather(values, band.diagonal);
  if (u.data == nullptr) return true;
  ranking.gather(u, a);
  ranking.gather(v, inner);
  reflect(u, Reflecting::kByQ, reduced.block(0, 0, n, n), lists.at(0, 2));
  reflect(v.from(1, 0), Reflecting::kByQ, right.block(1, 0, n - 1, n - 1), lists.at(0, 3));
  return true;
}

/// Of a square, which it spoils.
bool svd_of_square(const Matrix& a, double* values, const Matrix& u, const Matrix& v) {
  return (a.rows <= kMostForJacobi ? svd_by_jacobi : svd_by_bidiagonal)(a, values, u, v);
}

bool svd_by_qr(const Matrix& a, double* values, const Matrix& u, const Matrix& v) {
  const int64_t n = a.columns;
  const Scratch<double> tau(n);
  factor_qr(a, tau.data());
  const Workspace r(n, n);
  fill(r, 0);
  for (int64_t j = 0; j < n; ++j) std::copy_n(a.at(0, j), j + 1, r.at(0, j));
  if (!svd_of_square(r, values, u.data ? u.block(0, 0, n, n) : u, v)) return false;
  if (u.data == nullptr) return true;
  fill(u.from(n, 0), 0);
  reflect(u, Reflecting::kByQ, a, tau.data());
  return true;
}

void restore_scale(double* values, int64_t n, int exponent) {
  for (int64_t i = 0; i < n && exponent != 0; ++i) values[i] = std::ldexp(values[i], exponent);
}

}  // namespace

bool factor_eigh(const Matrix& a, double* values, const Matrix& vectors) {
  const int64_t n = a.rows;
  const std::optional<int> exponent = normalise(a);
  if (!exponent) return false;
  const Workspace reduced(round_up(n, kPadding), round_up(n, kPadding));
  const Workspace lists(n, 3);
  const Band band{n, lists.at(0, 0), lists.at(0, 1)};
  copy_padded(reduced, a);
  tridiagonalise(reduced, band, lists.at(0, 2));
  const Workspace inner(n, vectors.data ? n : 0);
  if (!diagonalise_tridiagonal(band, vectors.data ? Matrix(inner) : vectors)) return false;
  const Ranking ranking(band.diagonal, n, false);
  ranking.gather(values, band.diagonal);
  restore_scale(values, n, *exponent);
  if (vectors.data == nullptr) return true;
  ranking.gather(vectors, inner);
  reflect(vectors.from(1, 0), Reflecting::kByQ, reduced.block(1, 0, n - 1, n - 1), lists.at(0, 2));
  return true;
}

bool factor_svd(const Matrix& a, double* values, const Matrix& u, const Matrix& v) {
  const std::optional<int> exponent = normalise(a);
  const Workspace by_columns(a.columns, v.columns);
  if (!exponent || !(a.rows > a.columns ? svd_by_qr : svd_of_square)(a, values, u, by_columns)) return false;
  restore_scale(values, a.columns, *exponent);
  if (v.data != nullptr) copy(v, by_columns);
  return true;
}

}  // namespace spool::detail::cpu::dense
