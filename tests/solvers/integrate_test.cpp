#include "solvers/common.h"

#include <numbers>

namespace spool::test {
namespace {

using std::numbers::pi;

struct KnownIntegral {
  const char* name;
  UnaryFunction f;
  double from, to, value;
};

TEST(Integrate, GivesEightDigits) {
  using X = const Tensor&;
  const auto bell = [](double at, double width) {
    return [=](X x) { return exp(distributions::Normal(real(at), width).log_prob(x)); };
  };
  const std::vector<KnownIntegral> cases{
      {"smooth", [](X x) { return exp(x); }, 1, 0, 1 - std::numbers::e},
      {"pole at 0", [](X x) { return pow(x, -0.99); }, 0, 1, 100},
      {"logarithm", [](X x) { return log(x) * log1p(-x); }, 0, 1, 2 - pi * pi / 6},
      {"poles at -1 and 1", [](X x) { return rsqrt(1 - x * x); }, -1, 1, pi},
      {"strong pole at 1", [](X x) { return pow(x, -0.7) * pow(1 - x, -0.9); }, 0, 1, std::beta(0.3, 0.1)},
      {"nearly a pole", [](X x) { return rsqrt(1 - x + 1e-7); }, 0, 1, 2 * (std::sqrt(1 + 1e-7) - std::sqrt(1e-7))},
      {"pole inside, at 0", [](X x) { return rsqrt(abs(x)); }, -1, 4, 6},
      {"0 / 0", [](X x) { return sin(x - 2) / (x - 2); }, 1, 3, 1.8921661407343660},
      {"cancellation", [](X x) { return (1 - cos(x)) / (x * x); }, 0, 1, 0.48638537623532274},
      {"slow tail", [](X x) { return pow(x, -1.05); }, 1, kInf, 20},
      {"Cauchy", [](X x) { return 1 / (1 + x * x); }, kInf, -kInf, -pi},
      {"overflow far out", [](X x) { return exp(x) / square(1 + exp(x)); }, -kInf, kInf, 1},
      {"far bell", bell(1000, 1), -kInf, kInf, 1},
      {"narrow bell", bell(0, 1e-9), -kInf, kInf, 1},
      {"wide bell", bell(0, 1e12), -kInf, kInf, 1},
      {"lost bell", bell(300, 0.02), 0, 1000, 1},
      {"two bells", [&](X x) { return bell(0, 1)(x) + bell(100, 1)(x); }, -kInf, kInf, 2},
      {"a needle far out", bell(1e6, 1), -kInf, kInf, 1},
      {"a needle beside a bell", [&](X x) { return bell(0, 1)(x) + bell(50, 0.1)(x); }, -kInf, kInf, 2},
      {"logarithm inside", [](X x) { return log(abs(x - 0.3)); }, 0, 1, 0.3 * std::log(0.3) + 0.7 * std::log(0.7) - 1},
      {"overflow that meets underflow", [](X x) { return exp(0.9 * x) * exp(-x); }, 0, kInf, 10},
      {"far tail", bell(0, 1), 30, kInf, std::erfc(30 / std::sqrt(2)) / 2},
      {"boundary layer", [](X x) { return exp(-x); }, 0, 1e9, 1},
      {"kink", [](X x) { return abs(x - 0.3); }, 0, 1, 0.29},
      {"narrow box", [](X x) { return 1 + to((x > 5) & (x < 5.001), kFloat64); }, 0, 100, 100.001},
      {"stairs", [](X x) { return floor(x); }, 0, 100, 4950},
      {"waves", [](X x) { return sin(1000 * x); }, 0, 10, (1 - std::cos(1e4)) / 1000},
      {"far from 0", [](X x) { return x - 1e6; }, 1e6, 1e6 + 1, 0.5},
      {"constant", [](X) { return real(2); }, -1, 2, 6},
      {"nothing", [](X x) { return 0 * x; }, 0, kInf, 0},
      {"no length", [](X x) { return 1 / x; }, 0, 0, 0},
  };
  for (const auto& [name, f, from, to, value] : cases) {
    SCOPED_TRACE(name);
    EXPECT_NO_THROW(EXPECT_TRUE(has_values(integrate(f, from, to), {value}, 1e-8)));
  }
  EXPECT_NEAR(integrate([](X x) { return x * exp(-x * x); }, -kInf, kInf).item<double>(), 0, 1e-14);
}

TEST(Integrate, RefusesWhatDoesNotConverge) {
  using X = const Tensor&;
  const std::vector<KnownIntegral> cases{
      {"1 / x", [](X x) { return 1 / x; }, 0, 1, 0},
      {"across a pole", [](X x) { return 1 / x; }, -1, 1, 0},
      {"a pole inside", [](X x) { return 1 / square(x - 0.3); }, 0, 1, 0},
      {"a power that would extrapolate", [](X x) { return pow(1 - x, -1.5); }, 0, 1, 0},
      {"tail", [](X x) { return 1 / x; }, 1, kInf, 0},
      {"slowest of tails", [](X x) { return 1 / (x * log(x)); }, 2, kInf, 0},
      {"growth", [](X x) { return exp(x); }, 0, kInf, 0},
      {"waves", [](X x) { return sin(x); }, 0, kInf, 0},
      {"undefined", [](X x) { return sqrt(x - 0.1); }, 0, 1, 0},
  };
  for (const KnownIntegral& each : cases)
    EXPECT_FAILS(integrate(each.f, each.from, each.to), "integrate", "panels") << each.name;
  EXPECT_FAILS(integrate([](X x) { return x; }, 0, kNan), "integrate", "NaN");
  EXPECT_FAILS(integrate([](X) { return vec({1, 2, 3}); }, 0, vec({1, 2})), "integrate", "[3]");
}

TEST(Integrate, HasDerivativesOfEveryOrder) {
  for (const double shape : {0.2, 2.5, 40.0}) {
    const Tensor a = variable(shape);
    const Tensor area = integrate([&](const Tensor& x) { return exp((a - 1) * log(x) - x); }, 0, kInf);
    EXPECT_TRUE(has_values(derivatives(log(area), a, 3), values_of(derivatives(lgamma(a), a, 3)), 1e-8));
  }
  const Tensor b = variable(0.5);
  const Tensor area = integrate([&](const Tensor& x) { return x * pow(1 - x, b - 1); }, 0, 1);
  EXPECT_TRUE(has_values(derivatives(area, b, 1), values_of(derivatives(1 / (b * b + b), b, 1)), 1e-8));
}

TEST(Integrate, PassesGradcheck) {
  const auto f = [](const Tensors& in) {
    const auto wave = [&](const Tensor& x) { return sin(in[0] * x) * exp(-x); };
    return integrate(wave, in[1], in[2]) + integrate(wave, in[1], kInf);
  };
  EXPECT_GRADCHECK(f, {vec({2, 1.5}), real(-0.3), vec({0.9, 1.5})}, kThorough);
}

TEST(Integrate, BroadcastsItsEndsWithItsFunction) {
  for (const Device device : devices()) {
    const Tensor ends = leaf(vec({0, 1, -2, kInf}).to(device));
    const Tensor widths = leaf(view(vec({1, 3}), {2, 1}).to(device));
    const Tensor found = integrate([&](const Tensor& x) { return exp(-square(x / widths)); }, 0, ends);
    const Tensor exact = std::sqrt(pi) / 2 * widths * erf(clamp_max(ends, 100) / widths);
    EXPECT_TRUE(is_near(found, exact, 1e-10));
    for (const Tensor& x : {ends, widths}) EXPECT_TRUE(is_near(slope(found, x), slope(exact, x), 1e-10));
  }
}

TEST(Integrate, GivesFiveDigitsInFloat32) {
  const Tensor a = leaf(tensor({0.5, 3.0}, kFloat32));
  const Tensor area = integrate([&](const Tensor& x) { return pow(x, a - 1) * exp(-x); }, tensor(0.0), kInf);
  EXPECT_EQ(area.dtype(), kFloat32);
  EXPECT_TRUE(is_near(log(area), lgamma(a), 1e-5));
  EXPECT_TRUE(is_near(slope(log(area), a), digamma(a), 1e-5));
}

TEST(Integrate, Nests) {
  const Tensor r = variable(2);
  const auto strip = [&](const Tensor& x) { return integrate([&](const Tensor& y) { return r * x * y; }, 0, x); };
  EXPECT_TRUE(has_values(derivatives(integrate(strip, 0, r, {.rtol = 1e-4}), r, 1), {4, 10}, 1e-8));
}

TEST(Integrate, RefusesTheGradientOfAJumpThatMoves) {
  const Tensor a = variable(0.4);
  const Tensor area = integrate([&](const Tensor& x) { return where(x < a, a, 0); }, 0, 1);
  EXPECT_TRUE(has_values(area, {0.16}, 1e-10));
  EXPECT_FAILS(area.backward(), "integrate", "jump");
  EXPECT_FAILS(integrate([&](const Tensor& x) { return (x < a).item<bool>() ? a : 0 * a; }, 0, 1).backward(),
               "integrate", "jump");
  EXPECT_FAILS(derivatives(integrate([&](const Tensor& x) { return a * sqrt(square(x - a)); }, 0, 1), a, 2),
               "integrate", "jump");
  const std::vector<UnaryFunction> kinks{
      [](const Tensor& x) { return leaky_relu(x); }, [](const Tensor& x) { return elu(x, 3); },
      [](const Tensor& x) { return hardswish(x - 3); }, [](const Tensor& x) { return hardsigmoid(x - 3); },
      [](const Tensor& x) { return relu6(x); }};
  for (const UnaryFunction& kink : kinks) {
    const Tensor bent = integrate([&](const Tensor& x) { return kink(x - a); }, 0, 1);
    EXPECT_FAILS(derivatives(bent, a, 2), "integrate", "jump") << &kink - kinks.data();
  }
  const Tensor fixed = integrate([&](const Tensor& x) { return where(x < 0.2, a, x); }, 0, a);
  EXPECT_TRUE(has_values(slope(fixed, a), {0.6}, 1e-10));
}

TEST(Integrate, TakesAFunctionThatReadsValuesOnTheHost) {
  const Tensor a = variable(2);
  const auto f = [&](const Tensor& x) { return x.item<double>() < 1 ? 0 * x : exp(-a * x); };
  EXPECT_TRUE(has_values(derivatives(integrate(f, 0, kInf), a, 2), values_of(derivatives(exp(-a) / a, a, 2)), 1e-8));
  const Tensor exact = (exp(-a) - exp(-a * a)) / a;
  EXPECT_TRUE(has_values(derivatives(integrate(f, 0, a), a, 2), values_of(derivatives(exact, a, 2)), 1e-8));
}

TEST(Integrate, TakesAFloat32ParameterBesideNumbers) {
  const Tensor a = leaf(tensor(2.0));
  const Tensor area = integrate([&](const Tensor& x) { return exp(-a * x); }, 0, 1);
  EXPECT_TRUE(has_values(derivatives(area, a, 2), values_of(derivatives(-expm1(-a) / a, a, 2)), 1e-5));
}

TEST(Integrate, TakesFewPanelsForASmoothFunction) {
  int64_t panels = 0;
  integrate([](const Tensor& x) { return exp(x); }, 0, 1,
            {.report = [&](const SolverStep& step) { panels = step.number; }});
  EXPECT_EQ(panels, 4);
}

TEST(Integrate, FindsBothLobesOfTheSlopeOfANeedle) {
  const Tensor middle = variable(100);
  const auto moment = [&](const Tensor& x) { return x * exp(distributions::Normal(middle, 0.01).log_prob(x)); };
  EXPECT_TRUE(has_values(derivatives(integrate(moment, -kInf, kInf), middle, 1), {100, 1}, 1e-7));
}

TEST(Integrate, GivesZeroForASlopeThatIsOnlyRounding) {
  const Tensor a = variable(1.3);
  const auto one = [&](const Tensor& x) { return square(sin(a * x)) + 1 / (1 + square(tan(a * x))); };
  EXPECT_NEAR(slope(integrate(one, 0, 1), a).item<double>(), 0, 1e-13);
}

}  // namespace
}  // namespace spool::test
