#include <spool/autograd/gtest.h>

#include "support/check.h"

namespace spool::test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

TEST(UserOp, RunsOffTheTapeAndIsDifferentiatedToAnyOrder) {
  const auto scaled_exp = define_op(
      "scaled_exp",
      [](In in) {
        EXPECT_FALSE(GradMode::is_enabled());
        return exp(in[0]) * in[1];
      },
      [](In in, T out, T g) {
        return Tensors{out * g, exp(in[0]) * g};
      });
  EXPECT_GRADCHECK(scaled_exp, {randn({2, 1}), randn({3})}, {.order = 3});
  EXPECT_FALSE(scaled_exp({ones({1}), ones({1})}).requires_grad());
}

TEST(UserOp, OutlivesItsDefinitionAndThenIsFreed) {
  auto token = std::make_shared<double>(3);
  const std::weak_ptr<double> watch = token;
  const Tensor x = leaf(vec({1, 2}));
  Tensor y = define_op(
      "reversal", [](In in) { return in[0]; }, [token](In, T, T g) { return Tensors{-*token * g}; })({x});
  token = nullptr;
  EXPECT_TRUE(x.is_leaf() && !y.is_leaf());
  sum(y).backward();
  EXPECT_TRUE(has_values(x.grad(), {-3, -3}));
  y = Tensor();
  EXPECT_TRUE(watch.expired());
}

TEST(UserOp, MayHaveSeveralOutputsAndChooseWhatToSave) {
  const auto sincos = define_op(
      "sincos",
      [](In in, Tensors& saved) {
        saved = {sin(in[0]), cos(in[0])};
        return Tensors{saved[0], in[0] > 0, saved[1]};
      },
      [](In saved, In gs) { return Tensors{gs[0] * saved[1] - gs[2] * saved[0]}; });
  EXPECT_GRADCHECK(sincos, {randn({3})}, {.order = 3});
  const Tensor x = leaf(vec({0}));
  const Tensors outputs = sincos({x});
  ASSERT_EQ(outputs.size(), 3);
  EXPECT_FALSE(outputs[1].requires_grad());
  EXPECT_TRUE(has_values(gradient(outputs[0], x), {1}));
  outputs[2].detach().zero_();
  EXPECT_FAILS(gradient(outputs[0], x), "grad", "that sincos saved was changed in place");
}

TEST(UserOp, AHigherDerivativeThatWouldBeWrongIsAnError) {
  const auto sine = define_op(
      "sine",
      [](In in, Tensors& saved) {
        saved = {cos(in[0])};
        return Tensors{sin(in[0])};
      },
      [](In saved, In gs) { return Tensors{gs[0] * saved[0]}; });
  const auto opaque = define_op(
      "opaque", [](In in) { return sin(in[0]); }, [](In in, T, T g) { return Tensors{(cos(in[0]) * g).detach()}; });
  const Tensor x = leaf(vec({0}));
  EXPECT_TRUE(has_values(gradient(sine({x})[0] + opaque({x}), x), {2}));
  EXPECT_FAILS(gradient(gradient(sine({x})[0] + x * x, x), x), "sine", "the gradient of a saved value");
  EXPECT_FAILS(gradient(gradient(opaque({x}) + x * x, x), x), "opaque", "no higher derivative");
  EXPECT_FAILS(jvp([&](T t) { return opaque({t}); }, x, x), "opaque", "no higher derivative");
  EXPECT_TRUE(has_values(jacobian([&](T t) { return expand(opaque({t}), {3}); }, x.detach()), {1, 1, 1}));
  EXPECT_EQ(gradcheck(sine, {x}, {.order = 2}).culprit(), "sine");
}

TEST(UserOp, AGradientThatLeavesTheTapeStillGivesJacobians) {
  const auto forward = [](In in) { return sum(in[0] * in[0]); };
  const auto by_item =
      define_op("by_item", forward, [](In in, T, T g) { return Tensors{2 * g.item<double>() * in[0]}; });
  const auto on_tape = define_op("on_tape", forward, [](In in, T, T g) { return Tensors{(2 * in[0]).mul_(g)}; });
  const auto into_g = define_op("into_g", forward, [](In in, T, T g) { return Tensors{g.mul_(2) * in[0]}; });
  const auto twice = define_op(
      "twice", [](In in) { return 2 * in[0]; }, [](In, T, T g) { return Tensors{g.mul_(2)}; });
  EXPECT_TRUE(has_values(jvp([&](T t) { return on_tape({t}); }, vec({1, 2}), vec({1, 1})), {6}));
  EXPECT_FAILS(jvp([&](T t) { return twice({t}); }, vec({1}), vec({1})), "twice", "no higher derivative");
  for (const auto& op : {by_item, into_g}) {
    const auto tall = [&](T t) { return op({t}) * vec({1, 1, 1}); };
    EXPECT_TRUE(has_values(jacobian(tall, leaf(vec({1, 2}))), {2, 4, 2, 4, 2, 4}));
    EXPECT_THROW(jvp(tall, vec({1, 2}), vec({1, 1})), Error);
  }
}

TEST(UserOp, RefusesBadGradientsAndResults) {
  const auto run = [](const std::function<Tensors(In, T, T)>& rule) {
    const Tensor x = leaf(ones({3}));
    define_op(
        "total", [](In in) { return sum(in[0]); }, rule)({x})
        .backward();
    return x.grad();
  };
  EXPECT_FAILS(run([](In, T, T g) { return Tensors{g, g}; }), "total", "returned 2 gradients for 1 inputs");
  EXPECT_FAILS(run([](In, T, T g) { return Tensors{g}; }), "total", "shape [] for input 0, which has shape [3]");
  EXPECT_FAILS(run([](In, T, T) { return Tensors{ones({3, 3})}; }), "total", "shape [3, 3] for input 0");
  EXPECT_FAILS(run([](In in, T, T) { return Tensors{in[0] * ones({2})}; }), "total", "do not broadcast");
  EXPECT_FAILS(run(nullptr), "define_op", "is empty");
  EXPECT_TRUE(has_values(run([](In, T, T) { return Tensors(1); }), {0, 0, 0}));
  const auto nothing = define_op(
      "nothing", [](In) { return Tensor(); }, [](In, T, T) { return Tensors(1); });
  EXPECT_FAILS(nothing({ones({1})}), "nothing", "output 0 of its forward function is undefined");
  EXPECT_FAILS(nothing({Tensor()}), "nothing", "undefined");
}

TEST(UserKernel, IsChosenByDtypeAndGivenDenseArrays) {
  UserKernel reverse("reverse");
  reverse.add(kCPU, kFloat64, [](const KernelArguments& a) {
    std::reverse_copy(a.input<double>(0).begin(), a.input<double>(0).end(), a.output<double>(0).begin());
  });
  const Tensor out = zeros({2, 2}, kFloat64);
  const Tensor x = leaf(ones({2, 2}, kFloat64));
  const Tensor saves_it = sum(x * out);
  reverse.launch({out}, {reshape(vec({1, 2, 3, 4}), {2, 2}).t()});
  EXPECT_TRUE(has_values(out, {4, 2, 3, 1}));
  EXPECT_FAILS(saves_it.backward(), "backward", "changed in place");
  EXPECT_FAILS(reverse.launch({zeros({2})}, {}), "reverse", "no kernel was added for float32 on cpu");
  EXPECT_FAILS(reverse.launch({out}, {ones({4})}), "reverse", "took input 0 for float64, but it is float32");
  EXPECT_FAILS(reverse.launch({out}, {}), "reverse", "asked for input 0 of 0");
  EXPECT_FAILS(reverse.launch({out.t()}, {out}), "reverse", "not dense");
  EXPECT_FAILS(reverse.launch({out}, {x}), "reverse", "define_op");
}

TEST(UserOp, ASlopeThatIsReadOffTheTapeHasNoHigherDerivative) {
  const std::vector<UnaryFunction> slopes{
      [](T x) { return full_like(x, 3 * std::pow(x.item<double>(), 2)); },
      [](T x) { return full_like(x, (3 * x * x).cpu().data_ptr<double>()[0]); },
      [](T x) { return 3 * x * x.detach(); },
      [](T x) { return NoGradGuard(), 3 * x * x; },
  };
  for (const UnaryFunction& slope : slopes) {
    const auto cube = define_op(
        "cube", [](In in) { return pow(in[0], 3); }, [&](In in, T, T g) { return Tensors{g * slope(in[0])}; });
    const auto f = [&](T x) { return sum(cube({x})); };
    EXPECT_TRUE(has_values(jvp(f, vec({2}), vec({1})), {12}));
    EXPECT_FAILS(hessian(f, vec({2})), "cube", "no higher derivative");
  }
  const auto ramp = define_op(
      "ramp", [](In in) { return square(relu(in[0])); },
      [](In in, T, T g) { return Tensors{g * 2 * in[0] * (in[0].detach() > 0)}; });
  EXPECT_TRUE(has_values(hessian([&](T x) { return sum(ramp({x})); }, vec({2})), {2}));
}

TEST(UserOp, MayNotCloseOverATensorThatNeedsAGradient) {
  const Tensor w = leaf(vec({2}));
  const auto scale = define_op(
      "scale", [&](In in) { return in[0] * w.t(); }, [&](In, T, T g) { return Tensors{g * w}; });
  EXPECT_FAILS(scale({vec({3})}), "scale", "needs a gradient and is not an input");
  w.requires_grad_(false);
  EXPECT_TRUE(has_values(scale({vec({3})}), {6}));
}

}  // namespace
}  // namespace spool::test
