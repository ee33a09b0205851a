#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <future>

namespace spool::test {
namespace {

using In = const Tensors&;

TEST(Checkpoint, GivesThePlainGradientsWithRandomNumbersAndClosedOverTensors) {
  for (const Device device : devices()) {
    const nn::Linear layer(4, 4, TensorOptions(kFloat64).device(device));
    const Tensor data = randn({3, 4}, layer.weight.options());
    const auto run = [&](bool recomputes) {
      manual_seed(3);
      const Tensor scale = exp(layer.bias);  // a result that depends on another closed-over tensor
      const auto block = [&](In in) { return tanh(layer(in[0])) * (rand_like(in[0]) > 0.3) * scale; };
      const auto apply = [&](const auto& f, const Tensor& x) { return recomputes ? checkpoint(f, {x}) : f({x}); };
      const auto twice = [&](In in) { return apply(block, apply(block, in[0])) + randn_like(in[0]) * in[0]; };
      const Tensor y = apply(twice, apply(twice, data));
      Tensors all = autograd::grad({sum(y * y)}, {layer.weight, layer.bias, scale});
      all.insert(all.end(), {y, rand({2})});
      return all;
    };
    const Tensors expected = run(false);
    const Tensors found = run(true);
    for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(is_near(found[k], expected[k], 1e-14)) << k;
  }
}

TEST(Checkpoint, HasSeveralOutputsAndHigherDerivatives) {
  const auto f = [](In outer) {
    const auto inner = [weight = outer[1]](In in) {
      const Tensor own = in[0].detach().requires_grad_();  // a leaf that the function makes for itself
      const Tensor slope = jacobian([&](const Tensor& t) { return sum(sin(t * weight)); }, in[0]);
      return Tensors{
          cumprod(in[0] * in[1] * weight, 0), in[0], weight, in[0] > 0, slope + 0 * own, ones({1}, kFloat64)};
    };
    return checkpoint(inner, {outer[0], outer[0]});
  };
  EXPECT_GRADCHECK(f, {randn({2}), randn({2})}, {.order = 3, .under_record = true, .under_vmap = true});
}

TEST(Checkpoint, KeepsNoIntermediateValue) {
  const Tensor x = leaf(ones({1000}));
  const Tensor y = checkpoint([](In in) { return exp(exp(in[0] * rand_like(in[0]))); }, {x});
  EXPECT_NE(to_dot(y).find("4.0 kB saved in all"), std::string::npos);
}

TEST(Checkpoint, RunsEachHookOnce) {
  const Tensor x = leaf(vec({1}));
  const Tensor h = x * 2;
  h.register_hook([](const Tensor& g) { return g * 10; });
  const auto reversed = [](In in) {
    in[0].register_hook([](const Tensor& g) { return -g; });
    return in[0] * in[0];
  };
  checkpoint(reversed, {h}).backward();
  EXPECT_TRUE(has_values(x.grad(), {-80}));
}

TEST(Checkpoint, GoesBackThroughWhatTheFunctionDidThen) {
  const Tensor x = leaf(vec({1, 2}));
  Tensor factor = vec({3});
  double scale = 2;
  nn::Dropout drop(0.5);
  const Tensor y = checkpoint([&](In in) { return drop(in[0]) * factor * scale * factor.item<double>(); }, {x});
  factor = vec({100});
  scale = 100;
  drop.eval();
  EXPECT_TRUE(is_near(gradient(y, x) * x, y, 1e-15));
  const Tensor z = checkpoint([&](In in) { return in[0] * factor; }, {x});
  factor.add_(1);
  EXPECT_FAILS(sum(z).backward(), "backward", "that checkpoint saved was changed in place");
}

TEST(Checkpoint, WritesToOutsideTensorsOnce) {
  const nn::BatchNorm layer(1);
  const Tensor x = leaf(reshape(vec({9, 10, 14}, kFloat32), {3, 1}));
  const Tensor y = checkpoint([&](In in) { return exp(layer(in[0])); }, {x});
  EXPECT_NE(to_dot(y).find("checkpoint"), std::string::npos);
  const Tensor slope = gradient(y, x);
  EXPECT_TRUE(has_values(layer.running_mean, {1.1}, 1e-6));
  EXPECT_TRUE(is_near(slope, gradient(exp(layer(x)), x), 1e-6));
}

TEST(Checkpoint, StaysOnTheTapeWhereAGraphCannotHoldTheFunction) {
  const Tensor x = leaf(vec({1}));
  const Tensor scale = vec({2});
  EXPECT_TRUE(has_values(gradient(checkpoint([&](In in) { return in[0] * scale.mul_(2); }, {x}), x), {4}));
  const auto elsewhere = [&](In in) { return std::async(std::launch::async, [&] { return in[0] * scale; }).get(); };
  EXPECT_TRUE(has_values(gradient(checkpoint(elsewhere, {x}), x), {4}));
}

}  // namespace
}  // namespace spool::test
