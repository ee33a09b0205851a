#include <spool/distributions/family.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

/// Minus the log of the density at the mean.
Tensor log_normaliser(const Tensor& factor) { return sum(log(diagonal(factor, 0, -2, -1)) + kLogRootTwoPi, -1); }

}  // namespace

Tensor detail::factor_of(const Given& given) {
  return given.has_logits ? tril(given[1]) : linalg_cholesky(0.5 * (given[1] + mT(given[1])));
}

Tensor detail::covariance_of(const Given& given) {
  if (!given.has_logits) return given[1];
  const Tensor factor = factor_of(given);
  return matmul(factor, mT(factor));
}

constexpr Family detail::families::kMultivariateNormal{
    .name = "MultivariateNormal",
    .rules = {{{"loc", Domain::kFinite, 1}, {"covariance_matrix", Domain::kCovariance, 2}}},
    .support = Support::kVectors,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Tensor factor = factor_of(d);
          const Tensor gap = where(isinf(x), 0, x - d[0]);  // an infinity would reach the gradients of the other events
          return -0.5 * sum(square(linalg_solve_triangular(factor, unsqueeze(gap, -1), false)), {-2, -1}) -
                 log_normaliser(factor);
        },
    .draw =
        [](const Given& d, const Shape& shape) {
          return d[0] + squeeze(matmul(unsqueeze(randn(shape, d.options()), -2), mT(factor_of(d))), -2);
        },
    .mean = [](const Given& d) { return d[0]; },
    .variance = [](const Given& d) { return d.has_logits ? sum(square(factor_of(d)), -1) : diagonal(d[1], 0, -2, -1); },
    .entropy = [](const Given& d) { return log_normaliser(factor_of(d)) + 0.5 * static_cast<double>(d[0].size(-1)); },
    .mode = [](const Given& d) { return d[0]; },
};

namespace distributions {

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Tensor& matrix, bool is_factor)
    : Distribution(families::kMultivariateNormal, {loc, matrix}, is_factor) {}

Tensor MultivariateNormal::scale_tril() const {
  const Given given(*this);
  return to(factor_of(given), given.dtype);
}

Tensor MultivariateNormal::covariance_matrix() const {
  const Given given(*this);
  return to(covariance_of(given), given.dtype);
}

Tensor MultivariateNormal::precision_matrix() const {
  const Given given(*this);
  return to(cholesky_inverse(factor_of(given)), given.dtype);
}

}  // namespace distributions
}  // namespace spool
