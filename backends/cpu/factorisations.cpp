#include <spool/backends/cpu/factorisations.h>

#include <Eigen/Dense>

#include <algorithm>
#include <cmath>

namespace spool::detail::cpu {
namespace {

using Eigen::MatrixXd;
using Matrix = Eigen::Map<MatrixXd>;
using Vector = Eigen::Map<Eigen::VectorXd>;

int32_t cholesky(int64_t n, double* a) {
  Matrix matrix(a, n, n);
  return static_cast<int32_t>(Eigen::internal::llt_inplace<double, Eigen::Lower>::blocked(matrix) + 1);
}

void lu(int64_t n, double* a, int32_t* pivots) {
  int32_t swaps = 0;
  Eigen::internal::partial_lu_impl<double, Eigen::ColMajor, int32_t>::blocked_lu(n, n, a, n, pivots, swaps);
  for (int64_t k = 0; k < n; ++k) ++pivots[k];
}

void lu_solve(int64_t n, int64_t k, double* b, const double* factors, const int32_t* pivots) {
  const Eigen::Map<const MatrixXd> both(factors, n, n);
  Matrix sides(b, n, k);
  for (int64_t row = 0; row < n; ++row) sides.row(row).swap(sides.row(pivots[row] - 1));
  both.triangularView<Eigen::UnitLower>().solveInPlace(sides);
  both.triangularView<Eigen::Upper>().solveInPlace(sides);
}

int32_t eigh(int64_t n, double* a, double* values) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(Matrix(a, n, n));
  Matrix(a, n, n) = solver.eigenvectors();
  Vector(values, n) = solver.eigenvalues();
  return solver.info() == Eigen::Success ? 0 : 1;
}

void qr(int64_t m, int64_t n, double* a, double* tau) {
  // Eigen squares the elements, so each column is brought near 1 by a power of two. That changes R alone.
  Matrix matrix(a, m, n);
  Eigen::VectorXd scales(n);
  for (int64_t j = 0; j < n; ++j) {
    scales[j] = std::ldexp(1, std::clamp(std::ilogb(matrix.col(j).cwiseAbs().maxCoeff()), -1022, 1022));
    matrix.col(j) /= scales[j];
  }
  const Eigen::HouseholderQR<MatrixXd> solver(matrix);
  matrix = solver.matrixQR();
  for (int64_t j = 0; j < n; ++j) matrix.col(j).head(j + 1) *= scales[j];
  Vector(tau, n) = solver.hCoeffs();
}

void form_q(int64_t m, int64_t n, double* a, const double* tau) {
  const MatrixXd reflectors = Matrix(a, m, n);
  const Eigen::VectorXd factors = Eigen::Map<const Eigen::VectorXd>(tau, n);
  MatrixXd q = MatrixXd::Identity(m, n);
  q.applyOnTheLeft(Eigen::householderSequence(reflectors, factors));
  Matrix(a, m, n) = q;
}

template <class Solver>
int32_t store_svd(const Solver& solver, double* values, double* u, double* vt) {
  if (solver.info() != Eigen::Success) return 1;
  Vector(values, solver.cols()) = solver.singularValues();
  Matrix(u, solver.rows(), solver.cols()) = solver.matrixU();
  Matrix(vt, solver.cols(), solver.cols()) = solver.matrixV().transpose();
  return 0;
}

/// Eigen 3.4's fast method can go wrong in silence where many values are equal, as in a matrix of dummy variables. So
/// its result is checked, and the slow method stands by.
int32_t svd(int64_t m, int64_t n, double* a, double* values, double* u, double* vt) {
  constexpr int kThin = Eigen::ComputeThinU | Eigen::ComputeThinV;
  const MatrixXd matrix = Matrix(a, m, n);
  if (store_svd(Eigen::BDCSVD<MatrixXd>(matrix, kThin), values, u, vt) == 0) {
    const auto is_small = [limit = 0x1p-50 * static_cast<double>(n + 16)](const MatrixXd& gap, double scale) {
      return (gap.array().abs() <= limit * scale).all();
    };
    const MatrixXd left = Matrix(u, m, n);
    const MatrixXd right = Matrix(vt, n, n);
    const MatrixXd scaled = left * Vector(values, n).asDiagonal();
    const MatrixXd identity = MatrixXd::Identity(n, n);
    if (is_small(scaled * right - matrix, values[0]) && is_small(left.transpose() * left - identity, 1) &&
        is_small(right.transpose() * right - identity, 1) && std::is_sorted(values, values + n, std::greater())) {
      return 0;
    }
  }
  return store_svd(Eigen::JacobiSVD<MatrixXd>(matrix, kThin), values, u, vt);
}

constexpr Factorisations kRoutines{cholesky, lu, lu_solve, eigh, qr, form_q, svd};

}  // namespace
}  // namespace spool::detail::cpu

const spool::detail::cpu::Factorisations* spool_factorisations() { return &spool::detail::cpu::kRoutines; }
