// The special functions at the edges of their domains and of the range.
#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

/// Runs on each device and in both precisions.
class Special : public ::testing::TestWithParam<Dtype> {
 protected:
  static Tensor at(const Values& values) { return leaf(vec(values, GetParam()).to(devices().back())); }
  static ::testing::AssertionResult is(const Tensor& x, const Values& expected) {
    return has_values(x, expected, GetParam() == kFloat32 ? 3e-6 : 2e-13);
  }
};

TEST_P(Special, ErrorFunctionsHaveTheirLimits) {
  const Tensor x = at({-kInf, -1e30, 0, 1e30, kInf, kNan});
  EXPECT_TRUE(is(erf(x), {-1, -1, 0, 1, 1, kNan}));
  EXPECT_TRUE(is(erfc(x), {2, 2, 1, 0, 0, kNan}));
  EXPECT_TRUE(is(ndtr(x), {0, 0, 0.5, 1, 1, kNan}));
  EXPECT_TRUE(is(gradient(erf(x), x), {0, 0, M_2_SQRTPI, 0, 0, kNan}));
  EXPECT_TRUE(is(gradient(gradient(ndtr(x), x), x), {0, 0, 0, 0, 0, kNan}));

  const Tensor far = at({-kInf, -23000, 1e30, kInf, kNan});
  EXPECT_TRUE(is(log_ndtr(far), {-kInf, -264500010.96218803, 0, 0, kNan}));
  EXPECT_TRUE(is(gradient(log_ndtr(far), far), {kInf, 23000.000043478261, 0, 0, kNan}));
  EXPECT_TRUE(is(gradient(gradient(log_ndtr(far), far), far), {-1, -0.99999999810964085, 0, 0, kNan}));

  const Tensor p = at({-1.5, -1, 0, 1, 1.5, kNan});
  EXPECT_TRUE(is(erfinv(p), {kNan, -kInf, 0, kInf, kNan, kNan}));
  EXPECT_TRUE(is(gradient(erfinv(p), p), {kNan, kInf, 1 / M_2_SQRTPI, kInf, kNan, kNan}));
}

TEST_P(Special, LogarithmsHaveTheirLimits) {
  const Tensor p = at({-1, 0, 0.5, 1, 2});
  EXPECT_TRUE(is(logit(p), {kNan, -kInf, 0, kInf, kNan}));
  EXPECT_TRUE(is(gradient(logit(p), p), {kNan, kInf, 4, kInf, kNan}));
  EXPECT_TRUE(is(logit(p, 0.25), {-std::log(3), -std::log(3), 0, std::log(3), std::log(3)}));
  EXPECT_FAILS(logit(p, 0.75), "logit", "0.75");

  const Tensor x = at({0, 0, 0, 2, 2, 0});
  const Tensor y = at({0, kInf, kNan, 0, -1, 1});
  EXPECT_TRUE(is(xlogy(x, y), {0, 0, kNan, -kInf, kNan, 0}));
  EXPECT_TRUE(is(xlog1py(x, y - 1), {0, 0, kNan, -kInf, kNan, 0}));
  EXPECT_TRUE(is(gradient(xlogy(x, y), y), {0, 0, 0, kInf, -2, 0}));
  EXPECT_TRUE(is(gradient(gradient(xlogy(x, y), y), x)[5], {1}));

  const Tensor z = at({-kInf, -0.0, 0, 1});
  EXPECT_TRUE(is(log1mexp(z), {0, -kInf, -kInf, kNan}));
  EXPECT_TRUE(is(gradient(log1mexp(z), z), {0, -kInf, -kInf, kNan}));

  const Tensor a = at({-800, -800, -kInf, -kInf, kInf, kNan, 0});
  const Tensor b = at({-800, 0, -kInf, 1, kInf, 0, kNan});
  EXPECT_TRUE(is(logaddexp(a, b), {-800 + M_LN2, 0, -kInf, 1, kInf, kNan, kNan}));
  EXPECT_TRUE(is(gradient(logaddexp(a, b), a), {0.5, 0, 0.5, 0, 0.5, kNan, kNan}));
  EXPECT_TRUE(is(gradient(gradient(logaddexp(a, b), a), a), {0.25, 0, 0.25, 0, 0.25, kNan, kNan}));
}

TEST_P(Special, ZetaHasTheDomainOfSciPy) {
  const Tensor s = at({1e30, kInf, 1e30, 1e30, 1, 0.5, 2, 2, 2, kNan, 2});
  const Tensor q = at({1, 1, 2, 0.5, 3, 3, kInf, 0, -3, 1, kNan});
  EXPECT_TRUE(is(zeta(s, q), {1, 1, 0, kInf, kInf, kNan, 0, kInf, kInf, kNan, kNan}));
  EXPECT_TRUE(is(gradient(zeta(s, q), s), {0, 0, 0, kInf, -kInf, kNan, 0, kInf, kNan, kNan, kNan}));
  EXPECT_TRUE(is(slice(gradient(zeta(s, q), q), 0, 0, 7), {-1e30, -kInf, 0, -kInf, -0.39493406684822644, kNan, 0}));

  const Tensor left = at({-2.25, -2.25, -2.25, -1e6 - 0.5});
  const Tensor order = at({2, 3, 2.5, 2});
  EXPECT_TRUE(is(zeta(order, left), {19.379410511869137, -61.948474887030083, kNan, 9.8696034010903586}));
  EXPECT_TRUE(is(gradient(zeta(order, left), left)[0], {123.89694977406017}));
}

TEST_P(Special, GammaRatiosDoNotCancel) {
  const Tensor a = at({1e30, 2, 0, kInf, kInf, -0.5, kNan});
  const Tensor b = at({2, 1e30, 2, 2, kInf, 2, 2});
  EXPECT_TRUE(is(lbeta(a, b), {-60 * M_LN10, -60 * M_LN10, kInf, -kInf, -kInf, 2 * M_LN2, kNan}));
  EXPECT_TRUE(is(gradient(lbeta(a, b), a)[0], {-2e-30}));
  EXPECT_TRUE(is(log_rising_factorial(at({1e30, 0, 0, 5, -2.5, kInf}), at({1, 0, 1, -2, 2, 1})),
                 {30 * M_LN10, 0, -kInf, -std::log(12), std::log(3.75), kInf}));

  const Tensor x = at({0.25, 1, kInf});
  EXPECT_TRUE(is(mvlgamma(x, 3), {kNan, kInf, kInf}));
  EXPECT_TRUE(is(gradient(mvlgamma(x, 3), x)[0], {kNan}));
  EXPECT_FAILS(mvlgamma(x, 0), "mvlgamma", "0");
}

TEST_P(Special, IncompleteGammaHasItsLimits) {
  const Tensor a = at({0.5, 1, 2, 3, 2, kInf, 0, 0, kInf, -1, 1, kNan});
  const Tensor x = at({0, 0, 0, 0, kInf, 1, 1, 0, kInf, 1, -1, 1});
  EXPECT_TRUE(is(igamma(a, x), {0, 0, 0, 0, 1, 0, 1, kNan, kNan, kNan, kNan, kNan}));
  EXPECT_TRUE(is(igammac(a, x), {1, 1, 1, 1, 0, 1, 0, kNan, kNan, kNan, kNan, kNan}));
  const Tensor by_x = gradient(igamma(a, x), x);
  EXPECT_TRUE(is(slice(by_x, 0, 0, 7), {kInf, 1, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(is(slice(by_x, 0, 9, 12), {kNan, kNan, kNan}));
  EXPECT_TRUE(is(slice(gradient(by_x, x), 0, 0, 7), {-kInf, -1, 1, 0, 0, 0, 0}));
  EXPECT_TRUE(is(gradient(igamma(a, x), a), {0, 0, 0, 0, 0, 0, -0.21938393439552027, kNan, kNan, kNan, kNan, kNan}));

  const Tensor p = at({0, 1, -0.5, 1.5, kNan});
  EXPECT_TRUE(is(igammainv(at({2}), p), {0, kInf, kNan, kNan, kNan}));
  EXPECT_TRUE(is(igammacinv(at({2}), p), {kInf, 0, kNan, kNan, kNan}));
  EXPECT_TRUE(is(gradient(igammainv(at({1}), p), p), {1, kInf, kNan, kNan, kNan}));
  EXPECT_TRUE(is(igammainv(at({1e-20, 1e30}), at({0.5})), {0, 1e30}));
}

TEST_P(Special, IncompleteBetaHasItsLimits) {
  const Tensor a = at({1, 2, 0.5, 3, 2, kInf, 2, -1, 2, 2});
  const Tensor b = at({3, 3, 3, 1, kInf, 2, 0, 1, 2, 2});
  const Tensor x = at({0, 0, 0, 1, 0.5, 0.5, 0.5, 0.5, 1.5, kNan});
  EXPECT_TRUE(is(betainc(a, b, x), {0, 0, 0, 1, 1, 0, 0, kNan, kNan, kNan}));
  EXPECT_TRUE(is(betaincc(a, b, x), {1, 1, 1, 0, 0, 1, 1, kNan, kNan, kNan}));
  EXPECT_TRUE(is(gradient(betainc(a, b, x), x), {3, 0, kInf, 3, 0, 0, 0, kNan, kNan, kNan}));
  EXPECT_TRUE(is(slice(gradient(gradient(betainc(a, b, x), x), x), 0, 0, 4), {-6, 12, -kInf, 6}));
  EXPECT_TRUE(is(gradient(betainc(a, b, x), a), {0, 0, 0, 0, 0, 0, 0, kNan, kNan, kNan}));
  EXPECT_TRUE(is(betainc(at({1e-20, 1e30}), at({3e-20, 1e30}), at({0.5})), {0.75, 0.5}));
  EXPECT_TRUE(is(betaincinv(at({2}), at({3}), at({0, 1, 2, kNan})), {0, 1, kNan, kNan}));
}

/// Bounded time shows in that this ends.
TEST_P(Special, NoArgumentsInTheDomainGiveNan) {
  const double most = GetParam() == kFloat32 ? 1e38 : 1e300;
  const Tensor sizes = at({1 / most, 1e-20, 1e-3, 1, 7.5, 600, 1e9, 1e20, most}).detach();
  const Tensor chances = at({1 / most, 1e-9, 0.3, 0.5, 1 - 0x1p-24}).detach();
  const auto grid = [](const Tensor& values, const Sizes& shape) {
    return leaf(expand(reshape(values, shape), {9, 9, 5}));
  };
  const Tensor a = grid(sizes, {9, 1, 1});
  const Tensor b = grid(sizes, {1, 9, 1});
  const Tensor p = grid(chances, {1, 1, 5});
  const auto check = [&](const char* name, const Tensor& y, const Tensors& inputs) {
    Tensors all = autograd::grad({sum(y)}, inputs);
    all.insert(all.begin(), y);
    for (size_t k = 0; k < all.size(); ++k) {
      const auto first = argmax(isnan(all[k])).item<int64_t>();
      EXPECT_EQ(sum(isnan(all[k])).item<int64_t>(), 0)
          << name << ", result " << k << ", first at " << flatten(stack({a, b, p}, -1), 0, 2)[first].detach();
    }
  };
  check("zeta", zeta(1 + a, b), {a, b});
  check("lbeta", lbeta(a, b), {a, b});
  check("log_rising_factorial", log_rising_factorial(a, b), {a, b});
  check("igamma", igamma(a, b), {a, b});
  check("igammainv", igammainv(a, p), {a, p});
  check("igammacinv", igammacinv(a, p), {a, p});
  check("betainc", betainc(a, b, p), {a, b, p});
  check("betaincinv", betaincinv(a, b, p), {a, b, p});
  const Tensor lower = betainc(a, b, p);
  EXPECT_TRUE(min((lower >= 0) & (lower <= 1)).item<bool>());
  EXPECT_TRUE(is_near(lower + betaincc(a, b, p), ones_like(lower), 1e-6));
}

TEST(SpecialInDouble, FarArgumentsKeepTheirDigits) {
  EXPECT_TRUE(has_values(lbeta(vec({0.25, -3}), vec({-1e12 - 0.5, 2})), {-5.966306344564251, -std::log(6)}, 1e-14));
  EXPECT_TRUE(has_values(log_rising_factorial(vec({-1e12 - 0.5}), 1), {std::log(1e12 + 0.5)}, 1e-15));
  EXPECT_TRUE(gradcheck([](const Tensors& in) { return log_rising_factorial(in[0], in[1]); },
                        {vec({-5.3, -2.2}), vec({1.6, -3})}, {.order = 2})
                  .ok());

  const Tensor p = leaf(vec({0.99}));
  EXPECT_TRUE(has_values(gradient(betaincinv(1, 0.1, p), p), {1e-17}, 1e-12));
  const Tensor q = leaf(vec({0.01}));
  const Tensor x = igammainv(0.01, q);  // a constant times q^100
  EXPECT_TRUE(has_values(gradient(gradient(x, q), q) / x, {99e6}, 1e-10));
  EXPECT_EQ(igamma(2.5, ones({})).dtype(), kFloat32);
}

TEST_P(Special, AThirdDerivativeByAShapeIsRefused) {
  const Tensor a = at({2});
  EXPECT_FAILS(gradient(gradient(gradient(igamma(a, at({1})), a), a), a), "igamma", "third derivative");
}

INSTANTIATE_TEST_SUITE_P(Ops, Special, ::testing::Values(kFloat32, kFloat64),
                         [](const auto& each) { return detail::concat(each.param); });

}  // namespace
}  // namespace spool::test
