// Distributions of matrices. Both come from Bartlett's factor of a Wishart(df, I) matrix: normal below the diagonal,
// and in row i of the diagonal, the root of twice a Gamma((df - i) / 2) draw. With its rows scaled to length 1, that is
// an LKJCholesky whose concentration is (df - D + 1) / 2.
#include <spool/distributions/family.h>
#include <spool/distributions/multivariate.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <cmath>
#include <numbers>

namespace spool {
namespace detail::families {
namespace {

constexpr double kNoValue = std::numeric_limits<double>::quiet_NaN();
constexpr double kLogPi = 1.1447298858494002;

int64_t side_of(const Given& d) { return d[1].size(-1); }
Tensor identity_for(const Given& d) { return eye(side_of(d), d.options()); }
Tensor any_in_matrix(const Tensor& holds) { return any(flatten(holds, -2), -1); }
Tensor for_matrices(const Tensor& x) { return unsqueeze(unsqueeze(x, -1), -1); }
Tensor log_det_of_factor(const Tensor& factor) { return sum(log(diagonal(factor, 0, -2, -1)), -1); }

/// i / 2, for each row i.
Tensor half_rows(const Given& d) { return arange(side_of(d), d.options()) / 2; }

Tensor draw_bartlett(const Given& d, const Tensor& gamma_shapes, const Shape& shape) {
  Shape rows = shape;
  rows.erase(rows.rank() - 1);
  const Tensor logs = 0.5 * (draw_log_gamma(expand(gamma_shapes, rows), d.dtype) + std::numbers::ln2);
  // One that would underflow is raised, and its logarithm keeps its gradient.
  const Tensor raised = clamp_min(logs.detach(), std::log(limits_of(d.dtype).least)) + (logs - logs.detach());
  return tril(randn(shape, d.options()), -1) + diag_embed(exp(raised));
}

// In row i of an LKJCholesky, the square of the diagonal is Beta(b, i / 2), and the rest has no favoured direction.

/// That b, for each row.
Tensor lkj_shapes(const Given& d) { return unsqueeze(d[0], -1) + flip(half_rows(d), {0}); }

/// The integral of (1 - |w|^2)^(b - 1) over the ball of i dimensions is pi^(i / 2) Gamma(b) / Gamma(b + i / 2).
Tensor lkj_log_normaliser(const Given& d) {
  return sum(half_rows(d) * kLogPi - log_rising_factorial(lkj_shapes(d), half_rows(d)), -1);
}

Tensor lkj_mean_diagonal(const Given& d) {
  const Tensor b = lkj_shapes(d);
  return exp(log_rising_factorial(b, 0.5) - log_rising_factorial(b + half_rows(d), 0.5));
}

constexpr Family kLkjCholesky{
    .name = "LKJCholesky",
    .rules = {{{"concentration", Domain::kPositive}, {"the diagonal of a correlation matrix", Domain::kFinite, 1}}},
    .support = Support::kMatrices,
    .is_outside =
        [](const Given& /*d*/, const Tensor& x, Dtype stored) {
          const Tensor is_off = abs(norm(x, 2, -1) - 1) > slack_of_one(stored);
          return any_in_matrix(abs(triu(x, 1)) > 0) | any(is_off | (diagonal(x, 0, -2, -1) <= 0), -1);
        },
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Tensor logs = log(slice(diagonal(x, 0, -2, -1), -1, 1));
          return where(any_in_matrix(isnan(x)), kNoValue,
                       sum(2 * (slice(lkj_shapes(d), -1, 1) - 1) * logs, -1) - lkj_log_normaliser(d));
        },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor factor = draw_bartlett(d, lkj_shapes(d), shape);
          return factor / norm(factor, 2, -1, true);
        },
    .mean = [](const Given& d) { return diag_embed(lkj_mean_diagonal(d)); },
    .variance =
        [](const Given& d) {
          const Tensor b = lkj_shapes(d);
          const Tensor total = b + half_rows(d);
          return tril(ones_like(identity_for(d)), -1) / unsqueeze(2 * total, -1) +
                 diag_embed(clamp_min(b / total - square(lkj_mean_diagonal(d)), 0));
        },
    .entropy =
        [](const Given& d) {
          const Tensor b = lkj_shapes(d);
          const Tensor digamma_step = log1p(half_rows(d) / b) + (digamma_rest(b + half_rows(d)) - digamma_rest(b));
          return lkj_log_normaliser(d) + sum((b - 1) * digamma_step, -1);
        },
    .mode =
        [](const Given& d) { return where(for_matrices(d[0] > (side_of(d) > 1 ? 1 : 0)), identity_for(d), kNoValue); },
};

Tensor wishart_shapes(const Given& d) { return unsqueeze(d[0], -1) / 2 - half_rows(d); }

Tensor wishart_log_prob(const Given& d, const Tensor& x) {
  const auto [tried, info] = linalg_cholesky_ex(0.5 * x + 0.5 * mT(x));
  const Tensor is_refused = (info != 0) | any_in_matrix(isinf(x));
  // A NaN would reach the gradients of the other events.
  const Tensor root = where(for_matrices(is_refused), identity_for(d), tried);
  const Tensor factor = factor_of(d);
  const auto side = static_cast<double>(side_of(d));
  const Tensor log_normaliser =
      d[0] * (log_det_of_factor(factor) + side / 2 * std::numbers::ln2) + mvlgamma(d[0] / 2, side_of(d));
  const Tensor trace = sum(square(linalg_solve_triangular(factor, root, false)), {-2, -1});
  return where(is_refused, where(any_in_matrix(isnan(x)), kNoValue, d.constant(-kEndless)),
               (d[0] - side - 1) * log_det_of_factor(root) - trace / 2 - log_normaliser);
}

Tensor wishart_draw(const Given& d, const Shape& shape) {
  const Tensor root = matmul(factor_of(d), draw_bartlett(d, wishart_shapes(d), shape));
  const Tensor product = matmul(root, mT(root));
  const Tensor drawn = tril(product) + mT(tril(product, -1));
  // Rounding may leave a draw that is nearly singular not positive definite. Its diagonal then gains what rounding can
  // take from an eigenvalue, so that its log_prob is finite.
  const Tensor rounded = to(to(drawn.detach(), d.dtype), kFloat64);
  const Limits limits = limits_of(d.dtype);
  const double rounding = std::max(2 * (1 - limits.below_one), 16 * kLostPivot);  // its own, or the factorisation's
  const Tensor gain = static_cast<double>(side_of(d)) * rounding * rounded + limits.least;
  const Tensor is_singular = std::get<1>(linalg_cholesky_ex(rounded)) != 0;
  return drawn + where(for_matrices(is_singular) & (identity_for(d) == 1), gain, 0);
}

constexpr Family kWishart{
    .name = "Wishart",
    .rules = {{{"df", Domain::kFullRank}, {"covariance_matrix", Domain::kCovariance, 2}}},
    .support = Support::kMatrices,
    .is_outside = [](const Given& /*d*/, const Tensor& x,
                     Dtype /*stored*/) { return any_in_matrix(~is_symmetric(x)) & ~any_in_matrix(isnan(x)); },
    .log_prob = wishart_log_prob,
    .draw = wishart_draw,
    .mean = [](const Given& d) { return for_matrices(d[0]) * covariance_of(d); },
    .variance =
        [](const Given& d) {
          const Tensor covariance = covariance_of(d);
          const Tensor variances = unsqueeze(diagonal(covariance, 0, -2, -1), -1);
          return for_matrices(d[0]) * (square(covariance) + variances * mT(variances));
        },
    .entropy =
        [](const Given& d) {
          // That of Bartlett's Gamma and normal draws, and the mean log-determinant of the map from them.
          Given gammas = d;
          gammas.parameters = {wishart_shapes(d), d.constant(1)};
          const auto side = static_cast<double>(side_of(d));
          const Tensor rows = kGamma.entropy(gammas) + flip(half_rows(d), {0}) * (digamma(gammas[0]) + 1 + kLogPi);
          return sum(rows, -1) + (side + 1) * (log_det_of_factor(factor_of(d)) + side / 2 * std::numbers::ln2);
        },
    .mode =
        [](const Given& d) {
          const Tensor spare = for_matrices(d[0] - (side_of(d) + 1));
          return where(spare >= 0, spare * covariance_of(d), kNoValue);
        },
};

/// A parameter that carries the size. As integers, it has no say in the dtype.
Tensor unit_diagonal(int64_t dim, Device device) {
  if (dim < 1 || dim > 65536) fail("LKJCholesky", "dim must be from 1 to 65536, but is ", dim);
  return ones({dim}, TensorOptions(kInt64).device(device));
}

}  // namespace
}  // namespace detail::families

namespace distributions {

using namespace detail;
using namespace detail::families;

LKJCholesky::LKJCholesky(int64_t dim, const Tensor& concentration)
    : Distribution(kLkjCholesky, {concentration, unit_diagonal(dim, concentration.impl("LKJCholesky").view.device)}) {}
LKJCholesky::LKJCholesky(int64_t dim, double concentration)
    : Distribution(kLkjCholesky, {concentration, unit_diagonal(dim, kCPU)}) {}

Wishart::Wishart(const Parameter& df, const Tensor& matrix, bool is_factor)
    : Distribution(kWishart, {df, matrix}, is_factor) {}

Tensor Wishart::scale_tril() const {
  const Given given(*this);
  return to(factor_of(given), given.dtype);
}

Tensor Wishart::covariance_matrix() const {
  const Given given(*this);
  return to(covariance_of(given), given.dtype);
}

Tensor Wishart::precision_matrix() const {
  const Given given(*this);
  return to(cholesky_inverse(factor_of(given)), given.dtype);
}

}  // namespace distributions
}  // namespace spool
