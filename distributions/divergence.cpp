// Kullback-Leibler divergences: a formula for two of one family, and else the cross entropy less the entropy.
#include <spool/distributions/family.h>
#include <spool/ops/ops.h>

#include <numbers>

namespace spool::distributions {

using namespace detail;
using namespace detail::families;

namespace {

/// v - w - w log(v / w), which is what most of them come to.
Tensor deviance(const Tensor& w, const Tensor& v, const Tensor& log_ratio) {
  const Tensor ratio = v / w;
  const Tensor far = where(v == kEndless, kEndless, (v - w) - times_log(w, log_ratio));
  return where(abs(ratio - 1) < 0.5, w * ((ratio - 1) - log(ratio)), far);
}
Tensor deviance(const Tensor& w, const Tensor& v) { return deviance(w, v, log(v) - log(w)); }

/// The divergence of two Gammas of one mean.
Tensor between_shapes(const Tensor& p, const Tensor& q) {
  return 0.5 * log(p / q) + (lgamma_rest(q) - lgamma_rest(p)) + (p - q) * digamma_rest(p);
}

/// One part's term of the divergence of two Dirichlets.
Tensor between_parts(const Tensor& p, const Tensor& p_total, const Tensor& q, const Tensor& q_total) {
  return deviance(q, p * (q_total / p_total)) + between_shapes(p, q);
}

Tensor weighted_gap(const Tensor& weight, const Tensor& log_p, const Tensor& log_q) {
  return times_log(weight, log_p - log_q);
}

Tensor between_trials(const Odds& p, const Odds& q) {
  return weighted_gap(p.p(), p.log_p(), q.log_p()) + weighted_gap(p.q(), p.log_q(), q.log_q());
}

/// Undefined if there is no formula.
Tensor within_family(const Given& p, const Given& q) {
  const Family* family = &p.family;
  const size_t sized = family->sized_parameter();
  if (family->has_vector_parameter() && p[sized].size(-1) != q[sized].size(-1)) {
    fail("kl_divergence", "the last axes of shapes ", p[sized].sizes(), " and ", q[sized].sizes(), " differ");
  }
  if (family == &kNormal || family == &kLogNormal) {
    const Tensor ratio = p[1] / q[1];
    return 0.5 * (square((p[0] - q[0]) / q[1]) + (ratio - 1) * (ratio + 1)) - log(ratio);
  }
  if (family == &kHalfNormal) return 0.5 * deviance(p.constant(1), square(p[0] / q[0]), 2 * (log(p[0]) - log(q[0])));
  if (family == &kCauchy) return log1p((square(p[1] - q[1]) + square(p[0] - q[0])) / (4 * p[1] * q[1]));
  if (family == &kWeibull) {
    // Under p, the cumulative hazard of q is exp(shift) E^ratio, where E is an Exponential(1).
    const Tensor ratio = q[1] / p[1];
    const Tensor shift = q[1] * log(p[0] / q[0]);
    return expm1(shift + lgamma(1 + ratio)) - shift + std::numbers::egamma * (ratio - 1) - log(ratio);
  }
  if (family == &kMultivariateNormal) {
    const Tensor ratio = linalg_solve_triangular(factor_of(q), factor_of(p), false);
    const Tensor gap = linalg_solve_triangular(factor_of(q), unsqueeze(p[0] - q[0], -1), false);
    const Tensor along = diagonal(ratio, 0, -2, -1);
    return 0.5 * (sum(square(gap), {-2, -1}) + sum(square(tril(ratio, -1)), {-2, -1})) +
           sum(0.5 * (along - 1) * (along + 1) - log(along), -1);
  }
  if (family == &kExponential) return deviance(p.constant(1), q[0] / p[0]);
  if (family == &kGamma) return deviance(q[0], p[0] * (q[1] / p[1])) + between_shapes(p[0], q[0]);
  if (family == &kBeta) {
    const Tensor p_total = p[0] + p[1];
    const Tensor q_total = q[0] + q[1];
    return between_parts(p[0], p_total, q[0], q_total) + between_parts(p[1], p_total, q[1], q_total) -
           between_shapes(p_total, q_total);
  }
  if (family == &kDirichlet) {
    const Tensor p_total = sum(p[0], -1, true);
    const Tensor q_total = sum(q[0], -1, true);
    return sum(between_parts(p[0], p_total, q[0], q_total), -1) - squeeze(between_shapes(p_total, q_total), -1);
  }
  if (family == &kBernoulli) return between_trials(Odds(p), Odds(q));
  if (family == &kCategorical) return sum(weighted_gap(Odds(p).p(), Odds(p).log_p(), Odds(q).log_p()), -1);
  if (family == &kPoisson) return deviance(rate_of(p), rate_of(q), log_rate_of(q) - log_rate_of(p));
  if (family == &kBinomial || family == &kNegativeBinomial) {
    require("kl_divergence", "total_count", q[0], p[0] == q[0], "the same in both");
    const Tensor trials = family == &kBinomial ? p[0] : p[0] / Odds(p).q();  // as many as are expected
    return times_log(trials, between_trials(Odds(p), Odds(q)));
  }
  return {};
}

/// The mean under p of -log q, where the support of q covers that of p. Undefined if there is no formula.
Tensor cross_entropy(const Given& p, const Given& q) {
  const Family& of_p = p.family;
  if (&q.family == &kUniform) return kUniform.entropy(q);
  if (&q.family == &kExponential) return -kExponential.log_prob(q, of_p.mean(p));
  if (&q.family == &kNormal) {
    const Tensor variance = of_p.variance(p);
    return where(isfinite(variance), 0.5 * variance / square(q[1]) - kNormal.log_prob(q, of_p.mean(p)), kEndless);
  }
  // Those with no mean_log reach below zero, so their divergence is infinite.
  const Tensor mean_log = of_p.mean_log != nullptr ? of_p.mean_log(p) : p.constant(0);
  if (&q.family == &kGamma) return lgamma(q[0]) - q[0] * log(q[1]) - (q[0] - 1) * mean_log + q[1] * of_p.mean(p);
  if (&q.family != &kBeta) return {};
  if (&of_p != &kUniform) return q.constant(kEndless);
  Given mirrored = p;
  mirrored.parameters = {1 - p[1], 1 - p[0]};
  const Tensor is_narrow = p[1] - p[0] < 1e-8 * (1 - p[1]);  // so that the mirror would round its width away
  const Tensor mean_log_rest = where(is_narrow, log1p(-kUniform.mean(p)), kUniform.mean_log(mirrored));
  return lbeta(q[0], q[1]) - (q[0] - 1) * mean_log - (q[1] - 1) * mean_log_rest;
}

Tensor by_cross_entropy(const Given& p, const Given& q) {
  if (!p.family.is_continuous() || p.family.has_vector_parameter()) return {};
  const Tensor cross = cross_entropy(p, q);
  if (!cross.defined()) return {};
  const auto [p_low, p_high] = p.ends();
  const auto [q_low, q_high] = q.ends();
  return where((p_low < q_low) | (p_high > q_high), kEndless, cross - p.family.entropy(p));
}

}  // namespace

Tensor kl_divergence(const Distribution& p, const Distribution& q) {
  const OpScope scope("kl_divergence");
  const Given first(p, q.dtype_, true);
  const Given second(q, p.dtype_, true);
  const Shape shape = broadcast_shapes("kl_divergence", p.batch_shape(), q.batch_shape());
  Tensor result = p.family_ == q.family_ ? within_family(first, second) : Tensor();
  if (!result.defined()) result = by_cross_entropy(first, second);
  if (!result.defined()) fail("kl_divergence", "Spool has no formula from ", p.name(), " to ", q.name());
  return first.finished(result, shape);
}

}  // namespace spool::distributions
