// One record for each distribution, from which the checks are derived. The formulas are checked against each other
// by quadrature or summation, and against draws.
#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using namespace distributions;
using In = const Tensors&;

struct Record {
  std::string name;
  Distribution (*make)(In in);
  std::vector<Values> settings;  // the first two are mild, and the support of the second covers that of the first
  double value;
  double log_prob;  // of that value, at the first setting

  friend std::ostream& operator<<(std::ostream& out, const Record& record) { return out << record.name; }
};

#define MAKE(name, ...) #name, [](In in) -> Distribution { return __VA_ARGS__; }

std::vector<Record> records() {
  const double root_two_pi = std::sqrt(2 * M_PI);
  // clang-format off
  return {
      {MAKE(Normal, Normal(in[0], in[1])), {{1, 2}, {-1, 0.7}}, 3, std::log(std::exp(-0.5) / (2 * root_two_pi))},
      {MAKE(LogNormal, LogNormal(in[0], in[1])), {{0.25, 0.5}, {-1, 0.7}}, 1, std::log(std::exp(-0.125) * 2 / root_two_pi)},
      {MAKE(HalfNormal, HalfNormal(in[0])), {{2}, {0.7}}, 2, -0.5 - std::log(root_two_pi)},
      {MAKE(Weibull, Weibull(in[0], in[1])), {{2, 3}, {0.7, 1.5}, {1, 0.5}, {3, 200}}, 1, std::log(3.0 / 8) - 0.125},
      {MAKE(Cauchy, Cauchy(in[0], in[1])), {{1, 2}, {-1, 0.7}}, 3, -std::log(4 * M_PI)},
      {MAKE(Uniform, Uniform(in[0], in[1])), {{1, 3}, {-1, 4}}, 2.5, std::log(0.5)},
      {MAKE(Exponential, Exponential(in[0])), {{2}, {0.3}}, 1.5, std::log(2) - 3},
      {MAKE(Gamma, Gamma(in[0], in[1])), {{3, 2}, {1.5, 0.5}, {1e-3, 1}, {0.05, 3}, {0.9, 1}, {40, 2}, {1e5, 7}}, 1.5, std::log(9) - 3},
      {MAKE(Beta, Beta(in[0], in[1])), {{2, 3}, {4, 1.5}, {1e-3, 2}, {0.2, 0.9}, {50, 30}, {1e5, 3e4}, {0.5, 1e5}}, 0.5, std::log(1.5)},
      {MAKE(StudentT, StudentT(in[0], in[1], in[2])), {{9, 1, 2}, {12, 0, 1}, {0.05, 0, 1}, {1, 0, 1}, {1e5, 0, 3}}, 7, std::log(2 / (105 * M_PI))},
      {MAKE(Bernoulli, Bernoulli(in[0])), {{0.3}, {0.8}}, 1, std::log(0.3)},
      {MAKE(BernoulliOfLogits, Bernoulli::from_logits(in[0])), {{std::log(3)}, {-2}}, 0, std::log(0.25)},
      {MAKE(Categorical, Categorical(stack(in, -1))), {{1, 2, 3, 0.5, 3.5}, {1, 1, 2, 2, 1}, {0, 1, 0, 2, 0}}, 2, std::log(0.3)},
      {MAKE(CategoricalOfLogits, Categorical::from_logits(stack(in, -1))), {{1, 1, 1 + M_LN2}, {-1, 2, 0.5}}, 2, std::log(0.5)},
      {MAKE(Binomial, Binomial(12, in[0])), {{0.25}, {0.6}}, 1, std::log(3 * std::pow(0.75, 11))},
      {MAKE(BinomialOfLogits, Binomial::from_logits(100, in[0])), {{0.5}, {-1}, {-2.1}, {3}}, 99, std::log(100) + 49.5 - 100 * std::log1p(std::exp(0.5))},
      {MAKE(BinomialOfMany, Binomial(1e6, in[0])), {{2e-5}, {3e-5}, {0.4}, {2e-6}}, 1, std::log(20) + 999999 * std::log1p(-2e-5)},
      {MAKE(Poisson, Poisson(in[0])), {{3}, {5}, {0.01}, {9.9}, {10}, {45}, {1e6}}, 2, std::log(4.5) - 3},
      {MAKE(PoissonOfLogRate, Poisson::from_log_rate(in[0])), {{1.25}, {-0.5}, {9}}, 2, 2.5 - std::exp(1.25) - M_LN2},
      {MAKE(BetaBinomial, BetaBinomial(in[0], in[1], 6)), {{2, 3}, {0.5, 0.7}, {1e-3, 2e-3}, {1e5, 3e4}}, 2, std::log(3.0 / 14)},
      {MAKE(BetaBinomialOfMany, BetaBinomial(in[0], in[1], 399)), {{2, 1}, {70, 90}}, 300, std::log(301.0 / 80200)},
      {MAKE(NegativeBinomial, NegativeBinomial(in[0], in[1])), {{3, 0.4}, {3, 0.6}, {0.05, 0.9}, {1e5, 0.01}}, 2, std::log(6 * 0.16 * 0.216)},
      {MAKE(NegativeBinomialOfLogits, NegativeBinomial::from_logits(in[0], in[1])), {{2.5, M_LN2}, {2.5, -1}}, 1, std::log(5.0 / 3) - 2.5 * std::log(3)},
  };
  // clang-format on
}

Tensors leaves(const Values& setting, Dtype dtype = kFloat64, const Sizes& shape = {}) {
  Tensors parameters;
  for (const double value : setting)
    parameters.push_back(leaf(full(shape, value, TensorOptions(dtype).device(devices().back()))));
  return parameters;
}

/// Points and weights for integrating against `d`: the trapezoid rule after a double-exponential change of variable.
struct Quadrature {
  Tensor x, weights;

  explicit Quadrature(const Distribution& d) {
    const NoGradGuard no_grad;
    const auto options = d.mean().options();
    x = arange(400, options);
    Tensor widths = ones_like(x);
    if (d.has_rsample()) {
      const Tensor t = (x - 200) / 50;
      const Tensor s = 2 * sinh(t);
      const std::string name = d.name();
      const Tensor width = name == "Uniform" ? d.stddev() * std::sqrt(12) : ones({}, options);
      if (name == "Uniform" || name == "Beta") {
        x = (name == "Beta" ? zeros({}, options) : d.mean() - width / 2) + width * clamp(sigmoid(s), 1e-15, 1 - 1e-15);
        widths = width * sigmoid(s) * sigmoid(-s);
      } else if (name == "Normal" || name == "StudentT" || name == "Cauchy") {
        x = sinh(s);
        widths = cosh(s);
      } else {
        widths = x = exp(s);
      }
      widths = widths * cosh(t) / 25;
    }
    weights = widths * exp(d.log_prob(x));
  }

  Tensor mean_of(const Tensor& values) const { return sum(where(weights > 0, weights * values, 0)); }
};

class Distributions : public ::testing::TestWithParam<Record> {
 protected:
  static Distribution make(In parameters) { return GetParam().make(parameters); }
  static Distribution mild(size_t which = 0) { return make(leaves(GetParam().settings[which])); }
  static Tensor value(Dtype dtype = kFloat64) { return leaves({GetParam().value}, dtype)[0].detach(); }
  static bool has_entropy() {
    return GetParam().name.find("inomial") == std::string::npos && !GetParam().name.starts_with("Poisson");
  }
  static bool has_divergence() { return GetParam().name != "StudentT" && !GetParam().name.starts_with("BetaBinomial"); }
  static bool has_moments() { return GetParam().name != "Cauchy"; }
  static int64_t draws() { return devices().back().is_cpu() ? 100000 : 4000; }
};

TEST_P(Distributions, HasItsDensityInEveryDtype) {
  EXPECT_TRUE(has_values(mild().log_prob(value()), {GetParam().log_prob}, 1e-13));
  for (const Dtype dtype : {kBFloat16, kFloat32}) {
    const Tensors narrow = leaves(GetParam().settings[0], dtype);
    Tensors wide;
    for (const Tensor& each : narrow) wide.push_back(each.to(kFloat64));
    const Tensor found = make(narrow).log_prob(value(dtype));
    EXPECT_EQ(found.dtype(), dtype);
    EXPECT_TRUE(is_near(found, make(wide).log_prob(value()), dtype == kFloat32 ? 3e-7 : 4e-3));
  }
  EXPECT_TRUE(
      has_values(mild().log_prob(value() + vec({-kInf, kInf, kNan}).to(devices().back())), {-kInf, -kInf, kNan}));
  EXPECT_TRUE(has_values(mild().cdf(value() + vec({-kInf, kInf}).to(devices().back())), {0, 1}));
}

TEST_P(Distributions, HasTheMomentsEntropyAndDivergenceOfItsDensity) {
  for (const size_t which : {0, 1}) {
    const Distribution d = mild(which);
    const Quadrature rule(d);
    const auto expect_mean = [&](const Tensor& values, const Tensor& expected, const char* what) {
      EXPECT_TRUE(is_near(rule.mean_of(values), expected, 1e-11)) << what << " at setting " << which;
    };
    expect_mean(ones_like(rule.x), ones({}, kFloat64), "mass");
    if (has_moments()) {
      expect_mean(rule.x, d.mean(), "mean");
      expect_mean(square(rule.x - d.mean()), d.variance(), "variance");
    }
    if (has_entropy()) expect_mean(-d.log_prob(rule.x), d.entropy(), "entropy");
    if (which == 0 && has_divergence()) {
      expect_mean(d.log_prob(rule.x) - mild(1).log_prob(rule.x), kl_divergence(d, mild(1)), "divergence");
    }
  }
}

TEST_P(Distributions, HasTheCdfOfItsDensity) {
  const Distribution d = mild();
  const Tensor x = leaf(value());
  const Tensor rise = d.has_rsample() ? gradient(d.cdf(x), x) : d.cdf(x + 0.5) - d.cdf(x - 1);
  EXPECT_TRUE(is_near(rise, exp(d.log_prob(x)), 1e-14));
}

TEST_P(Distributions, HasTheTailsAndQuantilesOfItsCdf) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const double tolerance = dtype == kFloat32 ? 1e-6 : 1e-14;
    const Distribution d = make(leaves(GetParam().settings[0], dtype));
    const Tensor x = d.icdf(vec({0.01, 0.3, 0.5, 0.9}, dtype).to(devices().back()));
    EXPECT_EQ(d.log_cdf(x).dtype(), dtype);
    EXPECT_TRUE(is_near(exp(d.log_cdf(x)), d.cdf(x), tolerance));
    EXPECT_TRUE(is_near(exp(d.log_ccdf(x)), 1 - d.cdf(x), tolerance));
    EXPECT_TRUE(is_near(d.icdf(d.cdf(x)), x, d.has_rsample() ? tolerance : 0));
    if (d.has_rsample()) continue;
    EXPECT_TRUE(is_near(d.icdf(d.cdf(x[0]) * (1 + 10 * tolerance)), x[0] + 1, 0));
  }
  const Tensor odd = value() + vec({-kInf, kInf, kNan}).to(devices().back());
  EXPECT_TRUE(has_values(mild().log_cdf(odd), {-kInf, 0, kNan}));
  EXPECT_TRUE(has_values(mild().log_ccdf(odd), {0, -kInf, kNan}));
  if (GetParam().name.starts_with("Categorical")) {
    EXPECT_FAILS(mild().icdf(1.5), "Categorical", "1.5");
  } else {
    EXPECT_TRUE(has_values(mild().icdf(vec({-0.1, 1.1, kNan}).to(devices().back())), Values(3, kNan)));
  }
}

/// A graph computes the rare branches too, and what they give where they are not taken must reach nothing.
TEST_P(Distributions, HasTheSameTailsAndQuantilesInAGraphAndABatch) {
  const ManyToManyFunction all = [](In in) {
    const Distribution d = make(Tensors(in.begin(), in.end() - 1));
    return Tensors{d.log_cdf(value()), d.log_ccdf(value()), d.icdf(in.back()).to(kFloat64)};
  };
  std::array<Tensors, 2> arguments;
  Tensors both;
  for (const size_t which : {0, 1}) {
    Values setting = GetParam().settings[which];
    setting.push_back(which == 0 ? 0.2 : 0.9);
    arguments[which] = leaves(setting);
  }
  for (size_t k = 0; k < arguments[0].size(); ++k) both.push_back(stack({arguments[0][k], arguments[1][k]}));
  const Tensor expected = stack(all(arguments[1]));
  const Tensor replayed = stack(record(all, arguments[0])(arguments[1]));
  const Tensor batched = select(stack(vmap(all)(both)), 1, 1);
  for (const Tensor& found : {replayed, batched}) {
    EXPECT_TRUE(is_near(found, expected, 1e-13));
    EXPECT_TRUE(is_near(gradient(found, arguments[1][0]), gradient(expected, arguments[1][0]), 1e-12));
  }
}

TEST_P(Distributions, HasItsGreatestDensityAtItsMode) {
  if (GetParam().name == "Uniform") {
    EXPECT_TRUE(has_values(mild().mode(), {kNan}));
    return;
  }
  for (const size_t which : {0, 1}) {
    const Distribution d = mild(which);
    const Tensor beside = d.mode() + (d.has_rsample() ? 1e-5 : 1) * vec({-1, 1}).to(devices().back());
    const Tensor others = cat({Quadrature(d).x, beside});
    EXPECT_GE(d.log_prob(d.mode()).item<double>() + 1e-14, max(d.log_prob(others)).item<double>()) << which;
  }
}

TEST_P(Distributions, HasRightGradientsToSecondOrder) {
  const auto all = [](In in) {
    const Distribution d = make(in);
    Tensors results{d.log_prob(value()), d.cdf(value()), d.log_cdf(value()), d.log_ccdf(value())};
    if (d.has_rsample()) results.push_back(d.icdf(0.3));
    if (has_moments()) results.insert(results.end(), {d.mean(), d.variance(), d.stddev()});
    if (has_entropy()) results.push_back(d.entropy());
    if (has_divergence() && !GetParam().name.starts_with("Negative")) results.push_back(kl_divergence(d, mild(1)));
    return results;
  };
  EXPECT_GRADCHECK(all, leaves(GetParam().settings[0]), {.order = 2});
}

TEST_P(Distributions, BroadcastsABatch) {
  const Values& setting = GetParam().settings[0];
  for (const Sizes& batch : {Sizes{2, 3}, Sizes{0, 3}}) {
    Tensors parameters = leaves(setting, kFloat32, batch);
    if (!GetParam().name.starts_with("Categorical") && setting.size() > 1)
      parameters[0] = leaves(setting, kFloat32, {3})[0];
    const Distribution d = make(parameters);
    const Tensor x = d.sample({4});
    EXPECT_EQ(d.batch_shape(), batch);
    EXPECT_EQ(x.sizes(), Sizes({4, batch[0], 3}));
    EXPECT_EQ(x.dtype(), GetParam().name.starts_with("Categorical") ? kInt64 : kFloat32);
    EXPECT_FALSE(x.requires_grad());
    for (const Tensor& each : {d.log_prob(x), d.cdf(x), d.log_cdf(x), d.log_ccdf(x), d.icdf(d.cdf(x))})
      EXPECT_EQ(each.sizes(), x.sizes());
    for (const Tensor& each :
         {d.mean(), d.mode(), d.variance(), d.log_prob(value(kFloat32)), d.log_cdf(1), d.icdf(0.3)})
      EXPECT_EQ(each.sizes(), batch);
  }
}

/// Kolmogorov's statistic at many of the draws. It passes 2 with a chance below 1 in 1,000.
TEST_P(Distributions, DrawsFollowTheCdf) {
  for (const Values& setting : GetParam().settings) {
    SCOPED_TRACE(::testing::PrintToString(setting));
    const Distribution d = make(leaves(setting, kFloat32));
    const Tensor x = d.sample({draws()});
    EXPECT_TRUE(min(isfinite(d.log_prob(x))).item<bool>());
    const Tensor probes = slice(x, 0, 0, 200);
    const Tensor share = mean(x <= unsqueeze(probes, 1), 1, false, kFloat64);
    const Tensor gap = where(abs(probes) < 1e38, abs(share - d.cdf(probes)), 0);  // the rest was beyond the range
    EXPECT_LT(max(gap).item<double>() * std::sqrt(draws()), 2);
  }
}

TEST_P(Distributions, DrawsHaveTheGradientsOfTheMoments) {
  if (!mild().has_rsample()) {
    EXPECT_FAILS(mild().rsample(), mild().name(), "no gradient");
    return;
  }
  for (const Values& setting : GetParam().settings) {
    if (!has_moments() || (GetParam().name == "StudentT" && setting[0] < 5)) continue;  // it has no such moments
    if (!devices().back().is_cpu() && setting[0] == 1e-3) continue;  // too few of the draws are far from 0
    SCOPED_TRACE(::testing::PrintToString(setting));
    const Tensors exact = leaves(setting);
    const Tensors each = leaves(setting, kFloat32, {draws()});
    const Tensor centre = make(exact).mean();
    const Tensor x = make(each).rsample();
    for (const auto& [drawn, moment] :
         {std::pair{x, centre}, std::pair{square(x - centre.detach()), make(exact).variance()}}) {
      for (size_t k = 0; k < setting.size(); ++k) {
        const Tensor slopes = gradient(drawn, each[k]).to(kFloat64);
        const Tensor expected = gradient(moment + 0 * exact[k], exact[k]);
        const Tensor error = sqrt(mean(square(slopes - mean(slopes))) / draws());
        EXPECT_NEAR(mean(slopes).item<double>(), expected.item<double>(), 4.5 * error.item<double>() + 1e-7) << k;
      }
    }
  }
}

TEST_P(Distributions, RefusesANanParameter) {
  for (size_t k = 0; k < GetParam().settings[0].size(); ++k) {
    Values setting = GetParam().settings[0];
    setting[k] = kNan;
    EXPECT_FAILS(make(leaves(setting)), mild().name(), "nan");
  }
}

INSTANTIATE_TEST_SUITE_P(Nn, Distributions, ::testing::ValuesIn(records()),
                         [](const auto& each) { return each.param.name; });

TEST(Divergence, HasClosedFormsAcrossFamilies) {
  const auto number = [](double value) { return full({}, value, kFloat64); };
  const std::vector<Distribution> targets{Normal(number(1), 2), Exponential(number(2)), Gamma(number(3), 2),
                                          Beta(number(2), 3), Uniform(number(-1), 2)};
  std::vector<Distribution> sources = targets;
  sources.insert(sources.end(), {Uniform(number(0), 1), Uniform(number(0.25), 0.5), LogNormal(number(0), 0.5),
                                 StudentT(number(9)), HalfNormal(number(2)), Weibull(number(2), 3)});
  for (const Distribution& p : sources) {
    const Quadrature rule(p);
    for (const Distribution& q : targets) {
      EXPECT_TRUE(is_near(kl_divergence(p, q), rule.mean_of(p.log_prob(rule.x) - q.log_prob(rule.x)), 1e-11))
          << p.name() << " to " << q.name();
    }
  }
  EXPECT_FAILS(kl_divergence(Poisson(1), Normal(0, 1)), "kl_divergence", "from Poisson to Normal");
  EXPECT_FAILS(kl_divergence(Binomial(3, 0.5), Binomial(4, 0.5)), "kl_divergence", "total_count");
  EXPECT_FAILS(kl_divergence(Categorical(ones({1})), Categorical(ones({3}))), "kl_divergence", "[1] and [3]");
}

TEST(DistributionEdges, AParameterThatWasANumberWidensNothing) {
  EXPECT_EQ((Beta(1, 5).concentration0() * ones({2})).dtype(), kFloat32);
  EXPECT_EQ(Normal(zeros({2}, kFloat64), 0.1).scale().item<double>(), 0.1);
}

}  // namespace
}  // namespace spool::test
