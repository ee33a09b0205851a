#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <gtest/gtest-spi.h>

namespace spool::test {
namespace {

using Cause = GradcheckReport::Cause;
using T = const Tensor&;
using ::testing::IsSubstring;

#define OF_X(...)            \
  [&](const Tensors& in) {   \
    const Tensor& x = in[0]; \
    return __VA_ARGS__;      \
  }

/// x^3, with `rule(x, g)` as its gradient.
auto cube_with(const std::function<Tensor(const Tensor&, const Tensor&)>& rule) {
  return define_op(
      "cube", [](const Tensors& in) { return in[0] * in[0] * in[0]; },
      [rule](const Tensors& in, const Tensor&, const Tensor& g) { return Tensors{rule(in[0], g)}; });
}

TEST(Gradcheck, NamesTheOpTheElementAndBothValues) {
  const auto cube = cube_with([](const Tensor& x, const Tensor& g) { return 3 * x * x * g * where(x == 4, 2, 1); });
  for (const Device device : devices()) {
    const GradcheckReport report = gradcheck(OF_X(cumprod(log(cube({x * 2})), 0)), {vec({1.5, 3, 2, 1}).to(device)});
    ASSERT_EQ(report.cause(), Cause::kWrongGradient) << report;
    EXPECT_EQ(report.culprit(), "cube");
    EXPECT_EQ(report.mismatch()->element, 2);
    EXPECT_EQ(report.mismatch()->gradient, 96);
    EXPECT_NEAR(report.mismatch()->finite_difference, 48, 1e-6);
    EXPECT_PRED_FORMAT2(IsSubstring,
                        "order 1, input 0 of shape [4], element 2 (4), to output 0, element 2:\n  the gradient is 96,",
                        detail::concat(report));
  }
}

TEST(Gradcheck, CatchesSmallAndSubtleFaults) {
  const auto culprit = [](const auto& rule, const Tensor& point, int order) {
    const auto cube = cube_with(rule);
    EXPECT_TRUE(order == 1 || gradcheck(OF_X(sin(cube({x}))), {point}, {.order = order - 1}).ok());
    const GradcheckReport report = gradcheck(OF_X(sin(cube({x}))), {point}, {.order = order});
    EXPECT_TRUE(!report.mismatch() || report.mismatch()->order == order) << report;
    return report.culprit();
  };
  const Tensor point = rand({3}) + 0.5;
  EXPECT_EQ(culprit([](T x, T g) { return 3.0003 * x * x * g; }, point, 1), "cube");
  EXPECT_EQ(culprit([](T x, T g) { return 3 * x * x * g + log(x - amax(x) + 0.01) * 0; }, point, 1), "cube");  // NaN
  EXPECT_EQ(culprit([](T x, T g) { return 3 * x * x * g; }, complex(point, point), 1), "cube");
  EXPECT_EQ(culprit([](T x, T g) { return 3 * conj(x * x) * g; }, complex(point, point / 4), 3), "");
  EXPECT_EQ(culprit([](T x, T g) { return 3 * x * x.detach() * g; }, point, 2), "cube");
  EXPECT_EQ(culprit([](T x, T g) { return 3 * x * x * g.detach(); }, point, 2), "cube");
  EXPECT_EQ(culprit([](T x, T g) { return (3 * x * x * g).detach(); }, point, 2), "cube");
  const auto flat = [](T x) { return round(x * 0x1p50) * 0x1p-50; };  // x, with a gradient of zero
  const auto cube = cube_with([&](T x, T g) { return 3 * flat(x) * (2 * x - flat(x)) * g; });
  EXPECT_GRADCHECK(OF_X(sin(cube({x}))), {point}, {.order = 2});
  EXPECT_EQ(gradcheck(OF_X(sin(cube({x}))), {point}, {.order = 3}).culprit(), "round");
}

TEST(Gradcheck, RaisesNoFalseAlarms) {
  const Tensor wide = vec({1e-7, 1e-3, 1, 1e4, 1e9});
  EXPECT_GRADCHECK(OF_X(log(x)), {wide}, {.order = 3});
  EXPECT_GRADCHECK(OF_X(sum(x * x)), {wide}, {.order = 3});
  EXPECT_GRADCHECK(OF_X(sum(lgamma(x) + sqrt(x))), {wide.to(kFloat32)}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(cumsum(digamma(x), 0) * flip(x, 0)), {wide}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(sin(x)), {wide}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(sum(exp(x))), {vec({-0.3, 5e-17, 0, 1e-300, 0.3})}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(relu(x) + clamp(x, -1, 1)), {vec({-1e-7, 1e-7, 1 + 1e-7, 3})}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(sum(softmax(x, 0))), {randn({4})}, {.order = 3});
  EXPECT_GRADCHECK(OF_X(tanh(x * 1000) + sigmoid(x * 50)), {vec({1e-4, 0.004, 1})}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(softmax(x, 0)), {vec({100, 0, -3})}, {.order = 3});
  EXPECT_GRADCHECK(OF_X(x + vec({1e30, 1})), {vec({0.4})});
  EXPECT_GRADCHECK(OF_X((x + 1e8) - 1e8), {randn({5})});
  EXPECT_GRADCHECK(OF_X(log_softmax(x + vec({0, -kInf, 0}), 0)), {randn({3})}, {.order = 2});
  EXPECT_GRADCHECK(OF_X(where(x > 0, log(x), 0)), {vec({-1, 2})}, {.order = 2});

  const Tensor base = rand({4}) + 1;
  const auto product = [](const Tensors& in) {
    return Tensors{in[0] * log(in[1]), in[0] > 1, gather(in[1], 0, in[2])};
  };
  EXPECT_GRADCHECK(product, {expand(slice(base, 0, 0, 3), {2, 3}), slice(base, 0, 1), tensor({2, 2})}, {.order = 2});
}

TEST(Gradcheck, PassesRandomPrograms) {
  using Step = Tensor (*)(const Tensor&, const Tensor&);
  const std::vector<Step> steps{[](const Tensor& a, const Tensor& b) { return a * b; },
                                [](const Tensor& a, const Tensor& b) { return a - b; },
                                [](const Tensor& a, const Tensor& b) { return a / (1 + b * b); },
                                [](const Tensor& a, const Tensor& b) { return lerp(a, b, sigmoid(a)); },
                                [](const Tensor& a, const Tensor&) { return digamma(softplus(a) + 0.01); },
                                [](const Tensor& a, const Tensor&) { return cumprod(a, 1); },
                                [](const Tensor& a, const Tensor&) { return softmax(a, 0); },
                                [](const Tensor& a, const Tensor& b) { return matmul(tanh(a), b); },
                                [](const Tensor& a, const Tensor& b) { return a + diagonal(b); },
                                [](const Tensor& a, const Tensor&) { return sin(a.t()); }};
  for (int trial = 0; trial < 150; ++trial) {
    const Tensor choices = randint(1000, {6, 3});
    const auto program = [&](Tensors values) {
      for (int64_t i = 0; i < 6; ++i) {
        const auto choice = [&](int64_t k, size_t count) { return choices[i][k].item<size_t>() % count; };
        values.push_back(steps[choice(0, steps.size())](values.back(), values[choice(1, values.size())]));
      }
      return values.back();
    };
    const Tensors inputs{randn({2, 2}) * std::pow(10, trial % 4 - 2), randn({2, 2})};
    EXPECT_GRADCHECK(program, inputs, {.order = 2}) << "trial " << trial;
  }
}

TEST(Gradcheck, SeesAFaultThatTheWholeFunctionDrowns) {
  const auto cube =
      cube_with([](const Tensor& x, const Tensor& g) { return 3 * x * x * g * where(x < 1, 1.0001, 1).to(kFloat64); });
  EXPECT_EQ(gradcheck(OF_X(sum(cube({x}))), {vec({1e9, 1e-7})}).culprit(), "cube");
}

TEST(Gradcheck, SaysWhatIsAtFaultWhereNoOpIs) {
  const auto expect = [](Cause cause, const char* words, const GradcheckReport& report) {
    EXPECT_EQ(report.cause(), cause) << report;
    EXPECT_EQ(report.culprit(), "");
    EXPECT_PRED_FORMAT2(IsSubstring, words, detail::concat(report));
  };
  const Tensor point = vec({0.5, 2});
  expect(Cause::kDetached, "detached. Input 1 of mul", gradcheck(OF_X(sin(x) * exp(x.detach())), {point}));
  expect(Cause::kDetached, "Output 0", gradcheck(OF_X(x.detach() + 1), {vec({1e-20})}));
  expect(Cause::kDetached, "Input 1 of div", gradcheck(OF_X(x / sum(x).item<double>()), {point}));
  expect(Cause::kDetached, "order 2", gradcheck(OF_X(x.detach() * (2 * x - x.detach())), {point}, {.order = 2}));
  expect(Cause::kKink, "in relu", gradcheck(OF_X(exp(relu(x - 2))), {point}));
  expect(Cause::kKink, "in floor", gradcheck(OF_X(floor(x)), {point}));
  expect(Cause::kKink, "in sqrt", gradcheck(OF_X(sqrt(x - 0.5)), {point}));
  expect(Cause::kKink, "element 1", gradcheck(OF_X(x * (x > 2).to(kFloat64)), {point}));
  expect(Cause::kKink, "element 1", gradcheck(OF_X(where(x < 2, x, 3 * x - 4)), {point}));
  const auto chaos = [](Tensors in) {
    for (int i = 0; i < 200; ++i) in[0] = 3.9 * in[0] * (1 - in[0]);
    return in[0];
  };
  expect(Cause::kIllConditioned, "ill-conditioned", gradcheck(chaos, {vec({0.3})}));
  expect(Cause::kNotANumber, "first in digamma", gradcheck(OF_X(exp(digamma(-x))), {point}));
}

TEST(Gradcheck, IsNotFooledByWhatSurroundsAnOp) {
  const auto cube = cube_with([](const Tensor& x, const Tensor& g) { return 6 * x * x * g; });
  const Tensor point = vec({1.1, 2.3});
  EXPECT_EQ(gradcheck(OF_X(sum(cube({x})) + kInf), {point}).culprit(), "cube");
  EXPECT_EQ(gradcheck(OF_X(sum(x) + kInf), {point}).cause(), Cause::kNotANumber);
  EXPECT_EQ(gradcheck(OF_X(cube({x.to(kFloat32)}).to(kFloat64)), {point}).culprit(), "cube");
  const auto hooked = [](const Tensors& in) {
    in[1].register_hook([](const Tensor& g) { return -g; });
    return Tensors{in[0] * in[0], sin(in[1])};
  };
  EXPECT_EQ(gradcheck(hooked, {vec({1e4}), vec({1})}).culprit(), "hook");

  const auto passed_on = [](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{g}; };
  const auto closing = [&](const Tensors& in) {
    return define_op(
        "shift", [&](const Tensors& own) { return own[0] + in[1].detach(); }, passed_on)({in[0]});
  };
  EXPECT_PRED_FORMAT2(IsSubstring, "that shift closes over",
                      detail::concat(gradcheck(closing, {vec({1e7, 2}), point})));
  const auto noisy = define_op(
      "noisy", [](const Tensors& in) { return in[0] * (2 + rand_like(in[0])); }, passed_on);
  EXPECT_EQ(gradcheck(OF_X((manual_seed(1), noisy({x}))), {point}).culprit(), "noisy");

  const auto coarse = define_op(
      "coarse", [](const Tensors& in) { return sin(in[0].to(kFloat32)).to(kFloat64); },
      [](const Tensors& in, const Tensor&, const Tensor& g) { return Tensors{g * cos(in[0])}; });
  for (int trial = 0; trial < 10; ++trial) EXPECT_GRADCHECK(coarse, {randn({3})});
  const auto logarithm = define_op(
      "logarithm", [](const Tensors& in) { return log(in[0]); },
      [](const Tensors& in, const Tensor&, const Tensor& g) { return Tensors{g / in[0].detach()}; });
  EXPECT_EQ(gradcheck(logarithm, {vec({1e5})}, {.order = 2}).culprit(), "logarithm");
}

TEST(Gradcheck, TakesAMillionParametersInAFewDozenCalls) {
  const Tensor data = randn({4, 1000}, kFloat64);
  const Tensors parameters{randn({1000, 1000}) / 30, randn({1000})};
  int calls = 0;
  const auto check = [&](const auto& activation) {
    return gradcheck([&](const Tensors& in) { return ++calls, mean(square(activation(linear(data, in[0], in[1])))); },
                     parameters);
  };
  EXPECT_TRUE(check([](const Tensor& x) { return relu(x); }).ok());
  EXPECT_LE(calls, 36);
  const auto cube = cube_with([](const Tensor& x, const Tensor& g) { return 3.0003 * x * x * g; });
  EXPECT_EQ(check([&](const Tensor& x) { return cube({x}); }).culprit(), "cube");
}

TEST(Gradcheck, FindsOneWrongElementAmongMany) {
  const auto cube =
      cube_with([](const Tensor& x, const Tensor& g) { return 3 * x * x * g * (arange(x.numel()) != 12345); });
  const GradcheckReport report = gradcheck(cube, {rand({20000}) + 1});
  ASSERT_EQ(report.culprit(), "cube");
  EXPECT_EQ(report.mismatch()->element, 12345);
}

TEST(Gradcheck, LeavesItsInputsAndTheGeneratorAlone) {
  const Tensor point = leaf(vec({0.5, 1e6}, kFloat32));
  const Tensor weight = leaf(vec({2}));
  manual_seed(5);
  EXPECT_GRADCHECK(OF_X(lgamma(x) * weight), {point}, {.order = 2});
  const Tensor next = rand({2});
  manual_seed(5);
  EXPECT_TRUE(has_same_bits(next, rand({2})));
  EXPECT_TRUE(has_values(point, {0.5, 1e6}));
  EXPECT_FALSE(point.grad().defined() || weight.grad().defined());
}

TEST(Gradcheck, RefusesWhatItCannotCheck) {
  const Tensor point = leaf(vec({1, 2}));
  EXPECT_FAILS(gradcheck(OF_X(x * rand_like(x)), {point}), "gradcheck", "not deterministic");
  EXPECT_FAILS(gradcheck(OF_X(x * 2.0), {tensor({1, 2})}), "gradcheck", "integer dtype, such as int64");
  EXPECT_FAILS(gradcheck(OF_X(x.to(kFloat32)), {point}), "gradcheck", "too coarse");
  EXPECT_FAILS(gradcheck(OF_X(matmul(x, ones({2}))), {ones({2})}), "gradcheck",
               "float64 copies of its inputs, but: matmul");
  EXPECT_FAILS(gradcheck(OF_X(x > 0), {point}), "gradcheck", "no real or complex output");
  EXPECT_FAILS(gradcheck([&](const Tensors&) { return exp(point); }, {point}), "gradcheck",
               "no output depends on the inputs");
  EXPECT_FAILS(gradcheck([](const Tensors&) { return Tensor(); }, {point}), "gradcheck", "undefined");
  EXPECT_FAILS(gradcheck(OF_X(x), {point}, {.order = 0}), "gradcheck", "order 0");
}

TEST(Gradcheck, TheMacroShowsTheReport) {
  EXPECT_NONFATAL_FAILURE(EXPECT_GRADCHECK(OF_X(x * x.detach()), {ones({1}), ones({1})}), "a path is detached");
}

}  // namespace
}  // namespace spool::test
