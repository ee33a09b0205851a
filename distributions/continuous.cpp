#include <spool/distributions/family.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

namespace spool {
namespace detail::families {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kEulerGamma = 0.57721566490153286;

Tensor standardised(const Tensor& x, const Tensor& loc, const Tensor& scale) { return (x - loc) / scale; }

Tensor normal_log_prob(const Given& d, const Tensor& x) {
  const Tensor z = standardised(x, d[0], d[1]);
  return -0.5 * z * z - (log(d[1]) + kLogRootTwoPi);
}
Tensor normal_cdf(const Given& d, const Tensor& x) { return ndtr(standardised(x, d[0], d[1])); }
Tensor normal_draw(const Given& d, const Shape& shape) { return d[0] + d[1] * randn(shape, d.options()); }
Tensor normal_entropy(const Given& d) { return log(d[1]) + (kLogRootTwoPi + 0.5); }

Tensor log_gamma_draws(const Given& d, const Tensor& a, const Shape& shape) {
  return draw_log_gamma(expand(a, shape), d.dtype);
}

/// Of Gamma(a, 1).
Tensor gamma_entropy(const Tensor& a) {
  return 0.5 * log(a) + kLogRootTwoPi + lgamma_rest(a) + (1 - a) * digamma_rest(a);
}

/// For each element, the sum of the others along the last axis. The total less the element would cancel.
Tensor sum_of_others(const Tensor& a) {
  return cumsum(a, -1, {.exclusive = true}) + cumsum(a, -1, {.exclusive = true, .reverse = true});
}

Tensor beta_variance(const Tensor& a, const Tensor& b) {
  const Tensor total = a + b;
  return (a / total) * (b / total) / (total + 1);
}

/// The log of the density of StudentT(df) at 0.
Tensor student_log_peak(const Given& d) { return -lbeta(d[0] / 2, d.constant(0.5)) - 0.5 * log(d[0]); }

/// log sqrt(1 + z^2 / df).
Tensor student_log_root(const Given& d, const Tensor& z) {
  const Tensor u = square(z) / d[0];
  return where(u > 1e40, log(abs(z)) - 0.5 * log(d[0]), 0.5 * log1p(u));
}

}  // namespace

constexpr Family kNormal{
    .name = "Normal",
    .rules = {{{"loc", Domain::kFinite}, {"scale", Domain::kPositive}}},
    .support = Support::kReals,
    .needs_double = false,
    .log_prob = normal_log_prob,
    .cdf = normal_cdf,
    .draw = normal_draw,
    .mean = [](const Given& d) { return d[0]; },
    .variance = [](const Given& d) { return square(d[1]); },
    .entropy = normal_entropy,
};

constexpr Family kLogNormal{
    .name = "LogNormal",
    .rules = kNormal.rules,
    .support = Support::kPositives,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Tensor y = log(x);
          return where(x == 0, -kEndless, normal_log_prob(d, y) - y);
        },
    .cdf = [](const Given& d, const Tensor& x) { return where(x == 0, 0, normal_cdf(d, log(x))); },
    .draw = normal_draw,
    .mean = [](const Given& d) { return exp(d[0] + square(d[1]) / 2); },
    .variance = [](const Given& d) { return -expm1(-square(d[1])) * exp(2 * (d[0] + square(d[1]))); },
    .entropy = [](const Given& d) { return normal_entropy(d) + d[0]; },
    .mean_log = kNormal.mean,
};

constexpr Family kUniform{
    .name = "Uniform",
    .rules = {{{"low", Domain::kFinite}, {"high", Domain::kAboveFirst}}},
    .support = Support::kInterval,
    .log_prob = [](const Given& d, const Tensor& x) { return where(isnan(x), x, -log(d[1] - d[0])); },
    .cdf = [](const Given& d, const Tensor& x) { return (x - d[0]) / (d[1] - d[0]); },
    .draw = [](const Given& d, const Shape& shape) { return lerp(d[0], d[1], rand(shape, d.options())); },
    .mean = [](const Given& d) { return d[0] / 2 + d[1] / 2; },
    .variance = [](const Given& d) { return square(d[1] - d[0]) / 12; },
    .entropy = [](const Given& d) { return log(d[1] - d[0]); },
    .mean_log =
        [](const Given& d) {
          const Tensor width = d[1] - d[0];
          return log(d[1]) - 1 - where(d[0] < width, xlogy(d[0], d[0] / d[1]), xlog1py(d[0], -width / d[1])) / width;
        },
};

constexpr Family kExponential{
    .name = "Exponential",
    .rules = {{{"rate", Domain::kPositive}}},
    .support = Support::kPositives,
    .needs_double = false,
    .log_prob = [](const Given& d, const Tensor& x) { return log(d[0]) - d[0] * x; },
    .cdf = [](const Given& d, const Tensor& x) { return -expm1(-d[0] * x); },
    .draw =
        [](const Given& d, const Shape& shape) {
          return log(-log1p(-rand(shape, d.options().dtype(kFloat64)))) - log(to(d[0], kFloat64));
        },
    .mean = [](const Given& d) { return reciprocal(d[0]); },
    .variance = [](const Given& d) { return square(reciprocal(d[0])); },
    .entropy = [](const Given& d) { return 1 - log(d[0]); },
    .mean_log = [](const Given& d) { return -kEulerGamma - log(d[0]); },
};

constexpr Family kGamma{
    .name = "Gamma",
    .rules = {{{"concentration", Domain::kPositive}, {"rate", Domain::kPositive}}},
    .support = Support::kPositives,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          // The textbook's form cancels only near a large mean, and needs no product that could underflow.
          const Tensor y = d[1] * x;
          const Tensor log_rate = log(d[1]);
          return where(y < 1, xlogy(d[0] - 1, x) + (d[0] * log_rate - lgamma(d[0])) - y,
                       gamma_log_density(d[0], y) + log_rate);
        },
    .cdf =
        [](const Given& d, const Tensor& x) {
          // Next to 0, two terms of the series, in which the rate and the value stay apart.
          const Tensor y = d[1] * x;
          const Tensor leading = product_or_zero(pow(x, d[0]), exp(d[0] * log(d[1]) - lgamma(d[0] + 1)));
          return where(y < 1e-100, leading * (1 - y * (d[0] / (d[0] + 1))), igamma(d[0], y));
        },
    .draw = [](const Given& d, const Shape& shape) { return log_gamma_draws(d, d[0], shape) - log(d[1]); },
    .mean = [](const Given& d) { return d[0] / d[1]; },
    .variance = [](const Given& d) { return d[0] / d[1] / d[1]; },
    .entropy = [](const Given& d) { return gamma_entropy(d[0]) - log(d[1]); },
    .mean_log = [](const Given& d) { return digamma(d[0]) - log(d[1]); },
};

constexpr Family kBeta{
    .name = "Beta",
    .rules = {{{"concentration1", Domain::kPositive}, {"concentration0", Domain::kPositive}}},
    .support = Support::kUnit,
    .log_prob = [](const Given& d, const Tensor& x) { return beta_log_density(d[0], d[1], x); },
    .cdf = [](const Given& d, const Tensor& x) { return betainc(d[0], d[1], x); },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor first = log_gamma_draws(d, d[0], shape);
          return first - log_gamma_draws(d, d[1], shape);
        },
    .mean = [](const Given& d) { return d[0] / (d[0] + d[1]); },
    .variance = [](const Given& d) { return beta_variance(d[0], d[1]); },
    .entropy =
        [](const Given& d) {
          const Tensor total = d[0] + d[1];
          return gamma_entropy(d[0]) + gamma_entropy(d[1]) - gamma_entropy(total) - digamma(total);
        },
    .mean_log = [](const Given& d) { return digamma(d[0]) - digamma(d[0] + d[1]); },
};

constexpr Family kDirichlet{
    .name = "Dirichlet",
    .rules = {{{"concentration", Domain::kPositive, 1}}},
    .support = Support::kSimplex,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Tensor powers = xlogy(d[0] - 1, x);  // where one is infinite and another zero, the zero wins
          return where(amax(powers == -kEndless, -1), -kEndless, sum(powers, -1)) +
                 (lgamma(sum(d[0], -1)) - sum(lgamma(d[0]), -1));
        },
    .draw = [](const Given& d, const Shape& shape) { return log_gamma_draws(d, d[0], shape); },
    .mean = [](const Given& d) { return d[0] / sum(d[0], -1, true); },
    .variance = [](const Given& d) { return beta_variance(d[0], sum_of_others(d[0])); },
    .entropy =
        [](const Given& d) {
          const Tensor total = sum(d[0], -1);
          return sum(gamma_entropy(d[0]), -1) - gamma_entropy(total) - (d[0].size(-1) - 1) * digamma(total);
        },
};

constexpr Family kStudentT{
    .name = "StudentT",
    .rules = {{{"df", Domain::kPositive}, {"loc", Domain::kFinite}, {"scale", Domain::kPositive}}},
    .support = Support::kReals,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Tensor log_root = student_log_root(d, standardised(x, d[1], d[2]));
          return (student_log_peak(d) - log(d[2])) - (d[0] + 1) * log_root;
        },
    .cdf =
        [](const Given& d, const Tensor& x) {
          // Each form takes whichever of u and 1 - u is the smaller. At 0 they have a cusp in u, which a series avoids.
          const Tensor z = standardised(x, d[1], d[2]);
          const Tensor u = square(z) / d[0];
          const Tensor half = d.constant(0.5);
          const Tensor near = where(u > 1, betainc(d[0] / 2, half, 1 / (1 + u)), betaincc(half, d[0] / 2, u / (1 + u)));
          const Tensor tail =
              where(u > 1e40, exp(student_log_peak(d) - d[0] * student_log_root(d, z)) / sqrt(d[0]), 0.5 * near);
          const Tensor bend = (d[0] + 1) * u;
          return where(bend < 1e-8, 0.5 + exp(student_log_peak(d)) * z * (1 - bend / 6), where(z < 0, tail, 1 - tail));
        },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor log_precision = log_gamma_draws(d, d[0] / 2, shape) - log(d[0] / 2);
          return d[1] + d[2] * (randn(shape, d.options()) * exp(-0.5 * log_precision));
        },
    .mean = [](const Given& d) { return where(d[0] > 1, d[1], kNan); },
    .variance =
        [](const Given& d) {
          return where(d[0] > 2, square(d[2]) * (d[0] / (d[0] - 2)), where(d[0] > 1, kEndless, d.constant(kNan)));
        },
    .entropy =
        [](const Given& d) {
          const Tensor half_df = d[0] / 2;
          const Tensor digamma_step = log1p(1 / d[0]) + (digamma_rest(half_df + 0.5) - digamma_rest(half_df));
          return log(d[2]) - student_log_peak(d) + (half_df + 0.5) * digamma_step;
        },
};

}  // namespace detail::families

namespace distributions {

using namespace detail::families;

Normal::Normal(const Parameter& loc, const Parameter& scale) : Distribution(kNormal, {loc, scale}) {}
LogNormal::LogNormal(const Parameter& loc, const Parameter& scale) : Distribution(kLogNormal, {loc, scale}) {}
Uniform::Uniform(const Parameter& low, const Parameter& high) : Distribution(kUniform, {low, high}) {}
Exponential::Exponential(const Parameter& rate) : Distribution(kExponential, {rate}) {}
Gamma::Gamma(const Parameter& concentration, const Parameter& rate) : Distribution(kGamma, {concentration, rate}) {}
Beta::Beta(const Parameter& concentration1, const Parameter& concentration0)
    : Distribution(kBeta, {concentration1, concentration0}) {}
Dirichlet::Dirichlet(const Tensor& concentration) : Distribution(kDirichlet, {concentration}) {}
StudentT::StudentT(const Parameter& df, const Parameter& loc, const Parameter& scale)
    : Distribution(kStudentT, {df, loc, scale}) {}

}  // namespace distributions
}  // namespace spool
