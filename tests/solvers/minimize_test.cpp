#include "solvers/common.h"

#include <numbers>

namespace spool::test {
namespace {

Tensor rosenbrock(const Tensor& x, const Tensor& a) {
  const Tensor head = slice(x, 0, 0, -1);
  return sum(100 * square(slice(x, 0, 1) - square(head)) + square(a - head));
}

TEST(Minimize, HasDerivativesOfEveryOrder) {
  const Tensor a = variable(2);
  const Tensor x = minimize([&](const Tensor& t) { return exp(t) - a * t; }, real(5));
  EXPECT_TRUE(has_values(derivatives(x, a, 3), {std::log(2), 0.5, -0.25, 0.25}, 1e-10));
}

TEST(Minimize, PassesGradcheck) {
  const auto f = [](const Tensors& in) {
    return minimize([&](const Tensor& x) { return sum(softplus(mv(in[0], x))) + sum(square(x - in[1])); }, vec({0, 0}));
  };
  EXPECT_GRADCHECK(f, {tensor({{2.0, 0.3}, {-0.7, 1.5}}, kFloat64), vec({1, -2})}, kThorough);
}

TEST(Minimize, DoesNotDependOnUnitsOrOffsets) {
  const Tensor units = vec({1e-6, 1e5});
  for (const double scale : {1e-20, 1.0, 1e20}) {
    for (const double offset : {0.0, 1e9}) {
      const auto cost = [&](const Tensor& x) { return scale * (offset + rosenbrock(x / units, real(1))); };
      EXPECT_TRUE(has_values(minimize(cost, vec({-1.2, 1}) * units), values_of(units), 1e-9)) << scale << ' ' << offset;
    }
  }
}

TEST(Minimize, NeedsNoHessianForALargeProblem) {
  const Tensor a = leaf(exp(linspace(-2, 4, 5000, kFloat64)));
  const Tensor x = minimize([&](const Tensor& t) { return sum(exp(t) - a * t); }, zeros_like(a));
  const Tensor first = gradient(x, a);
  EXPECT_TRUE(is_near(x, log(a), 1e-10));
  EXPECT_TRUE(is_near(first, 1 / a, 1e-9));
  EXPECT_TRUE(is_near(slope(first, a), -1 / (a * a), 1e-9));
  const Tensor chain = minimize([](const Tensor& t) { return rosenbrock(t, real(1)); }, zeros({150}, kFloat64));
  EXPECT_TRUE(is_near(chain, ones_like(chain), 1e-9));
}

TEST(Minimize, LeavesAMaximumOrASaddle) {
  EXPECT_TRUE(has_values(abs(minimize([](const Tensor& x) { return cos(x); }, real(0))), {std::numbers::pi}, 1e-10));
  for (const int64_t n : {2, 200}) {
    const auto cost = [](const Tensor& x) { return square(square(x[0]) - 1) + sum(square(slice(x, 0, 1) - 1)); };
    EXPECT_TRUE(is_near(abs(minimize(cost, zeros({n}, kFloat64))), ones({n}, kFloat64), 1e-10));
  }
}

TEST(Minimize, FindsAFlatMinimumButHasNoGradientThere) {
  const Tensor a = variable(3);
  const Tensor x = minimize([&](const Tensor& t) { return square(sum(t) - a); }, vec({0, 1}));
  EXPECT_TRUE(has_values(sum(x), {3}, 1e-10));
  EXPECT_FAILS(x[0].backward(), "minimize", "singular");
  EXPECT_TRUE(has_values(minimize([](const Tensor& t) { return pow(t - 1, 4); }, real(3.3)), {1}, 1e-8));
  EXPECT_NEAR(minimize([](const Tensor& t) { return sum(pow(t, 4)); }, vec({3.3, 1}))[0].item<double>(), 0, 1e-8);
}

TEST(Minimize, RefusesACostWithNoLeastPoint) {
  const Tensor signs = vec({-2, -1, 1, 3});
  const std::vector<UnaryFunction> costs{
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return -x * x; },
      [](const Tensor& x) { return -log(x); },
      [](const Tensor& x) { return exp(-x); },
      [](const Tensor& x) { return 1 + 1 / (1 + x * x); },
      [](const Tensor& x) { return sqrt(x); },
      [&](const Tensor& x) { return sum(softplus(-x * abs(signs))); },  // separable classes
      [&](const Tensor& x) { return -sum(log(sigmoid(x * abs(signs)))); },
  };
  for (const UnaryFunction& cost : costs)
    EXPECT_FAILS(minimize(cost, real(1)), "minimize", "steps") << &cost - costs.data();
  EXPECT_FAILS(minimize([](const Tensor& x) { return x; }, vec({1, 2})), "minimize", "not one number");
}

TEST(Minimize, BacksAwayFromADomainError) {
  for (const Dtype dtype : {kFloat64, kFloat32}) {
    const Tensor data = vec({0.9, 1, 1.1}, dtype);
    const auto cost = [&](const Tensor& p) { return -sum(distributions::Normal(p[0], p[1]).log_prob(data)); };
    EXPECT_TRUE(
        has_values(minimize(cost, vec({0, 3}, dtype)), {1, std::sqrt(0.02 / 3)}, dtype == kFloat64 ? 1e-10 : 1e-5));
  }
}

// For a Gaussian model Laplace's approximation is exact, so the marginal likelihood has a closed form.
TEST(Minimize, NestsForLaplacesApproximation) {
  const Tensor y = vec({1.5, -0.4, 3.1, 2.2, -2.6, 0.3});
  const auto marginal = [&](const Tensor& p) {
    const auto joint = [&](const Tensor& u) {
      return sum(square(y - u) / 2 + square(u - p[0]) / (2 * exp(p[1])) + p[1] / 2);
    };
    const Tensor mode = minimize(joint, zeros_like(y));
    return joint(mode) + logdet(hessian(joint, mode)) / 2;
  };
  const auto exact = [&](const Tensor& p) {
    return sum(square(y - p[0]) / (2 + 2 * exp(p[1])) + log1p(exp(p[1])) / 2);
  };
  const Tensor fit = minimize(marginal, vec({0, 0}));
  EXPECT_TRUE(is_near(fit, stack({mean(y), log(mean(square(y - mean(y))) - 1)}), 1e-9));
  EXPECT_TRUE(is_near(hessian(marginal, fit), hessian(exact, fit), 1e-9));
}

TEST(Minimize, TakesAFunctionThatReadsValuesOnTheHost) {
  const Tensor a = variable(2);
  const auto branches = [&](const Tensor& t) { return read_on_host(t), exp(t) - a * t; };
  EXPECT_TRUE(has_values(derivatives(minimize(branches, real(5)), a, 2), {std::log(2), 0.5, -0.25}, 1e-10));
  const auto numbers = [](const Tensor& t) { return real(std::exp(t.item<double>()) - 2 * t.item<double>()); };
  EXPECT_TRUE(has_values(minimize(numbers, real(5)), {std::log(2)}, 1e-8));
}

TEST(Minimize, DoesNotStopInAValleyTooLongForItsHessian) {
  const Tensor i = arange(31, kFloat64);
  const auto seconds = [&](const Tensor& b) { return sum(square(b[0] + b[1] * (1.7e9 + i) - 3 - i / 2)); };
  EXPECT_FAILS(minimize(seconds, vec({0, 0})), "minimize", "ill-conditioned");
  const auto years = [&](const Tensor& b) {
    return sum(square(b[0] + b[1] * to(1990 + i, kFloat32) - to(3 + i / 2, kFloat32)));
  };
  EXPECT_NEAR(minimize(years, zeros({2}))[1].item<double>(), 0.5, 1e-3);
}

TEST(Minimize, NeedsNoSecondDerivativeAtAKinkThatIsSquared) {
  EXPECT_TRUE(has_values(minimize(
                             [](const Tensor& b) {
                               return sum(square(abs(vec({1, 2, 3}) - b)));
                             },
                             real(0)),
                         {2}, 1e-10));
}

TEST(Minimize, TakesManyColumnsThatAreCollinear) {
  const Tensor columns = sin(square(view(arange(200 * 130, kFloat64), {200, 130})));
  const Tensor design = cat({columns, sum(columns, 1, true)}, 1);
  const Tensor y = cos(arange(200, kFloat64));
  const Tensor b = minimize([&](const Tensor& at) { return sum(square(mv(design, at) - y)); }, zeros({131}, kFloat64));
  EXPECT_TRUE(is_near(mv(design, b), mv(columns, std::get<0>(linalg_lstsq(columns, y))), 1e-8));
}

TEST(Minimize, ComesDownAnExponentialFromFarAway) {
  EXPECT_TRUE(has_values(minimize([](const Tensor& x) { return exp(x) - 2 * x; }, real(300)), {std::log(2)}, 1e-10));
  EXPECT_FAILS(minimize([](const Tensor& x) { return -exp(-square(x - 50)); }, real(0)), "minimize", "flat");
}

}  // namespace
}  // namespace spool::test
