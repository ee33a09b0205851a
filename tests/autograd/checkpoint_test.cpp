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
  EXPECT_GRADCHECK(f, {randn({2}), randn({2})}, {.order = 3});
}

TEST(Checkpoint, KeepsNoIntermediateValue) {
  const Tensor x = leaf(ones({1000}));
  int alive = 0;
  const auto f = [&](In in) {
    auto* values = new float[1000]();
    ++alive;
    const auto release = [&](void* data) {
      delete[] static_cast<float*>(data);
      --alive;
    };
    return exp(exp(in[0] * from_blob(values, {1000}, release)));
  };
  const Tensor y = checkpoint(f, {x});
  EXPECT_EQ(alive, 0);
  EXPECT_NE(to_dot(y).find("4.0 kB saved in all"), std::string::npos);
  sum(y).backward();
  EXPECT_EQ(alive, 0);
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

TEST(Checkpoint, AFunctionThatWouldNotRepeatItselfIsAnError) {
  const Tensor x = leaf(vec({1, 2}));
  Tensor bias = vec({1});
  int64_t count = 2;
  const auto f = [&](In in) { return exp(narrow(in[0], 0, 0, count) + bias); };
  Tensor y = sum(checkpoint(f, {x}));
  bias.add_(1);
  EXPECT_FAILS(y.backward(), "backward", "that checkpoint saved was changed in place");
  y = sum(checkpoint(f, {x}));
  count = 1;
  EXPECT_FAILS(y.backward(), "checkpoint", "was float64 [2] at first, and is now float64 [1]");
  y = sum(checkpoint(f, {x}));
  bias = leaf(bias);
  EXPECT_FAILS(y.backward(), "checkpoint", "did not use at first");
  const Tensor scale = vec({2});
  EXPECT_FAILS(checkpoint([&](In in) { return in[0] * scale.mul_(2); }, {x}), "checkpoint", "from outside it in place");
  for (const Tensor& z : {checkpoint([&](In in) { return in[0] * scale.item<double>(); }, {x}),
                          checkpoint([&](In in) { return in[0] * vec({1}).add_(scale); }, {x})}) {
    scale.fill_(5);
    EXPECT_FAILS(sum(z).backward(), "backward", "changed in place");
  }
  y = sum(checkpoint([&](In in) { return std::async(std::launch::async, [&] { return in[0] * bias; }).get(); }, {x}));
  EXPECT_FAILS(y.backward(), "checkpoint", "another thread");
  EXPECT_FALSE(x.grad().defined());
}

}  // namespace
}  // namespace spool::test
