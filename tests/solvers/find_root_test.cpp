#include "solvers/common.h"

#include <thread>

namespace spool::test {
namespace {

Tensor cube_root(const Tensor& a) {
  return find_root([&](const Tensor& x) { return x * x * x - a; }, ones_like(a));
}

/// u'' = -c exp(u) on a grid, with zeros at both ends.
Tensor bratu(const Tensor& u, const Tensor& c) {
  const Tensor padded = constant_pad_nd(u, {1, 1});
  return (slice(padded, 0, 2) - 2 * u + slice(padded, 0, 0, -2)) * std::pow(u.numel() + 1, 2) + c * exp(u);
}

TEST(FindRoot, HasDerivativesOfEveryOrder) {
  const Tensor a = variable(8);
  EXPECT_TRUE(has_values(derivatives(cube_root(a), a, 4), {2, 1.0 / 12, -1.0 / 144, 5.0 / 3456, -5.0 / 10368}, 1e-12));
}

TEST(FindRoot, PassesGradcheck) {
  const auto f = [](const Tensors& in) {
    return find_root([&](const Tensor& x) { return mv(in[0], x) + x * x * x - in[1]; }, in[2]);
  };
  EXPECT_GRADCHECK(f, {tensor({{2.0, 0.3}, {-0.7, 1.5}}, kFloat64), vec({1, -2}), vec({0.1, 0.2})}, kThorough);
}

TEST(FindRoot, DoesNotDependOnUnits) {
  for (const double size : {1e-30, 1e-9, 1.0, 1e12}) {
    const Tensor a = variable(size * size);
    const Tensor x = find_root([&](const Tensor& t) { return (t * t - a) * 1e-40; }, real(1));
    EXPECT_TRUE(has_values(derivatives(x, a, 1), {size, 0.5 / size}, 1e-10));
  }
  EXPECT_TRUE(has_values(find_root([](const Tensor& t) { return atan(1e9 * t - 1); }, real(4e-9)), {1e-9}, 1e-10));
}

TEST(FindRoot, StopsAtTheRoundingOfARootAtZero) {
  for (const double start : {0.0, 1.0}) {
    const auto f = [](const Tensor& x) {
      return stack({(x[0] + 0.1) * 3 - 0.3 + x[1] - 0.7, exp(x[1] - 0.7) - 1 + x[0]});
    };
    EXPECT_TRUE(is_near(find_root(f, vec({start, start})), vec({0, 0.7}), 1e-14));
  }
}

TEST(FindRoot, BacksAwayFromWhereTheFunctionIsNotDefined) {
  EXPECT_TRUE(has_values(find_root([](const Tensor& x) { return log(x) + 3; }, real(5)), {std::exp(-3)}, 1e-12));
  const auto throws = [](const Tensor& rate) { return log(distributions::Exponential(rate).mean()) - 3; };
  EXPECT_TRUE(has_values(find_root(throws, real(5)), {std::exp(-3)}, 1e-12));
  EXPECT_THROW(find_root(throws, real(-1)), DomainError);
}

TEST(FindRoot, LeavesAStartWhereTheJacobianIsSingular) {
  const auto f = [](const Tensor& x) { return stack({x[0] * x[1] - 2, x[0] - 1}); };
  EXPECT_TRUE(has_values(find_root(f, vec({0, 0})), {1, 2}, 1e-12));
}

TEST(FindRoot, SaysHowFarItGot) {
  EXPECT_FAILS(find_root([](const Tensor& x) { return x * x + 1; }, vec({0.7})), "find_root", "residual of 1");
  EXPECT_FAILS(find_root([](const Tensor& x) { return exp(x); }, vec({0})), "find_root", "steps");
  EXPECT_FAILS(find_root([](const Tensor& x) { return floor(x) + x - 0.5 - 1; }, vec({0})), "find_root", "closer");
  EXPECT_FAILS(find_root([](const Tensor& x) { return x * x; }, vec({1})), "find_root", "singular");
  EXPECT_FAILS(find_root([](const Tensor& x) { return x * x - 2 * x + 1; }, vec({2})), "find_root", "singular");
  EXPECT_FAILS(find_root([](const Tensor& x) { return sum(x) + 0 * x - 1; }, vec({0, 0})), "find_root", "singular");
  EXPECT_FAILS(find_root([](const Tensor& x) { return exp(x) - 2; }, vec({9}), {.max_steps = 3}), "find_root",
               "3 steps");
}

TEST(FindRoot, RefusesBadArguments) {
  const UnaryFunction same = [](const Tensor& x) { return x; };
  EXPECT_FAILS(find_root(nullptr, vec({1})), "find_root", "empty");
  EXPECT_FAILS(find_root(same, Tensor()), "find_root", "undefined");
  EXPECT_FAILS(find_root(same, tensor({1})), "find_root", "int64");
  EXPECT_FAILS(find_root(same, vec({kNan})), "find_root", "not finite");
  EXPECT_FAILS(find_root(same, vec({1}), {.rtol = 0}), "find_root", "rtol is 0");
  EXPECT_FAILS(find_root(same, vec({1}), {.atol = -1}), "find_root", "atol is -1");
  EXPECT_FAILS(find_root([](const Tensor& x) { return sum(x); }, vec({1, 2})), "find_root", "[2]");
  EXPECT_FAILS(find_root([](const Tensor& x) { return x + rand_like(x); }, vec({1})), "find_root", "random");
  EXPECT_EQ(find_root(same, empty({0, 2})).sizes(), Shape({0, 2}));
}

TEST(FindRoot, KeepsTheShapeDtypeAndDevice) {
  for (const Device device : devices()) {
    const Tensor a = leaf(t(tensor({{1.0, 8.0}, {27.0, 64.0}}, TensorOptions(kFloat32).device(device))));
    const Tensor x = cube_root(a);
    EXPECT_EQ(x.dtype(), kFloat32);
    EXPECT_EQ(x.device(), a.device());
    EXPECT_TRUE(has_values(x, {1, 3, 2, 4}, 1e-6));
    EXPECT_TRUE(is_near(slope(x, a), 1 / (3 * x * x), 1e-6));
  }
}

TEST(FindRoot, NeedsNoJacobianForALargeSystem) {
  const Tensor a = leaf(linspace(1, 8, 5000, kFloat64));
  const Tensor x = cube_root(a);
  const Tensor first = gradient(x, a);
  EXPECT_TRUE(is_near(x, pow(a, 1.0 / 3), 1e-12));
  EXPECT_TRUE(is_near(first, x / (3 * a), 1e-10));
  EXPECT_TRUE(is_near(slope(first, a), -2 * x / (9 * a * a), 1e-10));
}

TEST(FindRoot, SolvesAnIllConditionedSystem) {
  const Tensor c = variable(1);
  const Tensor u = find_root([&](const Tensor& at) { return bratu(at, c); }, zeros({399}, kFloat64));
  EXPECT_NEAR(u[199].item<double>(), 0.14053921, 1e-6);  // that of the differential equation
  const Tensor matrix = jacobian([&](const Tensor& at) { return bratu(at, c); }, u.detach());
  EXPECT_TRUE(is_near(slope(u, c), -sum(linalg_solve(matrix, exp(u))), 1e-9));
}

TEST(FindRoot, OutlivesWhatItsFunctionReferredTo) {
  const Tensor a = variable(2);
  const Tensor x = cube_root(a * 4);
  const Graph graph = record([&](const Tensors& in) { return cube_root(a * in[0]); }, {real(0)});
  EXPECT_TRUE(has_values(slope(x, a), {1.0 / 3}, 1e-12));
  EXPECT_TRUE(has_values(slope(graph({real(4)})[0], a), {1.0 / 3}, 1e-12));
  EXPECT_FAILS(graph({real(0)}), "find_root", "singular");
}

TEST(FindRoot, DoesNotMistakeOneFunctionForAnother) {
  for (const double shift : {1, 2}) {
    EXPECT_TRUE(has_values(find_root([&](const Tensor& x) { return x - shift; }, real(0)), {shift}));
    EXPECT_TRUE(has_values(find_root([&](const Tensor& x) { return x - vec({shift, 3}); }, vec({0, 0})), {shift, 3}));
  }
}

TEST(FindRoot, RunsOnManyThreads) {
  const Graph graph = record(value_and_grad([](const Tensors& in) { return cube_root(in[0]); }), {real(1)});
  std::vector<std::jthread> threads;
  for (const double root : {2, 3, 4}) {
    threads.emplace_back([&, root] {
      for (int k = 0; k < 20; ++k)
        EXPECT_TRUE(has_values(stack(graph({real(root * root * root)})), {root, 1 / (3 * root * root)}, 1e-12));
    });
  }
}

TEST(FindRoot, ReportsItsIterations) {
  std::vector<SolverStep> steps;
  const Tensor a = variable(2);
  const auto report = [&](const SolverStep& step) { steps.push_back(step); };
  const Tensor x = find_root([&](const Tensor& t) { return t * t - a; }, real(1), {.report = report});
  const size_t count = steps.size();
  x.backward();
  EXPECT_EQ(steps.size(), count);
  EXPECT_EQ(str(steps.at(0)), "1 Newton: 0.25, length 0.5");
  EXPECT_LT(steps.back().value, 1e-9);
}

TEST(FindRoot, TakesAFunctionThatBranchesOnTheHost) {
  const Tensor a = variable(8);
  const auto f = [&](const Tensor& x) { return x.item<double>() > 1.5 ? x * x * x - a : 2 * x - a + 0.375; };
  EXPECT_TRUE(has_values(derivatives(find_root(f, real(0)), a, 2), {2, 1.0 / 12, -1.0 / 144}, 1e-10));
}

TEST(FindRoot, RefusesOnlyTheGradientOfAFunctionThatLeavesTheTape) {
  const Tensor a = variable(1);
  const Tensor x = find_root([&](const Tensor& t) { return a * std::cos(t.item<double>()) - t; }, real(0));
  EXPECT_TRUE(has_values(x, {0.7390851332151607}, 1e-10));
  EXPECT_FAILS(x.backward(), "find_root", "off the tape");
}

TEST(FindRoot, FinishesASmallUnknownBesideALargeOne) {
  const Tensor squares = vec({2e-24, 2, 3e-60});
  EXPECT_TRUE(has_values(find_root([&](const Tensor& x) { return x * x - squares; }, vec({1, 1, 1})),
                         values_of(sqrt(squares)), 1e-10));
}

}  // namespace
}  // namespace spool::test
