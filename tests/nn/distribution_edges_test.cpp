#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using namespace distributions;
using In = const Tensors&;

TEST(Dirichlet, IsABetaInTwoParts) {
  const Tensor a = vec({2, 0.3, 700});
  const Tensor b = vec({3, 0.8, 50});
  const Tensor x = vec({0.2, 0.9, 0.93});
  const Dirichlet d(stack({a, b}, 1));
  EXPECT_EQ(d.batch_shape(), Shape{3});
  EXPECT_EQ(d.event_shape(), Shape{2});
  EXPECT_TRUE(is_near(d.log_prob(stack({x, 1 - x}, 1)), Beta(a, b).log_prob(x), 1e-12));
  EXPECT_TRUE(is_near(d.entropy(), Beta(a, b).entropy(), 1e-14));
  EXPECT_TRUE(is_near(select(d.variance(), 1, 1), Beta(a, b).variance(), 1e-15));
  EXPECT_TRUE(is_near(kl_divergence(d, Dirichlet(vec({4, 5}))), kl_divergence(Beta(a, b), Beta(4, 5)), 1e-14));
}

TEST(Dirichlet, HasItsDensityOnTheClosedSimplex) {
  const Dirichlet d(vec({1, 2, 3}));
  const Tensor x = tensor({{0, 0.5, 0.5}, {0.5, 0, 0.5}, {0.5, 0.5, 0.5}, {-0.5, 1, 0.5}}, kFloat64);
  EXPECT_TRUE(has_values(d.log_prob(x), {std::log(7.5), -kInf, -kInf, -kInf}, 1e-15));
  EXPECT_FAILS(d.log_prob(ones({2, 1})), "Dirichlet", "[2, 1]");
  EXPECT_FAILS(d.cdf(x), "Dirichlet", "no closed form");
  const auto all = [](In in) {
    const Dirichlet p(in[0]);
    return Tensors{p.log_prob(softmax(in[1], 0)), p.entropy(), p.variance(), kl_divergence(p, Dirichlet(in[1]))};
  };
  EXPECT_GRADCHECK(all, {vec({0.3, 2, 40}), vec({1.5, 0.7, 3})}, {.order = 2});
}

TEST(Dirichlet, DrawsHaveItsMomentsAndTheirGradients) {
  constexpr int64_t kDraws = 50000;
  const auto expect_mean = [](const Tensor& values, const Tensor& expected) {
    const Tensor wide = values.to(kFloat64);
    const Tensor error = sqrt(mean(square(wide - expected), 0) / kDraws);
    EXPECT_LT(max(abs(mean(wide, 0) - expected) / error).item<double>(), 4.5);
  };
  for (const Values& setting : {Values{0.5, 2, 7}, Values{1e-3, 2e-3, 1e-3}, Values{1e5, 3e4, 10}}) {
    const Tensor exact = leaf(vec(setting));
    const Tensor each = leaf(expand(vec(setting, kFloat32), {kDraws, 3}));
    const Dirichlet d(exact);
    const Tensor x = Dirichlet(each).rsample();
    EXPECT_TRUE(is_near(sum(x, 1), ones({kDraws}), 3e-7));
    EXPECT_TRUE(min(isfinite(d.log_prob(x))).item<bool>());
    expect_mean(x, d.mean());
    expect_mean(square(x - d.mean()), d.variance());
    expect_mean(gradient(select(x, 1, 0), each), gradient(d.mean()[0], exact));
    expect_mean(gradient(square(select(x, 1, 1) - d.mean()[1].detach()), each), gradient(d.variance()[1], exact));
  }
}

TEST(DistributionEdges, TheLogarithmOfADrawThatIsKeptInsideHasItsGradient) {
  const auto expect_slope = [](double shape, const UnaryFunction& logarithms, const UnaryFunction& exact_mean) {
    const Tensor a = leaf(tensor({shape}));
    EXPECT_TRUE(has_values(gradient(mean(logarithms(a)), a), values_of(gradient(exact_mean(a), a)), 0.05)) << shape;
  };
  const auto of_beta = [](const Tensor& a) { return digamma(a) - digamma(a + 1); };
  for (const double shape : {1e-3, 1e-2}) {
    expect_slope(
        shape, [](const Tensor& a) { return log(Gamma(a, 1).rsample({10000})); },
        [](const Tensor& a) { return digamma(a); });
    expect_slope(
        shape, [](const Tensor& a) { return log(Beta(a, 1).rsample({10000})); }, of_beta);
    expect_slope(
        shape, [](const Tensor& a) { return log1p(-Beta(1, a).rsample({10000})); }, of_beta);
    const auto rest = [](const Tensor& a) {
      return log1p(-select(Dirichlet(cat({a, ones({1})})).rsample({10000}), 1, 1));
    };
    expect_slope(shape, rest, of_beta);
  }
}

TEST(DistributionEdges, AParameterThatHasMovedOutOfRangeIsRefused) {
  const Tensor p = vec({0.9});
  const Bernoulli coin(p);
  const CapturedFunction replayed = capture([&](const Tensors& in) { return Tensors{coin.log_prob(in[0])}; });
  const Tensor heads = vec({1});
  for (int call = 0; call < 3; ++call) replayed({heads});
  p.add_(0.25);
  EXPECT_THROW(coin.log_prob(1), DomainError);
  EXPECT_FAILS(coin.sample(), "Bernoulli", "probs must be in [0, 1], but is 1.15");
  EXPECT_THROW(replayed({heads}), DomainError);
}

TEST(MultivariateNormal, HasItsDensityInEitherForm) {
  const Device device = devices().back();
  const Tensor factor = tensor({{2, 0}, {1, 3}}, kFloat64).to(device);
  const Tensor loc = tensor({{1, 2}, {3, 3}, {0, 0}}, kFloat64).to(device);
  for (const MultivariateNormal& d :
       {MultivariateNormal(loc, matmul(factor, t(factor))), MultivariateNormal::from_scale_tril(loc, factor)}) {
    const double peak = -std::log(12 * M_PI);
    EXPECT_TRUE(has_values(d.log_prob(loc[1]), {peak - 0.5, peak, peak - 1.25}, 1e-14));
    EXPECT_TRUE(has_values(d.entropy(), Values(3, 1 - peak), 1e-14));
    EXPECT_TRUE(has_values(d.variance()[2], {4, 10}, 1e-14));
    EXPECT_TRUE(is_near(matmul(d.precision_matrix(), d.covariance_matrix()), eye(2), 1e-14));
    EXPECT_EQ(d.rsample({5}).sizes(), Shape({5, 3, 2}));
    const MultivariateNormal standard(loc[2], eye(2, loc.options()));
    EXPECT_TRUE(has_values(kl_divergence(d, standard)[0], {(14 + 5 - 2) / 2.0 - std::log(6)}, 1e-14));
  }
}

TEST(MultivariateNormal, HasItsMomentsAndGradients) {
  const Tensor covariance = reshape(vec({4, 2, 2, 10}), {2, 2});
  const Tensor x = MultivariateNormal(vec({1, -1}), covariance).sample({200000}) - vec({1, -1});
  EXPECT_TRUE(is_near(matmul(t(x), x) / 200000, covariance, 0.015));
  const auto all = [](In in) {
    manual_seed(1);
    const MultivariateNormal p(in[0], matmul(in[1], t(in[1])) + eye(3, in[1].device()));
    const auto q = MultivariateNormal::from_scale_tril(in[2], tril(in[1], -1) + eye(3, in[1].device()));
    return Tensors{p.log_prob(in[2]), p.entropy(), p.rsample(), q.rsample(), q.variance(), kl_divergence(p, q)};
  };
  const Device device = covariance.device();
  EXPECT_GRADCHECK(all, {randn({3}, device), randn({3, 3}, device), randn({2, 3}, device)}, {.order = 2});
  EXPECT_FAILS(MultivariateNormal(zeros({2}), tensor({{1.0, 2.0}, {2.0, 1.0}})), "MultivariateNormal",
               "not positive definite");
  EXPECT_FAILS(MultivariateNormal(vec({0, 0}), tril(covariance)), "MultivariateNormal", "symmetric");
  EXPECT_FAILS(MultivariateNormal::from_scale_tril(vec({0, 0}), covariance), "MultivariateNormal", "lower triangular");
  EXPECT_FAILS(MultivariateNormal(vec({0, 0, 0}), covariance), "MultivariateNormal", "[2, 2]");
}

TEST(DistributionEdges, AGammaDrawMovesAsItsQuantile) {
  for (const double shape : {0.02, 0.7, 3.0, 80.0, 1e5}) {
    const Tensor a = leaf(full({50}, shape, kFloat64));
    const Tensor x = Gamma(a, 1).rsample();
    const Tensor quantile = igammainv(a, igamma(a, x).detach());
    const Tensor slope = gradient(x, a);
    EXPECT_TRUE(has_values(autograd::grad({sum(x)}, {a}, {}, true)[0], values_of(slope), 1e-12)) << shape;
    EXPECT_TRUE(has_values(slope, values_of(gradient(quantile, a)), 1e-9)) << shape;
    EXPECT_TRUE(is_near(gradient(slope, a), gradient(gradient(quantile, a), a), 1e-9)) << shape;
  }
}

TEST(DistributionEdges, AGammaDrawHasTheSameGradientInFloat32) {
  const Tensor shapes = exp(linspace(-3, 12, 20001)).to(devices().back());
  const auto slopes = [&](Dtype dtype) {
    manual_seed(3);
    const Tensor a = leaf(shapes.to(dtype));
    const Tensor x = Gamma(a, 1).rsample();
    return where(x > 1e-30, autograd::grad({sum(x)}, {a})[0], 0);
  };
  EXPECT_TRUE(has_values(slopes(kFloat32), values_of(slopes(kFloat64)), 2e-7));
}

TEST(DistributionEdges, DrawsAreTheSameOnAnyThreadsAndDevice) {
  const auto draw = [](Device device, int threads) {
    const ThreadCount count(threads);
    manual_seed(7);
    const Tensor a = linspace(0.1, 40, 3001, kFloat64).to(device);
    return stack({Gamma(a, 1).sample(), Poisson(a).sample(), Binomial(100, a / 41).sample()}).cpu();
  };
  EXPECT_TRUE(has_same_bits(draw(kCPU, 3), draw(kCPU, 1)));
  EXPECT_TRUE(is_near(draw(devices().back(), 1), draw(kCPU, 1), 1e-14));
}

TEST(DistributionEdges, ADensityHasItsLimitAtAnEndOfTheSupport) {
  const Tensor zero = leaf(vec({0, 0, 0}));
  const Tensor shapes = vec({0.5, 1, 2});
  const Tensor rate = leaf(vec({3, 3, 3}));
  const Tensor of_gamma = Gamma(shapes, rate).log_prob(zero);
  EXPECT_TRUE(has_values(of_gamma, {kInf, std::log(3), -kInf}, 1e-15));
  EXPECT_TRUE(has_values(gradient(of_gamma, zero), {-kInf, -3, kInf}));
  EXPECT_TRUE(has_values(gradient(of_gamma, rate), {0.5 / 3, 1.0 / 3, 2.0 / 3}, 1e-15));
  EXPECT_TRUE(has_values(Beta(shapes, 3).log_prob(zero), {kInf, std::log(3), -kInf}, 1e-15));
  EXPECT_TRUE(has_values(Beta(3, shapes).log_prob(1 - zero), {kInf, std::log(3), -kInf}, 1e-15));
  EXPECT_TRUE(has_values(gradient(Beta(1, rate).log_prob(zero), rate), Values(3, 1.0 / 3), 1e-15));
  EXPECT_TRUE(has_values(LogNormal(0, 1).log_prob(vec({0, -1})), {-kInf, -kInf}));
  EXPECT_TRUE(has_values(Uniform(0, 1).log_prob(vec({0, 1, 1.5})), {0, 0, -kInf}));
  EXPECT_TRUE(has_values(gradient(StudentT(1).cdf(zero), zero), Values(3, M_1_PI), 1e-15));

  const Tensor counts = vec({0, 1, 0.5});
  for (const Distribution& d : std::vector<Distribution>{Poisson(zero), Binomial(1, zero), NegativeBinomial(1, zero)}) {
    EXPECT_TRUE(has_values(d.log_prob(counts), {0, -kInf, -kInf})) << d.name();
    EXPECT_TRUE(has_values(gradient(d.log_prob(counts), zero), {-1, kInf, 0})) << d.name();
    EXPECT_TRUE(has_values(d.sample(), {0, 0, 0})) << d.name();
  }
  EXPECT_TRUE(has_values(Binomial(5, vec({1})).sample(), {5}));
  EXPECT_TRUE(has_values(NegativeBinomial(zero, 0.5).log_prob(counts), {0, -kInf, -kInf}));
}

TEST(DistributionEdges, AMaskedClassAddsNothing) {
  const Tensor logits = leaf(vec({1, -kInf, 2}));
  const Tensor kept = leaf(vec({1, 2}));
  const auto score = [](const Tensor& x, const Tensor& other) {
    const Categorical d = Categorical::from_logits(x);
    return d.entropy() + kl_divergence(d, Categorical(other)) + d.log_prob(tensor(0));
  };
  const Values expected = values_of(gradient(score(kept, vec({1, 3})), kept));
  EXPECT_TRUE(has_values(gradient(score(logits, vec({1, 0, 3})), logits), {expected[0], 0, expected[1]}, 1e-14));
  EXPECT_TRUE(has_values(Bernoulli::from_logits(vec({-kInf, kInf, 800})).entropy(), {0, 0, 0}));
  EXPECT_TRUE(has_values(Bernoulli::from_logits(vec({800})).log_prob(vec({0, 1, 0.5})), {-800, 0, -400}));
}

TEST(DistributionEdges, LargeParametersDoNotCancel) {
  const Tensor huge = vec({1e15});
  const double normal_entropy = std::log(2 * M_PI * M_E) / 2;
  EXPECT_TRUE(has_values(Gamma(huge, sqrt(huge)).entropy(), {normal_entropy}, 1e-13));
  EXPECT_TRUE(has_values(StudentT(huge).entropy(), {normal_entropy}, 1e-13));
  EXPECT_TRUE(has_values(Beta(huge, huge).entropy(), {normal_entropy - std::log(8e15) / 2}, 1e-13));
  EXPECT_TRUE(has_values(kl_divergence(Beta(huge, huge), Beta(2 * huge, 2 * huge)), {(1 - M_LN2) / 2}, 1e-13));
  EXPECT_TRUE(has_values(Poisson(huge).log_prob(huge), {-std::log(2e15 * M_PI) / 2}, 1e-13));
  EXPECT_TRUE(has_values(Binomial(huge, 0.5).log_prob(huge / 2), {-std::log(0.5e15 * M_PI) / 2}, 1e-13));

  // Near the Poisson, the score by log r at a fixed mean is (k - (k - mean)^2) / 2r.
  const Tensor log_r = leaf(log(vec({1e8, 1e8})));
  const Tensor log_prob = NegativeBinomial::from_logits(exp(log_r), std::log(3) - log_r).log_prob(vec({0, 7}));
  EXPECT_TRUE(has_values(gradient(log_prob, log_r), {-4.5e-8, -4.5e-8}, 1e-6));
}

TEST(DistributionEdges, ExtremeRatiosStayInRange) {
  const Tensor rate = leaf(vec({2}));
  EXPECT_TRUE(has_values(gradient(Gamma(0.5, rate).cdf(vec({0})), rate), {0}));
  EXPECT_TRUE(has_values(Gamma(1e-3, 1e-30).cdf(vec({1e-300})), {std::pow(10, -0.33) / std::tgamma(1.001)}, 1e-13));
  const Tensor tiny = leaf(vec({1e-18}));
  EXPECT_TRUE(has_values(gradient(kl_divergence(Poisson(tiny), Poisson(2)), tiny), {std::log(5e-19)}, 1e-14));
  EXPECT_TRUE(has_values(kl_divergence(Poisson(vec({1e-300, 0})), Poisson(1e10)), {1e10, 1e10}));
  EXPECT_TRUE(has_values(kl_divergence(Uniform(tiny, 1), Gamma(2, 1)), {1.5}, 1e-14));
  EXPECT_TRUE(has_values(kl_divergence(Uniform(0, tiny), Beta(2, 2)), {1 - std::log(6e-36)}, 1e-14));
  EXPECT_TRUE(has_values(StudentT(vec({1})).cdf(-1e200), {M_1_PI * 1e-200}, 1e-12));
  const StudentT heavy(vec({1e-3}));
  EXPECT_TRUE(min(isfinite(heavy.log_prob(heavy.sample({100})))).item<bool>());
  EXPECT_TRUE(has_values(Uniform(0.7, 0.8).log_prob(tensor({0.7, 0.8})), {M_LN10, M_LN10}, 1e-6));
  EXPECT_TRUE(has_values(
      Dirichlet(vec({0.5, 2, 2})).log_prob(vec({0, 0, 1, 0.2, 0.4, 0.401}, kFloat32).reshape({2, 3})), {-kInf, -kInf}));
}

TEST(DistributionEdges, ErrorsNameTheDistributionAndTheValue) {
  EXPECT_FAILS(Gamma(vec({1, -2.5}), 1), "Gamma",
               "concentration must be positive and finite, but is -2.5 at element 1");
  EXPECT_FAILS(Normal(0, 0), "Normal", "scale must be positive");
  EXPECT_FAILS(Uniform(2, 1), "Uniform", "above low, but is 1");
  EXPECT_FAILS(Bernoulli(1.5), "Bernoulli", "1.5");
  EXPECT_FAILS(Binomial(2.5, 0.5), "Binomial", "2.5");
  EXPECT_FAILS(NegativeBinomial(2, 1), "NegativeBinomial", "[0, 1)");
  EXPECT_FAILS(Poisson(-1), "Poisson", "-1");
  EXPECT_FAILS(Categorical(zeros({2})), "Categorical", "largest");
  EXPECT_FAILS(Categorical::from_logits(vec({0, kInf})), "Categorical", "inf");
  EXPECT_FAILS(Dirichlet(ones({2, 0})), "Dirichlet", "[2, 0]");
  EXPECT_FAILS(Beta(ones({2}), ones({3})), "Beta", "[3]");
  EXPECT_FAILS(Beta(Tensor(), 1), "Beta", "undefined");
  EXPECT_FAILS(Beta(ones({2}), 1).log_prob(ones({3})), "Beta", "[3]");
  EXPECT_FAILS(Normal(0, 1).sample({-1}), "Normal", "-1");
  EXPECT_FAILS(Poisson(1).entropy(), "Poisson", "no closed form");

  set_validation(false);
  EXPECT_TRUE(has_values(Gamma(-1, 1).sample(), {kNan}));
  set_validation(true);
}

TEST(DistributionEdges, FollowsAnOptimizer) {
  const Tensor logits = leaf(zeros({1}));
  const Bernoulli d = Bernoulli::from_logits(logits);
  optim::SGD sgd({logits}, 1);
  for (int step = 0; step < 100; ++step) {
    sgd.zero_grad();
    (-mean(d.log_prob(tensor({1, 1, 1, 0})))).backward();
    sgd.step();
  }
  EXPECT_TRUE(has_values(d.probs(), {0.75}, 1e-6));
}

}  // namespace
}  // namespace spool::test
