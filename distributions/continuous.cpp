#include <spool/distributions/tails.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <numbers>

namespace spool {
namespace detail::families {
namespace {

using std::numbers::egamma;
using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;

Tensor standardised(const Tensor& x, const Tensor& loc, const Tensor& scale) { return (x - loc) / scale; }

Tensor normal_log_prob(const Given& d, const Tensor& x) {
  const Tensor z = standardised(x, d[0], d[1]);
  return -0.5 * z * z - (log(d[1]) + kLogRootTwoPi);
}
Tensor normal_cdf(const Given& d, const Tensor& x) { return ndtr(standardised(x, d[0], d[1])); }
Tensor normal_draw(const Given& d, const Shape& shape) { return d[0] + d[1] * randn(shape, d.options()); }
Tensor normal_entropy(const Given& d) { return log(d[1]) + (kLogRootTwoPi + 0.5); }

Tensor normal_log_tail(const Given& d, const Tensor& x, bool is_upper) {
  const Tensor z = standardised(x, d[0], d[1]);
  return log_ndtr(is_upper ? -z : z);
}
Tensor normal_icdf(const Given& d, const Tensor& p) { return d[0] + d[1] * ndtri(p); }

Tensor log_exponential_draws(const Given& d, const Shape& shape) {
  return log(-log1p(-rand(shape, d.options().dtype(kFloat64))));
}

/// The log of the cdf of Exponential(1), where `log_x()` is the log of x.
template <class Logarithm>
Tensor exponential_log_cdf(const Tensor& x, const Logarithm& log_x) {
  return where_rarely(x < 1e-40, log_x, log1mexp(-x));
}

/// x^power exp(log_factor), which is 0 at x = 0 however large the factor. Where it is not used it may be NaN, and so
/// its arguments are cut off there, which keeps that out of second derivatives.
Tensor scaled_power(const Tensor& is_used, const Tensor& x, const Tensor& power, const Tensor& log_factor) {
  return product_or_zero(pow(where(is_used, x, 1), power), exp(where(is_used, clamp_max(log_factor, 650), 0)));
}

/// From here on the cdf is 1, and flat, though the hazard and its slope may overflow.
constexpr double kSureHazard = 1000;

/// (x / scale)^concentration. At 0 its slope by x may be infinite, which must not reach the scale.
Tensor weibull_hazard(const Given& d, const Tensor& x) {
  const Tensor is_zero = x == 0;
  const auto at_zero = [&] { return scaled_power(is_zero, x, d[1], -d[1] * log(d[0])); };
  return where_rarely(is_zero, at_zero, pow(x / d[0], d[1]));
}

/// lgamma(1 + 2 h) - 2 lgamma(1 + h). For a small h that cancels, and comes from its series (DLMF 5.7.3).
Tensor weibull_log_moment_ratio(const Tensor& h) {
  const Tensor k = arange(2, 12, h.options());
  const Tensor series = sum(zeta(k, 1) * (exp2(k) - 2) / k * pow(-unsqueeze(h, -1), k), -1);
  return where(h < 0.01, series, log_rising_factorial(1, 2 * h) - 2 * log_rising_factorial(1, h));
}

/// The cdf next to 0: two terms of the series, in which the rate and the value stay apart.
Tensor gamma_first_terms(const Given& d, const Tensor& x, const Tensor& is_used) {
  return scaled_power(is_used, x, d[0], d[0] * log(d[1]) - lgamma(d[0] + 1)) * (1 - d[1] * x * (d[0] / (d[0] + 1)));
}

/// The quantile next to 0 of a density that goes as x^(a - 1) (1 - fall x), whose cdf starts as x^a exp(-log_divisor).
/// The second term shows only at a = 1, in the second derivative.
Tensor quantile_next_to_zero(const Tensor& a, const Tensor& fall, const Tensor& log_divisor, const Tensor& p) {
  const Tensor x = product_or_zero(pow(p, 1 / a), exp(log_divisor / a));
  return where(a == 1, x * (1 + fall * x / 2), x);
}

/// With no concentration above 1, it is the corner of the only one that is 1, and else there is no single mode.
Tensor dirichlet_mode(const Tensor& a) {
  const Tensor excess = where(a > 1, a - 1, 0);
  const Tensor total = sum(excess, -1, true);
  const Tensor corners = to(a == 1, a.dtype());
  return where(total > 0, excess / total, where(sum(corners, -1, true) == 1, corners, kNoValue));
}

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

/// At 0 the incomplete beta has a cusp in z^2. So where the bend is below this, the cdf is 1/2 and the rise, a series.
constexpr double kStudentMiddle = 1e-8;
Tensor student_bend(const Given& d, const Tensor& z) { return (d[0] + 1) * (square(z) / d[0]); }
Tensor student_rise(const Given& d, const Tensor& z) {
  return exp(student_log_peak(d)) * z * (1 - student_bend(d, z) / 6);
}

Tensor student_log_cdf(const Given& d, const Tensor& z) {
  const Tensor u = square(z) / d[0];
  const Logged x{1 / (1 + u), -2 * student_log_root(d, z)};
  const Logged y{where(u > 1, 1 - x.value, u * x.value), where(u > 1, -log1p(1 / u), log(u) + x.logarithm)};
  const Tensor tail = log_beta_tail(d[0] / 2, d.constant(0.5), x, y) - ln2;
  return where_rarely(
      student_bend(d, z) < kStudentMiddle, [&] { return log(0.5 + student_rise(d, z)); },
      where(z < 0, tail, log1mexp(tail)));
}

Tensor student_icdf(const Given& d, const Tensor& p) {
  const Tensor logit = beta_quantile_logit(d[0] / 2, d.constant(0.5), 2 * where(p < 0.5, p, 1 - p));
  const Tensor size = sqrt(d[0]) * exp(-0.5 * logit);
  const auto in_middle = [&] {
    const Tensor z = (p - 0.5) * exp(-student_log_peak(d));
    return z * (1 + student_bend(d, z) / 6);
  };
  return d[1] + d[2] * where_rarely(student_bend(d, size) < kStudentMiddle, in_middle, where(p < 0.5, -size, size));
}

/// log(1 + z^2).
Tensor cauchy_log_fall(const Tensor& z) { return where(abs(z) > 1e20, 2 * log(abs(z)), log1p(square(z))); }
Tensor cauchy_cdf(const Tensor& z) { return atan2(ones({}, z.options()), -z) / pi; }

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
    .mode = [](const Given& d) { return d[0]; },
    .log_tail = normal_log_tail,
    .icdf = normal_icdf,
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
    .mode = [](const Given& d) { return exp(d[0] - square(d[1])); },
    .log_tail = [](const Given& d, const Tensor& x,
                   bool is_upper) { return where(x == 0, 0, normal_log_tail(d, log(x), is_upper)); },
    // At 0 it rises more steeply than any power.
    .icdf = [](const Given& d, const Tensor& p) { return where(p == 0, sqrt(p), exp(normal_icdf(d, p))); },
};

constexpr Family kHalfNormal{
    .name = "HalfNormal",
    .rules = {{{"scale", Domain::kPositive}}},
    .support = Support::kPositives,
    .needs_double = false,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          const Tensor z = x / d[0];
          return -0.5 * z * z - (log(d[0]) + (kLogRootTwoPi - ln2));
        },
    .cdf = [](const Given& d, const Tensor& x) { return erf(x / d[0] / sqrt2); },
    .draw =
        [](const Given& d, const Shape& shape) {
          return log(abs(randn(shape, d.options().dtype(kFloat64)))) + log(to(d[0], kFloat64));
        },
    .mean = [](const Given& d) { return d[0] * std::sqrt(2 / pi); },
    .variance = [](const Given& d) { return square(d[0]) * (1 - 2 / pi); },
    .entropy = [](const Given& d) { return log(d[0]) + (kLogRootTwoPi + 0.5 - ln2); },
    .mean_log = [](const Given& d) { return log(d[0]) - (egamma + ln2) / 2; },
    .mode = [](const Given& d) { return d.constant(0); },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor z = x / d[0];
          const Tensor lower = erf(z / sqrt2);
          if (is_upper) return where(z < 1, log1p(-lower), log_ndtr(-z) + ln2);
          return where_rarely(
              z < 1e-40, [&] { return log(x) - log(d[0]) + (ln2 - kLogRootTwoPi); }, log_chance(lower, 2 * ndtr(-z)));
        },
    .icdf = [](const Given& d, const Tensor& p) { return d[0] * sqrt2 * erfinv(p); },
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
    .mode = [](const Given& d) { return d.constant(kNoValue); },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor lower = (x - d[0]) / (d[1] - d[0]);
          const Tensor upper = (d[1] - x) / (d[1] - d[0]);
          return is_upper ? log_chance(upper, lower) : log_chance(lower, upper);
        },
    .icdf = [](const Given& d, const Tensor& p) { return lerp(d[0], d[1], p); },
};

constexpr Family kExponential{
    .name = "Exponential",
    .rules = {{{"rate", Domain::kPositive}}},
    .support = Support::kPositives,
    .needs_double = false,
    .log_prob = [](const Given& d, const Tensor& x) { return log(d[0]) - d[0] * x; },
    .cdf = [](const Given& d, const Tensor& x) { return -expm1(-d[0] * x); },
    .draw = [](const Given& d,
               const Shape& shape) { return log_exponential_draws(d, shape) - log(to(d[0], kFloat64)); },
    .mean = [](const Given& d) { return reciprocal(d[0]); },
    .variance = [](const Given& d) { return square(reciprocal(d[0])); },
    .entropy = [](const Given& d) { return 1 - log(d[0]); },
    .mean_log = [](const Given& d) { return -egamma - log(d[0]); },
    .mode = [](const Given& d) { return d.constant(0); },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          return is_upper ? -d[0] * x : exponential_log_cdf(d[0] * x, [&] { return log(d[0]) + log(x); });
        },
    .icdf = [](const Given& d, const Tensor& p) { return -log1p(-p) / d[0]; },
};

constexpr Family kWeibull{
    .name = "Weibull",
    .rules = {{{"scale", Domain::kPositive}, {"concentration", Domain::kPositive}}},
    .support = Support::kPositives,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          return xlogy(d[1] - 1, x) + (log(d[1]) - d[1] * log(d[0])) - weibull_hazard(d, x);
        },
    .cdf = [](const Given& d, const Tensor& x) { return -expm1(-clamp_max(weibull_hazard(d, x), kSureHazard)); },
    .draw = [](const Given& d, const Shape& shape) { return log_exponential_draws(d, shape) / d[1] + log(d[0]); },
    .mean = [](const Given& d) { return d[0] * exp(lgamma(1 + 1 / d[1])); },
    .variance =
        [](const Given& d) {
          return square(d[0] * exp(lgamma(1 + 1 / d[1]))) * expm1(weibull_log_moment_ratio(1 / d[1]));
        },
    .entropy = [](const Given& d) { return egamma * (1 - 1 / d[1]) + (log(d[0]) - log(d[1])) + 1; },
    .mean_log = [](const Given& d) { return log(d[0]) - egamma / d[1]; },
    .mode = [](const Given& d) { return where(d[1] <= 1, 0, d[0] * exp(log1p(-1 / d[1]) / d[1])); },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor hazard = weibull_hazard(d, x);
          return is_upper
                     ? -hazard
                     : exponential_log_cdf(clamp_max(hazard, kSureHazard), [&] { return d[1] * (log(x) - log(d[0])); });
        },
    .icdf = [](const Given& d, const Tensor& p) { return d[0] * pow(-log1p(-p), 1 / d[1]); },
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
          const Tensor y = d[1] * x;
          return where_rarely(
              y < 1e-100, [&] { return gamma_first_terms(d, x, (y < 1e-100) & (x >= 0)); }, igamma(d[0], y));
        },
    .draw = [](const Given& d, const Shape& shape) { return log_gamma_draws(d, d[0], shape) - log(d[1]); },
    .mean = [](const Given& d) { return d[0] / d[1]; },
    .variance = [](const Given& d) { return d[0] / d[1] / d[1]; },
    .entropy = [](const Given& d) { return gamma_entropy(d[0]) - log(d[1]); },
    .mean_log = [](const Given& d) { return digamma(d[0]) - log(d[1]); },
    .mode = [](const Given& d) { return clamp_min(d[0] - 1, 0) / d[1]; },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor tail = log_gamma_tail(d[0], {d[1] * x, log(d[1]) + log(x)}, is_upper);
          return is_upper ? where_rarely(
                                x == 0, [&] { return log1p(-gamma_first_terms(d, x, x == 0)); }, tail)
                          : tail;
        },
    .icdf =
        [](const Given& d, const Tensor& p) {
          const Tensor y = igammainv(d[0], p);
          return where_rarely(
                     y < 1e-40,
                     [&] { return quantile_next_to_zero(d[0], d.constant(1), log_rising_factorial(1, d[0]), p); }, y) /
                 d[1];
        },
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
    .mode =
        [](const Given& d) {
          const Shape shape = broadcast_shapes("Beta", d[0].sizes(), d[1].sizes());
          return select(dirichlet_mode(stack({expand(d[0], shape), expand(d[1], shape)}, -1)), -1, 0);
        },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Logged below{x, log(x)};
          const Logged above{1 - x, log1p(-x)};
          return is_upper ? log_beta_tail(d[1], d[0], above, below) : log_beta_tail(d[0], d[1], below, above);
        },
    .icdf =
        [](const Given& d, const Tensor& p) {
          const auto at_ends = [&] {
            return where(p == 0, quantile_next_to_zero(d[0], d[1] - 1, log_beta_divisor(d[0], d[1]), p),
                         1 - quantile_next_to_zero(d[1], d[0] - 1, log_beta_divisor(d[1], d[0]), 1 - p));
          };
          // Unlike sigmoid, this has a slope where it rounds to 1.
          return where_rarely((p == 0) | (p == 1), at_ends, exp(-softplus(-beta_quantile_logit(d[0], d[1], p))));
        },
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
    .mode = [](const Given& d) { return dirichlet_mode(d[0]); },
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
          // Each form takes whichever of u and 1 - u is the smaller.
          const Tensor z = standardised(x, d[1], d[2]);
          const Tensor u = square(z) / d[0];
          const Tensor half = d.constant(0.5);
          const Tensor near = where(u > 1, betainc(d[0] / 2, half, 1 / (1 + u)), betaincc(half, d[0] / 2, u / (1 + u)));
          const Tensor tail =
              where(u > 1e40, exp(student_log_peak(d) - d[0] * student_log_root(d, z)) / sqrt(d[0]), 0.5 * near);
          return where(student_bend(d, z) < kStudentMiddle, 0.5 + student_rise(d, z), where(z < 0, tail, 1 - tail));
        },
    .draw =
        [](const Given& d, const Shape& shape) {
          const Tensor log_precision = log_gamma_draws(d, d[0] / 2, shape) - log(d[0] / 2);
          return d[1] + d[2] * (randn(shape, d.options()) * exp(-0.5 * log_precision));
        },
    .mean = [](const Given& d) { return where(d[0] > 1, d[1], kNoValue); },
    .variance =
        [](const Given& d) {
          return where(d[0] > 2, square(d[2]) * (d[0] / (d[0] - 2)), where(d[0] > 1, kEndless, d.constant(kNoValue)));
        },
    .entropy =
        [](const Given& d) {
          const Tensor half_df = d[0] / 2;
          const Tensor digamma_step = log1p(1 / d[0]) + (digamma_rest(half_df + 0.5) - digamma_rest(half_df));
          return log(d[2]) - student_log_peak(d) + (half_df + 0.5) * digamma_step;
        },
    .mode = [](const Given& d) { return d[1]; },
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor z = standardised(x, d[1], d[2]);
          return student_log_cdf(d, is_upper ? -z : z);
        },
    .icdf = student_icdf,
};

constexpr Family kCauchy{
    .name = "Cauchy",
    .rules = kNormal.rules,
    .support = Support::kReals,
    .log_prob =
        [](const Given& d, const Tensor& x) {
          return -cauchy_log_fall(standardised(x, d[0], d[1])) - (log(d[1]) + std::log(pi));
        },
    .cdf = [](const Given& d, const Tensor& x) { return cauchy_cdf(standardised(x, d[0], d[1])); },
    .draw = [](const Given& d, const Shape& shape) { return d[0] + d[1] * tan(pi * (rand(shape, d.options()) - 0.5)); },
    .mean = [](const Given& d) { return d.constant(kNoValue); },
    .variance = [](const Given& d) { return d.constant(kEndless); },
    .entropy = [](const Given& d) { return log(d[1]) + std::log(4 * pi); },
    .mode = kNormal.mean,
    .log_tail =
        [](const Given& d, const Tensor& x, bool is_upper) {
          const Tensor gap = is_upper ? d[0] - x : x - d[0];
          const Tensor z = gap / d[1];
          const auto far = [&] {
            const Tensor tail = log(d[1]) - log(abs(gap)) - std::log(pi);
            return where(z < 0, tail, log1mexp(tail));
          };
          return where_rarely(abs(z) > 1e20, far, log_chance(cauchy_cdf(z), cauchy_cdf(-z)));
        },
    .icdf =
        [](const Given& d, const Tensor& p) {
          // The angle is taken from the nearest of 0, 1/2 and 1.
          const Tensor at_ends = -1 / tan(pi * where(p < 0.5, p, p - 1));
          return d[0] + d[1] * where(abs(p - 0.5) < 0.25, tan(pi * (p - 0.5)), at_ends);
        },
};

}  // namespace detail::families

namespace distributions {

using namespace detail::families;

Normal::Normal(const Parameter& loc, const Parameter& scale) : Distribution(kNormal, {loc, scale}) {}
LogNormal::LogNormal(const Parameter& loc, const Parameter& scale) : Distribution(kLogNormal, {loc, scale}) {}
HalfNormal::HalfNormal(const Parameter& scale) : Distribution(kHalfNormal, {scale}) {}
Uniform::Uniform(const Parameter& low, const Parameter& high) : Distribution(kUniform, {low, high}) {}
Exponential::Exponential(const Parameter& rate) : Distribution(kExponential, {rate}) {}
Weibull::Weibull(const Parameter& scale, const Parameter& concentration)
    : Distribution(kWeibull, {scale, concentration}) {}
Gamma::Gamma(const Parameter& concentration, const Parameter& rate) : Distribution(kGamma, {concentration, rate}) {}
Beta::Beta(const Parameter& concentration1, const Parameter& concentration0)
    : Distribution(kBeta, {concentration1, concentration0}) {}
Dirichlet::Dirichlet(const Tensor& concentration) : Distribution(kDirichlet, {concentration}) {}
StudentT::StudentT(const Parameter& df, const Parameter& loc, const Parameter& scale)
    : Distribution(kStudentT, {df, loc, scale}) {}
Cauchy::Cauchy(const Parameter& loc, const Parameter& scale) : Distribution(kCauchy, {loc, scale}) {}

}  // namespace distributions
}  // namespace spool
