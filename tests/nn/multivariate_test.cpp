// The distributions of vectors of counts and of matrices. scripts/multivariate_values.py prints the reference values.
#include <spool/autograd/gtest.h>
#include <spool/distributions/multivariate.h>
#include <spool/distributions/transforms.h>

#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using namespace distributions;

Tensor three_by_three(const Values& values) { return reshape(vec(values), {3, 3}); }
Tensor some_covariance() { return three_by_three({2, 0.5, -0.3, 0.5, 1, 0.2, -0.3, 0.2, 1.5}); }
Tensor some_scatter() { return three_by_three({7, 1, -2, 1, 4, 0.5, -2, 0.5, 9}); }
Tensor some_factor() { return three_by_three({1, 0, 0, 0.6, 0.8, 0, -0.6, 0.48, 0.64}); }

/// Whether the mean over the first axis is within five standard errors of `expected`.
::testing::AssertionResult has_mean(const Tensor& draws, const Tensor& expected) {
  const Tensor error = sqrt(var(draws, IntArrayRef{0}) / draws.size(0));
  if (all(abs(mean(draws, 0) - expected) <= 5 * error + 1e-12).item<bool>()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << mean(draws, 0) << "\nis not near\n" << expected;
}

TEST(Multivariate, HasTheDensitiesOfSciPyAndPyTorch) {
  const Tensor counts = vec({2, 0, 7});
  EXPECT_TRUE(has_values(Multinomial(9, vec({1, 2, 7})).log_prob(counts), {-3.518375855103111}, 1e-14));
  EXPECT_TRUE(has_values(Multinomial::from_logits(9, log(vec({1, 2, 7}))).log_prob(counts.to(kInt64)),
                         {-3.518375855103111}, 1e-14));
  EXPECT_TRUE(has_values(DirichletMultinomial(vec({0.5, 2, 3}), 9).log_prob(counts), {-4.50043470854452}, 1e-14));
  EXPECT_TRUE(has_values(LKJCholesky(3, vec({2.5})).log_prob(some_factor()), {-2.524413188254913}, 1e-14));
  for (const Wishart& wishart :
       {Wishart(5.5, some_covariance()), Wishart::from_scale_tril(5.5, linalg_cholesky(some_covariance()))}) {
    EXPECT_TRUE(has_values(wishart.log_prob(some_scatter()), {-13.361547212075205}, 1e-14));
    EXPECT_TRUE(has_values(wishart.entropy(), {15.159239675786857}, 1e-14));
    EXPECT_TRUE(is_near(wishart.covariance_matrix(), some_covariance(), 1e-15));
    EXPECT_TRUE(is_near(wishart.scale_tril(), linalg_cholesky(some_covariance()), 1e-15));
    EXPECT_TRUE(is_near(wishart.precision_matrix(), inverse(some_covariance()), 1e-15));
  }
}

TEST(Multivariate, CountsKeepTheirDigitsAtTheExtremes) {
  const Tensor many = vec({250'000'100'000, 249'999'700'000, 500'000'200'000});
  EXPECT_TRUE(has_values(Multinomial(1e12, vec({1, 1, 2})).log_prob(many), {-27.976030094938385}, 1e-11));
  EXPECT_TRUE(has_values(Multinomial::from_logits(2, vec({0, -900})).log_prob(vec({1, 1})), {M_LN2 - 900}, 1e-15));
  EXPECT_TRUE(has_values(DirichletMultinomial(vec({1e15, 1e15}), 2).log_prob(vec({1, 1})), {-M_LN2}, 1e-13));
  EXPECT_TRUE(is_near(Multinomial(0, vec({1, 2})).log_prob(vec({0, 0})), vec({0})[0], 0));

  // A masked class does not spoil the gradient.
  const Tensor logits = leaf(vec({0, 0, -kInf}));
  const Tensor masked = Multinomial::from_logits(4, logits).log_prob(vec({3, 1, 0}));
  EXPECT_TRUE(has_values(masked, {std::log(0.25)}, 1e-14));
  EXPECT_TRUE(is_near(gradient(masked, logits), vec({1, -1, 0}), 1e-14));
  const Tensor probs = leaf(vec({0.5, 0.5, 0}));
  EXPECT_TRUE(is_near(gradient(Multinomial(4, probs).log_prob(vec({3, 1, 0})), probs), vec({2, -2, -4}), 1e-14));
}

TEST(Multivariate, DrawsHaveTheMomentsAndTheEntropy) {
  const Tensor weights = reshape(vec({1, 2, 0.5, 4, 3, 3, 0.1, 1, 1, 2}), {2, 5});
  const std::vector<Distribution> batches{Multinomial(vec({7, 1000}), weights), Multinomial(3, vec({0, 1, 0, 0, 2})),
                                          DirichletMultinomial(weights, vec({20})), LKJCholesky(4, vec({0.4, 6})),
                                          Wishart(vec({3.5, 30}), some_covariance())};
  manual_seed(1);
  for (const Distribution& d : batches) {
    SCOPED_TRACE(d.name());
    const Tensor draws = d.sample({devices().back().is_cpu() ? 8000 : 1000});
    EXPECT_EQ(draws[0].sizes(), d.mean().sizes());
    EXPECT_TRUE(has_mean(draws, d.mean()));
    EXPECT_TRUE(has_mean(square(draws - d.mean()), d.variance()));
    const Tensor log_probs = d.log_prob(draws);
    EXPECT_EQ(log_probs[0].sizes(), d.batch_shape());
    EXPECT_TRUE(all(isfinite(log_probs)).item<bool>());
    EXPECT_TRUE(d.has_rsample() ? has_mean(-log_probs, d.entropy()) : fails([&] { d.entropy(); }, d.name(), "closed"));
    EXPECT_EQ(d.sample({0}).size(0), 0);
  }
}

TEST(Multivariate, DrawsHaveTheGradientsOfTheMean) {
  constexpr int64_t kDraws = 2000;
  const Tensor shape = leaf(vec(Values(kDraws, 3.5)));
  const Tensor weights = some_scatter();
  manual_seed(2);
  for (const Distribution& d : std::vector<Distribution>{LKJCholesky(3, shape), Wishart(shape, some_covariance())}) {
    EXPECT_TRUE(has_mean(gradient(d.rsample() * weights, shape), gradient(d.mean() * weights, shape)[0])) << d.name();
  }
  const Tensor covariance = leaf(repeat(some_covariance(), {kDraws, 1, 1}));
  EXPECT_TRUE(has_mean(gradient(Wishart(3.5, covariance).rsample() * weights, covariance), 3.5 * weights));
}

TEST(Multivariate, DrawsStayInsideTheSupport) {
  manual_seed(3);
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    const std::vector<Distribution> edges{LKJCholesky(3, vec({1e-3}, dtype)),
                                          LKJCholesky(1, vec({1e-3}, dtype)),
                                          Wishart(2.01, some_covariance().to(dtype)),
                                          Wishart(1e-3, reshape(vec({0.1}, dtype), {1, 1})),
                                          Multinomial(1e9, vec({1, 2, 4}, dtype)),
                                          DirichletMultinomial(vec({1e-3, 1e-3}, dtype), 5),
                                          Multinomial(5, vec({1}, dtype))};
    for (const Distribution& d : edges) {
      const Tensor draws = d.sample({100});
      EXPECT_EQ(draws.dtype(), dtype);
      EXPECT_TRUE(all(isfinite(d.log_prob(draws))).item<bool>()) << d.name() << ' ' << dtype << d.event_shape();
    }
  }
}

TEST(Multivariate, HasTwoDerivativesAlsoInAGraphAndUnderVmap) {
  const GradcheckOptions options{.order = 2, .under_record = true, .under_vmap = true};
  const Tensor counts = reshape(vec({2, 0, 7, 1, 4, 4}), {2, 3});
  const auto of_counts = [&](const Tensors& in) -> Tensors {
    return {Multinomial(9, in[0]).log_prob(counts), Multinomial::from_logits(9, in[0]).log_prob(counts),
            DirichletMultinomial(in[0], 9).log_prob(counts)};
  };
  EXPECT_GRADCHECK(of_counts, {vec({0.5, 2, 3})}, options);
  const auto of_matrices = [](const Tensors& in) -> Tensors {
    const LKJCholesky lkj(2, in[0]);
    const Wishart wishart = Wishart::from_scale_tril(in[0], LowerCholeskyTransform::packed()(in[1]));
    return {lkj.log_prob(CorrCholeskyTransform()(slice(in[1], 0, 2))), lkj.entropy(),
            wishart.log_prob(PositiveDefiniteTransform::packed()(-in[1])), wishart.entropy()};
  };
  EXPECT_GRADCHECK(of_matrices, {vec({2.5}), vec({0.3, -0.5, 0.4})}, options);
}

TEST(Multivariate, DrawsInAGraph) {
  const auto draw = [](const Tensors& in) -> Tensors {
    return {Multinomial(9, in[0]).sample(), DirichletMultinomial(in[0], 9).sample(), LKJCholesky(3, in[0]).rsample(),
            Wishart(in[0] + 2, some_covariance()).rsample()};
  };
  const Tensors in{vec({0.5, 2, 3})};
  const Graph graph = record(draw, in);
  manual_seed(4);
  const Tensors eager = draw(in);
  manual_seed(4);
  const Tensors recorded = graph(in);
  for (size_t k = 0; k < eager.size(); ++k) EXPECT_TRUE(is_near(recorded[k], eager[k], 1e-14)) << k;
  EXPECT_TRUE(has_values(sum(vmap(draw)({stack({in[0], in[0]})})[1], -1), {9, 9}));
}

TEST(Multivariate, HasItsModeWhereTheDensityIsFlat) {
  const Wishart wishart(6, some_covariance());
  const Tensor top = leaf(wishart.mode());
  EXPECT_TRUE(is_near(gradient(wishart.log_prob(top), top), zeros_like(top), 1e-14));
  EXPECT_TRUE(all(isnan(Wishart(3.5, some_covariance()).mode())).item<bool>());
  EXPECT_TRUE(has_values(LKJCholesky(2, vec({1.5, 1})).mode(), {1, 0, 0, 1, kNan, kNan, kNan, kNan}));
  EXPECT_TRUE(has_values(MultivariateNormal(vec({1, 2, 3}), some_covariance()).mode(), {1, 2, 3}));
}

TEST(Multivariate, GivesNoChanceOutsideTheSupport) {
  const Tensor counts = reshape(vec({1, 1, 4, -1, 1.5, 1.5, kInf, 0, kNan, 1}), {5, 2});
  EXPECT_TRUE(has_values(Multinomial(3, vec({1, 2})).log_prob(counts), {-kInf, -kInf, -kInf, -kInf, kNan}));
  EXPECT_TRUE(has_values(DirichletMultinomial(vec({1, 2}), 3).log_prob(counts), {-kInf, -kInf, -kInf, -kInf, kNan}));
  const Tensor factors = reshape(vec({1, 0, 1, 1, 0.6, 0.8, 0, 1, 1, 0, 0, -1, 1, 0, kNan, 1}), {4, 2, 2});
  EXPECT_TRUE(has_values(LKJCholesky(2, vec({2})).log_prob(factors), {-kInf, -kInf, -kInf, kNan}));

  const Tensor matrices = reshape(vec({1, 2, 2, 1, 1, 0.5, 0, 1, kInf, 0, 0, 1, 1, kNan, 0, 1, 2, 0, 0, 2}), {5, 2, 2});
  const Tensor covariance = leaf(eye(2, matrices.options()));
  const Tensor log_probs = Wishart(3, covariance).log_prob(matrices);
  EXPECT_TRUE(has_values(log_probs, {-kInf, -kInf, -kInf, kNan, -2 - std::log(4 * M_PI)}, 1e-14));
  EXPECT_TRUE(is_near(gradient(log_probs, covariance), -0.5 * covariance, 1e-14));  // (x - df I) / 2, of the last alone
}

TEST(Multivariate, RefusesBadParametersAndShapes) {
  EXPECT_THROW(Wishart(2, some_covariance()), DomainError);
  EXPECT_FAILS(Wishart(2, some_covariance()), "Wishart", "df must be finite and above D - 1");
  EXPECT_FAILS(Wishart(4, -some_covariance()), "Wishart", "positive definite");
  EXPECT_FAILS(Wishart(4, zeros({2, 3})), "Wishart", "[2, 3]");
  EXPECT_FAILS(Wishart(4, zeros({})), "Wishart", "covariance_matrix");
  EXPECT_FAILS(Wishart::from_scale_tril(4, some_covariance()), "Wishart", "lower triangular");
  EXPECT_FAILS(Wishart(4, some_covariance()).log_prob(vec({1, 2, 3})), "Wishart", "event's shape [3, 3]");
  EXPECT_FAILS(LKJCholesky(0), "LKJCholesky", "dim must be from 1");
  EXPECT_FAILS(LKJCholesky(2, 0), "LKJCholesky", "concentration must be positive");
  EXPECT_FAILS(Multinomial(2.5, vec({1, 2})), "Multinomial", "total_count must be a whole number");
  EXPECT_FAILS(Multinomial(2, vec({0, 0})), "Multinomial", "the largest of the probs");
  EXPECT_FAILS(Multinomial(2, vec({1, 2})).log_prob(vec({2})), "Multinomial", "event's shape [2]");
  EXPECT_FAILS(Multinomial(2, vec({1, 2})).rsample(), "Multinomial", "no gradient");
  EXPECT_FAILS(DirichletMultinomial(vec({1, 0}), 2), "DirichletMultinomial", "concentration must be positive");
  EXPECT_FAILS(kl_divergence(LKJCholesky(2), LKJCholesky(2)), "kl_divergence", "no formula");
  EXPECT_EQ(LKJCholesky(2).sample().dtype(), kFloat32);
}

}  // namespace
}  // namespace spool::test
