#include <spool/backends/cpu/factorisations.h>

#include <Eigen/Dense>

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
  const Eigen::HouseholderQR<MatrixXd> solver(Matrix(a, m, n));
  Matrix(a, m, n) = solver.matrixQR();
  Vector(tau, n) = solver.hCoeffs();
}

void form_q(int64_t m, int64_t n, double* a, const double* tau) {
  const MatrixXd reflectors = Matrix(a, m, n);
  const Eigen::VectorXd factors = Eigen::Map<const Eigen::VectorXd>(tau, n);
  MatrixXd q = MatrixXd::Identity(m, n);
  q.applyOnTheLeft(Eigen::householderSequence(reflectors, factors));
  Matrix(a, m, n) = q;
}

int32_t svd(int64_t m, int64_t n, double* a, double* values, double* u, double* vt) {
  const Eigen::BDCSVD<MatrixXd> solver(Matrix(a, m, n), Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (solver.info() != Eigen::Success) return 1;
  Vector(values, n) = solver.singularValues();
  Matrix(u, m, n) = solver.matrixU();
  Matrix(vt, n, n) = solver.matrixV().transpose();
  return 0;
}

constexpr Factorisations kRoutines{cholesky, lu, lu_solve, eigh, qr, form_q, svd};

}  // namespace
}  // namespace spool::detail::cpu

const spool::detail::cpu::Factorisations* spool_factorisations() { return &spool::detail::cpu::kRoutines; }
