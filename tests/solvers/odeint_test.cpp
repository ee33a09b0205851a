#include "solvers/common.h"

#include <numbers>

namespace spool::test {
namespace {

Tensor robertson(const Tensor& y, const Tensor& k) {
  const Tensor gain = k[1] * y[1] * y[2] - k[0] * y[0];
  const Tensor loss = k[2] * y[1] * y[1];
  return stack({gain, -gain - loss, loss});
}

/// y' = A y, which `matrix_exp` solves. The test is of the first two derivatives.
void expect_linear_flow(const Tensor& matrix, const Tensor& times, double tolerance, bool on_host = false) {
  const Tensor a = leaf(matrix);
  const Tensor start = leaf(linspace(1, 2, a.size(0), kFloat64));
  const Tensor at = leaf(times);
  const auto rates = [&](const Tensor&, const Tensor& y) { return on_host ? read_on_host(y) : void(), mv(a, y); };
  const Tensor found = odeint(rates, start, at);
  const Tensor exact = matmul(matrix_exp(view(at - at[0], {-1, 1, 1}) * a), start);
  EXPECT_TRUE(is_near(found, exact, tolerance));
  for (const Tensor& x : {a, start, at}) {
    const auto first = [&](const Tensor& ys) { return gradient(sin(ys), x); };
    EXPECT_TRUE(is_near(first(found), first(exact), tolerance)) << x.sizes();
    for (const Tensor& z : on_host ? Tensors{x} : Tensors{a, at})
      EXPECT_TRUE(is_near(slope(square(first(found)), z), slope(square(first(exact)), z), 100 * tolerance))
          << x.sizes();
  }
}

Tensor spiral(int64_t n) { return sin(square(view(arange(n * n, kFloat64), {n, n}))) / 2 - eye(n, kFloat64); }
Tensor with_fast_mode(const Tensor& a) { return a - diag(1e4 * (arange(a.size(0)) == 0).to(kFloat64)); }

TEST(Odeint, IsRightBySensitivities) { expect_linear_flow(spiral(2), vec({0.5, 1, 1, 4}), 1e-8); }
TEST(Odeint, IsRightByTheAdjoint) { expect_linear_flow(spiral(6), vec({0.5, 1, 1, 4}), 1e-8); }
TEST(Odeint, GoesBackInTime) {
  for (const int64_t n : {2, 6}) expect_linear_flow(spiral(n), vec({1, 0.5, -0.5}), 1e-8);
}
TEST(Odeint, IsRightWhereItIsStiff) {
  for (const int64_t n : {2, 6}) expect_linear_flow(with_fast_mode(spiral(n)), vec({0, 1, 3}), 1e-7);
}
TEST(Odeint, TakesRatesThatReadValuesOnTheHost) { expect_linear_flow(spiral(2), vec({0.5, 1, 2}), 1e-8, true); }

TEST(Odeint, HasDerivativesOfEveryOrder) {
  const Tensor k = variable(0.5);
  const Tensor y = odeint([&](const Tensor&, const Tensor& at) { return -k * at * at; }, real(1), vec({0, 2}))[1];
  EXPECT_TRUE(has_values(derivatives(y, k, 4), {0.5, -0.5, 1, -3, 12}, 1e-8));
}

TEST(Odeint, PassesGradcheck) {
  const auto f = [](const Tensors& in) {
    const auto rates = [&](const Tensor& t, const Tensor& y) {
      return stack({y[1], cos(in[0][0] * t) - in[0][1] * sin(y[0])});
    };
    return odeint(rates, in[1], in[2]);
  };
  EXPECT_GRADCHECK(f, {vec({2, 1.5}), vec({1, -0.3}), vec({0.2, 0.9, 1.5})}, kThorough);
}

TEST(Odeint, ControlsTheErrorOfTheDerivativesWhereTheSolutionIsAtRest) {
  const Tensor a = variable(0);
  const Tensor start = variable(0);
  for (const bool on_host : {false, true}) {
    const auto rates = [&](const Tensor& t, const Tensor& y) {
      return on_host ? read_on_host(t) : void(), a * cos(40 * t) - 3 * y;
    };
    const Tensor y = odeint(rates, start, vec({0, 2}))[1];
    EXPECT_TRUE(has_values(slope(y, start), {std::exp(-6)}, 1e-8));
    EXPECT_TRUE(has_values(slope(y, a), {(3 * std::cos(80) + 40 * std::sin(80) - 3 * std::exp(-6)) / 1609}, 1e-8));
  }
}

TEST(Odeint, ChangesItsMethodAndBackAgain) {
  std::vector<std::string> methods;
  const auto note = [&](const SolverStep& step) {
    if (methods.empty() || methods.back() != step.method) methods.emplace_back(step.method);
  };
  const auto rates = [](const Tensor& t, const Tensor& y) { return cos(t) - 1e6 * exp(-square(t - 5)) * (y - sin(t)); };
  EXPECT_TRUE(has_values(odeint(rates, real(0), vec({0, 20}), {.report = note})[1], {std::sin(20)}, 1e-8));
  EXPECT_EQ(methods, (std::vector<std::string>{"Dormand-Prince", "Radau", "Dormand-Prince"}));
}

// The value is from Mazzia and Magherini's "Test set for initial value problem solvers", 2008.
TEST(Odeint, SolvesRobertsonsReactionsToTheEnd) {
  const Tensor k = leaf(vec({0.04, 1e4, 3e7}));
  const Tensor y =
      odeint([&](const Tensor&, const Tensor& at) { return robertson(at, k); }, vec({1, 0, 0}), vec({0, 1e11}))[1];
  EXPECT_TRUE(has_values(y, {0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050}, 1e-7));
  EXPECT_TRUE(has_values(slope(log(y[0]), k) * k, {-2, 2, -1}, 1e-4));  // by then y is k1^2 / (k0^2 k2 t)
}

TEST(Odeint, TakesStiffRatesThatReadValuesOnTheHost) {
  const Tensor k = variable(2);
  const auto rates = [&](const Tensor& t, const Tensor& y) { return -1e6 * (y - k * k * std::cos(t.item<double>())); };
  const double follows = (1e12 * std::cos(1) + 1e6 * std::sin(1)) / (1e12 + 1);
  EXPECT_TRUE(
      has_values(derivatives(odeint(rates, real(4), vec({0, 1}), {.rtol = 1e-7})[1], k, 2) / follows, {4, 4, 2}, 1e-6));
}

TEST(Odeint, HoldsEachElementToItsOwnSize) {
  const Tensor speeds = vec({-0.01, -4, 1});
  const Tensor start = vec({1e10, 1, 1e-15});
  const Tensor y = odeint([&](const Tensor&, const Tensor& at) { return speeds * at; }, start, vec({0, 10}))[1];
  EXPECT_TRUE(has_values(y, values_of(start * exp(10 * speeds)), 1e-8));
}

TEST(Odeint, IsNotStoppedByRoundingOrASlowStart) {
  int64_t steps = 0;
  const SolverOptions counted{.report = [&](const SolverStep& step) { steps = std::max(steps, step.number); }};
  const Tensor k = variable(2);
  const auto solve = [&](const Rates& rates, const Tensor& start) {
    return odeint(rates, start, vec({0, 50}), counted)[1];
  };
  EXPECT_NEAR(solve([](const Tensor&, const Tensor& y) { return 1 - exp(y); }, real(1)).item<double>(), 0, 1e-14);
  EXPECT_TRUE(has_values(solve([](const Tensor& t, const Tensor&) { return pow(t, 7); }, real(0)),
                         {std::pow(50, 8) / 8}, 1e-8));
  const Tensor settled = solve([&](const Tensor&, const Tensor& y) { return k * (0.3 - 3 * y); }, real(0.1));
  EXPECT_NEAR(slope(settled, k).item<double>(), 0, 1e-12);
  const auto spreads = [](const Tensor&, const Tensor& y) { return roll(y, 1) + roll(y, -1) - 2 * y; };
  EXPECT_TRUE(has_values(sum(solve(spreads, eye(100, kFloat64)[0])), {1}, 1e-10));
  EXPECT_LT(steps, 5000);
}

TEST(Odeint, FindsAShortDose) {
  const Tensor dose = variable(3);
  const auto rates = [&](const Tensor& t, const Tensor& y) {
    return where((t > 700) & (t < 700.01), dose * 100, 0) - y / 100;
  };
  const double left = 1e4 * std::expm1(1e-4) * std::exp(-3);
  EXPECT_TRUE(has_values(derivatives(odeint(rates, real(0), vec({0, 1000}))[1], dose, 1), {3 * left, left}, 1e-8));
  const auto daily = [](const Tensor& t, const Tensor&) { return to(remainder(t, 24) < 0.5, kFloat64); };
  EXPECT_TRUE(has_values(odeint(daily, real(0), vec({0, 24 * 365}))[1], {182.5}, 1e-9));
}

TEST(Odeint, RefusesTheGradientOfAJumpThatMoves) {
  const Tensor a = variable(1.5);
  const auto last = [](const Rates& rates) { return odeint(rates, real(0), vec({0, 2}))[1]; };
  const std::vector<Rates> jumps{
      [&](const Tensor& t, const Tensor&) { return where(t < a, a, 0); },
      [&](const Tensor&, const Tensor& y) { return where(y < 1, a, 0.5 * a); },
      [&](const Tensor&, const Tensor& y) { return y.item<double>() < 1 ? a : 0.5 * a; },
      [&](const Tensor& t, const Tensor&) { return (t < a).item<bool>() ? a : 0 * a; },
  };
  for (const Rates& rates : jumps) EXPECT_FAILS(last(rates).backward(), "odeint", "jump") << &rates - jumps.data();
  // A kink has a first derivative, and no more.
  const Tensor y = last([&](const Tensor& t, const Tensor&) { return a * relu(t - a); });
  EXPECT_TRUE(has_values(slope(y, a), {0.125 - 0.75}, 1e-9));
  EXPECT_FAILS(derivatives(y, a, 2), "odeint", "jump");
}

TEST(Odeint, KeepsCheckpointsOverALongRun) {
  const Tensor w = leaf(linspace(1, 2, 1024, kFloat64));
  const auto rates = [&](const Tensor&, const Tensor& y) { return stack({w * y[1], -w * y[0]}); };
  const Tensor start = stack({zeros_like(w), ones_like(w)});
  const Tensor ys = odeint(rates, start, vec({0, 30, 70}), {.rtol = 1e-6});
  EXPECT_TRUE(is_near(slope(ys.select(1, 0), w), 30 * cos(30 * w) + 70 * cos(70 * w), 1e-4));
}

TEST(Odeint, SaysHowFarItGot) {
  const auto solve = [](const Rates& rates) { return odeint(rates, real(1), vec({0, 3})); };
  EXPECT_FAILS(solve([](const Tensor&, const Tensor& y) { return y * y; }), "odeint", "at t = 1 ");
  EXPECT_FAILS(solve([](const Tensor&, const Tensor& y) { return 1000 * y; }), "odeint", "blows up at t = 0.69");
  EXPECT_FAILS(solve([](const Tensor&, const Tensor& y) { return 0.1 - 1.1 * sign(y); }), "odeint", "at t = 1");
  EXPECT_FAILS(solve([](const Tensor& t, const Tensor&) { return distributions::Poisson(2 - t).mean(); }), "odeint",
               "Poisson");
}

TEST(Odeint, RefusesBadArguments) {
  const Rates same = [](const Tensor&, const Tensor& y) { return y; };
  EXPECT_FAILS(odeint(same, vec({1}), vec({0, 2, 1})), "odeint", "time 2 is 1");
  EXPECT_FAILS(odeint(same, vec({1}), vec({0, kInf})), "odeint", "time 1 is inf");
  EXPECT_FAILS(odeint(same, vec({1}), real(1)), "odeint", "vector");
  EXPECT_FAILS(odeint(same, vec({kNan}), vec({0, 1})), "odeint", "not finite");
  EXPECT_FAILS(odeint([](const Tensor& t, const Tensor&) { return t; }, vec({1, 2}), vec({0, 1})), "odeint", "shape");
  EXPECT_EQ(odeint(same, empty({0}), vec({0, 1})).sizes(), Shape({2, 0}));
  const Tensor start = variable(3);
  EXPECT_TRUE(has_values(derivatives(odeint(same, start, vec({5})), start, 1), {3, 1}));
}

TEST(Odeint, TrainsANetworkInFloat32OnEachDevice) {
  for (const Device device : devices()) {
    manual_seed(0);
    const nn::Sequential network(nn::Linear(2, 8), nn::Tanh(), nn::Linear(8, 2));
    network.to(device);
    const Tensor start = randn({5, 2}).to(device);
    const Tensor found =
        odeint([&](const Tensor&, const Tensor& y) { return network(y); }, start, tensor({0, 1}), {.rtol = 1e-4})[1];
    Tensor y = start;
    for (int step = 0; step < 16; ++step) y = y + network(y + network(y) / 32) / 16;
    EXPECT_EQ(found.dtype(), kFloat32);
    EXPECT_TRUE(is_near(found, y, 1e-3));
    EXPECT_TRUE(
        is_near(slope(square(found), network.parameters()[0]), slope(square(y), network.parameters()[0]), 1e-3));
  }
}

TEST(Odeint, TakesRatesThatAreAGradient) {
  const Tensor k = variable(4);
  const auto rates = [&](const Tensor&, const Tensor& y) {
    const Tensor slopes = autograd::grad({(k * square(y[0]) + square(y[1])) / 2}, {y}, {}, true, true)[0];
    return stack({slopes[1], -slopes[0]});
  };
  const Tensor y = odeint(rates, vec({1, 0}), vec({0, 1}))[1][0];
  EXPECT_TRUE(has_values(derivatives(y, k, 1), {std::cos(2), -std::sin(2) / 4}, 1e-8));
}

TEST(Odeint, KeepsTheUsesOfOneParameterTogether) {
  const Tensor k = variable(0.04);
  const auto rates = [&](const Tensor&, const Tensor& y) {
    const Tensor loss = 3e7 * y[1] * y[1];
    return stack({-k * y[0] + 1e4 * y[1] * y[2], k * y[0] - 1e4 * y[1] * y[2] - loss, loss});
  };
  EXPECT_TRUE(has_values(slope(log(odeint(rates, vec({1, 0, 0}), vec({0, 4e10}))[1][0]), k), {-2 / 0.04}, 1e-4));
}

TEST(Odeint, FollowsAnElementThatDwindlesAndGrowsAgain) {
  const auto rates = [](const Tensor& t, const Tensor& y) { return (t - 30) * y; };
  EXPECT_TRUE(has_values(odeint(rates, real(1), vec({0, 30, 60})), {1, std::exp(-450), 1}, 1e-7));
}

TEST(Odeint, SolvesAgainWhereASlopeSwellsAndFallsBack) {
  const Tensor a = variable(1e7);
  const auto rates = [&](const Tensor&, const Tensor& y) { return stack({a * y[1], y[2], -y[1]}); };
  const Tensor y = odeint(rates, vec({0, 1, 0}), vec({0, 3.1415}))[1][0];
  EXPECT_TRUE(has_values(derivatives(y, a, 1), {1e7 * std::sin(3.1415), std::sin(3.1415)}, 1e-8));
}

TEST(Odeint, FindsEachOfManyPulses) {
  const auto total = [](const UnaryFunction& f) {
    return odeint([&](const Tensor& t, const Tensor&) { return f(t); }, real(0), vec({0, 365}))[1];
  };
  const double turn = 2 * std::numbers::pi;
  const auto noon = [&](const Tensor& t) { return to(sin(turn * t) > 0.99, kFloat64); };
  EXPECT_TRUE(has_values(total(noon), {365 * 2 * std::acos(0.99) / turn}, 1e-8));
  const auto bell = [](const Tensor& t) { return exp(-square((remainder(t, 10) - 3) / 0.01)); };
  EXPECT_TRUE(has_values(total(bell), {0.37 * std::sqrt(std::numbers::pi)}, 1e-8));
}

TEST(Odeint, TakesAFloat32ParameterBesideAFloat64State) {
  const Tensor k = leaf(tensor(0.5));
  const Tensor y = odeint([&](const Tensor&, const Tensor& at) { return -k * at; }, real(1), vec({0, 2}))[1];
  EXPECT_TRUE(has_values(derivatives(y, k, 2), {std::exp(-1), -2 * std::exp(-1), 4 * std::exp(-1)}, 1e-5));
}

TEST(Odeint, SolvesTwoFieldsOnAStiffGrid) {
  const int64_t n = 60;
  const Tensor wave = cos(arange(n, kFloat64) * (2 * std::numbers::pi / n));
  const auto rates = [](const Tensor&, const Tensor& y) {
    return 1e4 * (roll(y, 1, 1) + roll(y, -1, 1) - 2 * y) + flip(y, 0);
  };
  const double growth = std::exp(0.5 * (1 + 2e4 * (std::cos(2 * std::numbers::pi / n) - 1)));
  const Tensor y = odeint(rates, stack({wave + 2, wave + 2}), vec({0, 0.5}))[1][1];
  EXPECT_TRUE(is_near(y, growth * wave + 2 * std::exp(0.5), 1e-8));
}

TEST(Odeint, TheAdjointFindsAPulseWhoseSlopeIsOdd) {
  const Tensor middles = leaf(full({600}, 70.3, kFloat64));
  const auto rates = [&](const Tensor& t, const Tensor& y) {
    return exp(-square((t - mean(middles)) / 0.01)) - y / 30;
  };
  const Tensor y = odeint(rates, real(0), vec({0, 100}))[1];
  EXPECT_TRUE(has_values(sum(slope(y, middles)), values_of(y / 30), 1e-6));
}

TEST(Odeint, RefusesAStiffGradientThatFloat32CannotGive) {
  const Tensor shares = leaf(full({200}, 0.04));
  const auto rates = [&](const Tensor&, const Tensor& y) {
    return robertson(y, stack({mean(shares), tensor(1e4), tensor(3e7)}));
  };
  EXPECT_FAILS(odeint(rates, tensor({1.0, 0.0, 0.0}), tensor({0.0, 4e10}))[1][0].backward(), "odeint", "float64");
}

}  // namespace
}  // namespace spool::test
