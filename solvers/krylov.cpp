// Saad, "Iterative Methods for Sparse Linear Systems", 2003: algorithms 6.9 and 6.18.
#include <spool/ops/ops.h>
#include <spool/solvers/krylov.h>

namespace spool::detail::solvers {
namespace {

constexpr int64_t kMostToForm = 4096;  // unknowns, where the iterations fail

double inner(const Tensor& a, const Tensor& b) { return dot(a, b).item<double>(); }
double length_of(const Tensor& x) { return std::sqrt(inner(x, x)); }

/// One cycle of GMRES: the x with the least residual among the first products of b.
Tensor least_residual(const UnaryFunction& times, const Tensor& b, double enough, int64_t most_steps) {
  const Tensor basis = empty({most_steps + 1, b.numel()}, kFloat64);
  Vector target{length_of(b)};  // b in that basis, turned with the columns
  std::vector<Vector> columns;  // of the Hessenberg matrix, which the rotations make triangular
  std::vector<std::pair<double, double>> rotations;
  const auto rotate = [&](Vector& v, size_t i) {
    const auto [c, s] = rotations[i];
    std::tie(v[i], v[i + 1]) = std::pair(c * v[i] + s * v[i + 1], c * v[i + 1] - s * v[i]);
  };
  basis[0].copy_(b / target[0]);
  for (int64_t k = 0; k < most_steps && std::abs(target[k]) > enough; ++k) {
    const Tensor known = narrow(basis, 0, 0, k + 1);
    Tensor next = times(basis[k]);
    Tensor shares = zeros({k + 1}, kFloat64);
    for (int pass = 0; pass < 2; ++pass) {  // Gram-Schmidt, which once leaves too much rounding
      const Tensor more = mv(known, next);
      std::tie(next, shares) = std::pair(next - matmul(more, known), shares + more);
    }
    Vector column = shares.to_vector<double>();
    const double rest = column.emplace_back(length_of(next));
    basis[k + 1].copy_(next / rest);
    for (int64_t i = 0; i < k; ++i) rotate(column, i);
    const double pivot = std::hypot(column[k], rest);
    if (!(pivot > 0)) break;
    rotations.emplace_back(column[k] / pivot, rest / pivot);
    target.push_back(0);
    rotate(column, k), rotate(target, k);
    columns.push_back(std::move(column));
  }
  target.pop_back();
  for (auto k = std::ssize(columns) - 1; k >= 0; --k) {
    target[k] /= columns[k][k];
    for (int64_t i = 0; i < k; ++i) target[i] -= target[k] * columns[k][i];
  }
  return matmul(tensor(target, kFloat64), narrow(basis, 0, 0, std::ssize(target)));
}

/// Undefined if the residual stops falling too soon.
Tensor iterate_to_solution(const UnaryFunction& times, const Tensor& b, bool is_symmetric, double tolerance) {
  const int64_t n = b.numel();
  const int64_t cycle = std::clamp<int64_t>((1 << 24) / n, 10, std::min<int64_t>(n, 300));
  Tensor x = is_symmetric ? conjugate_gradients(times, b, tolerance, 10 * n).x : zeros_like(b);
  const double enough = tolerance * length_of(b);
  for (double before = INFINITY;;) {
    const Tensor residual = b - times(x);
    const double left = length_of(residual);
    if (left <= enough) return x;
    if (!(left < (n <= kMostToForm ? 0.1 : 0.95) * std::exchange(before, left)))
      return left <= 1e3 * enough ? x : Tensor();
    x = x + least_residual(times, residual, enough, cycle);
  }
}

}  // namespace

Conjugate conjugate_gradients(const UnaryFunction& times, const Tensor& b, double tolerance, int64_t most_steps) {
  Tensor x = zeros_like(b);
  Tensor residual = b;
  Tensor direction = b;
  double left = inner(b, b);
  const double enough = tolerance * tolerance * left;
  double steepest = 0;
  for (int64_t step = 0; step < most_steps && left > enough; ++step) {
    const Tensor image = times(direction);
    const double curvature = inner(direction, image);
    const double per_length = curvature / inner(direction, direction);
    steepest = std::max(steepest, per_length);
    if (!(per_length > 1e-15 * steepest)) return {x, false, per_length < -1e-7 * steepest ? direction : Tensor()};
    x = add(x, direction, left / curvature);
    residual = add(residual, image, -left / curvature);
    const double before = std::exchange(left, inner(residual, residual));
    direction = add(residual, direction, left / before);
  }
  return {x, left <= enough};
}

UnaryFunction inverse_of(UnaryFunction times, bool is_symmetric, const Settings& settings, bool& is_hard) {
  const double tolerance = std::max(settings.rtol / 1e3, settings.eps);
  return [=, &is_hard, name = settings.name, times = std::move(times), formed = Tensor()](const Tensor& b) mutable {
    const int64_t n = b.numel();
    const double scale = largest(b);
    if (scale == 0 || !std::isfinite(scale)) return b * (scale - scale);
    if (!formed.defined()) {
      const Tensor x = is_hard ? Tensor() : iterate_to_solution(times, b / scale, is_symmetric, tolerance);
      if (x.defined()) return x * scale;
      if (n > kMostToForm)
        fail_domain(name, "the Jacobian of ", n, " unknowns is singular, or too ill-conditioned to iterate on");
      is_hard = true;
      const Tensor columns = eye(n, kFloat64);
      for (int64_t i = 0; i < n; ++i) columns[i].copy_(times(columns[i]));
      const OpScope scope(name);
      formed = linalg_inv(t(columns));
    }
    return mv(formed, b);
  };
}

}  // namespace spool::detail::solvers
