#include "support/check.h"

#include <cmath>
#include <numbers>

namespace spool::test {
namespace {

/// Three steps on the loss sum(x^2) / 2, whose gradient is x.
void take_steps(optim::Optimizer& optimizer) {
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    (sum(square(abs(optimizer.parameters()[0]))) / 2).backward();
    optimizer.step();
  }
}

TEST(SGD, FollowsItsDefinition) {
  for (const auto& options :
       {optim::SGDOptions(0.1), optim::SGDOptions(0.1).momentum(0.9).dampening(0.3).weight_decay(0.5),
        optim::SGDOptions(0.1).momentum(0.8).nesterov(true)}) {
    double x = 2;
    double velocity = 0;
    for (int step = 0; step < 3; ++step) {
      const double g = x * (1 + options.weight_decay());
      velocity = step == 0 ? g : options.momentum() * velocity + (1 - options.dampening()) * g;
      x -= 0.1 * (options.nesterov() ? g + options.momentum() * velocity : velocity);
    }
    for (const Device device : devices()) {
      optim::SGD sgd({leaf(vec({2, -2}).to(device))}, options);
      take_steps(sgd);
      EXPECT_TRUE(has_values(sgd.parameters()[0], {x, -x}, 1e-14));
    }
  }
}

TEST(Adam, FollowsItsDefinitionInEveryDtype) {
  double x = 2;
  double mean = 0;
  double square = 0;
  for (int step = 1; step <= 3; ++step) {
    const double g = 1.5 * x;
    mean = 0.8 * mean + 0.2 * g;
    square = 0.9 * square + 0.1 * g * g;
    x -= 0.3 * mean / (1 - std::pow(0.8, step)) / (std::sqrt(square / (1 - std::pow(0.9, step))) + 0.01);
  }
  for (const Device device : devices()) {
    for (const auto& [dtype, tolerance] :
         {std::pair{kFloat64, 1e-14}, {kFloat32, 1e-6}, {kFloat16, 2e-3}, {kComplex128, 1e-14}}) {
      optim::Adam adam({scattered(full({3, 5}, 2, dtype).to(device)).requires_grad_()},
                       optim::AdamOptions(0.3).betas({0.8, 0.9}).eps(0.01).weight_decay(0.5));
      take_steps(adam);
      EXPECT_TRUE(has_values(real(adam.parameters()[0]), Values(15, x), tolerance)) << dtype;
    }
  }
}

TEST(Optimizer, SkipsParametersWithoutGradientsAndMarksTheOthersChanged) {
  const Tensor used = leaf(vec({1}));
  const Tensor unused = leaf(vec({1}));
  optim::SGD sgd({used, unused}, optim::SGDOptions(1).weight_decay(1));
  sgd.set_lr(0.25);
  const Tensor loss = used * used;
  loss.backward({}, true);
  sgd.step();
  EXPECT_TRUE(has_values(cat({used, unused}), {0.25, 1}));
  EXPECT_FAILS(loss.backward(), "backward", "changed in place");
  sgd.zero_grad(false);
  EXPECT_TRUE(has_values(used.grad(), {0}));
}

TEST(Optimizer, RefusesBadArguments) {
  const Tensor x = leaf(ones({2}));
  EXPECT_FAILS(optim::Adam({x, x}), "Adam", "twice");
  EXPECT_FAILS(optim::Adam({x * 2}), "Adam", "not a leaf");
  EXPECT_FAILS(optim::Adam({x}, -1), "Adam", "-1");
  EXPECT_FAILS(optim::SGD({}, 0.1), "SGD", "empty");
}

TEST(CrossEntropy, TakesLabelsOrProbabilities) {
  const Tensor logits = tensor({{0.0, 0.0, -kInf}, {5.0, 1.0, 2.0}}, kFloat64);
  EXPECT_TRUE(has_values(cross_entropy_loss(logits, tensor({1, -100})), {std::numbers::ln2}, 1e-15));
  const Tensor labels = tensor({0, 2});
  EXPECT_TRUE(
      is_near(cross_entropy_loss(logits, one_hot(labels).to(kFloat64)), cross_entropy_loss(logits, labels), 1e-15));
  EXPECT_FAILS(cross_entropy_loss(logits, tensor({0, 3})), "cross_entropy_loss", "3 is out of range");
  EXPECT_FAILS(cross_entropy_loss(logits, tensor({0, -1})), "cross_entropy_loss", "-1 is out of range");
  EXPECT_FAILS(cross_entropy_loss(logits, tensor({0})), "cross_entropy_loss", "labels of shape [2]");
}

TEST(Linear, StartsSmallAndLearnsALinearMap) {
  const nn::Linear layer(4, 2);
  EXPECT_LE(max(abs(layer.weight)).item<double>(), 0.5);
  EXPECT_EQ(nn::Linear(nn::LinearOptions(4, 2).bias(false)).parameters().size(), 1);
  EXPECT_FAILS(layer(ones({3, 5})), "linear", "[3, 5]");

  const Tensor truth = randn({2, 4});
  const Tensor x = randn({64, 4});
  optim::Adam adam(layer.parameters(), 0.05);
  for (int step = 0; step < 400; ++step) {
    const Tensor batch = index_select(x, 0, slice(randperm(64), 0, 0, 32));
    adam.zero_grad();
    mse_loss(layer(batch), linear(batch, truth) + 1).backward();
    adam.step();
  }
  EXPECT_TRUE(is_near(layer.weight, truth, 1e-3));
  EXPECT_TRUE(is_near(layer.bias, ones({2}), 1e-3));
}

}  // namespace
}  // namespace spool::test
