// How many launches the common layers and a step's bookkeeping take.
#include "launches.h"

namespace spool::test {
namespace {

TEST(FusedLaunches, OfLayers) {
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    const TensorOptions options = TensorOptions(dtype).device(kCUDA);
    const Tensor x = leaf(randn({2000, 12}, options));
    const Tensor weight = leaf(randn({12}, options));
    const Tensor bias = leaf(randn({12}, options));
    const Tensor labels = randint(12, {2000}, kCUDA);
    const Tensors running{zeros({12}, kCUDA), ones({12}, kCUDA)};
    EXPECT_EQ(launches_of({x}, [&] { return softmax(x, 1); }), LaunchCounts(1, 1));
    EXPECT_EQ(launches_of({x}, [&] { return log_softmax(x, 0); }), LaunchCounts(1, 1));
    EXPECT_EQ(launches_of({x}, [&] { return gelu(x, "tanh"); }), LaunchCounts(1, 1));
    EXPECT_EQ(launches_of({x}, [&] { return cross_entropy_loss(x, labels); }), LaunchCounts(2, 1));
    EXPECT_EQ(launches_of({x}, [&] { return layer_norm(x, 12); }), LaunchCounts(1, 1));
    EXPECT_EQ(launches_of({x, weight, bias}, [&] { return layer_norm(x, 12, weight, bias); }), LaunchCounts(1, 3));
    EXPECT_EQ(launches_of({x, weight, bias},
                          [&] { return batch_norm(x, weight, bias, running[0], running[1], true, 0.1, 1e-5); }),
              LaunchCounts(2, 2));
  }
}

TEST(FusedLaunches, OfClippingAndOptimizers) {
  for (const Dtype dtype : {kBFloat16, kFloat32}) {
    Tensors parameters;
    for (int k = 0; k < 150; ++k) {
      parameters.push_back(leaf(ones({k + 1}, TensorOptions(dtype).device(kCUDA))));
      parameters.back().mutable_grad() = ones_like(parameters.back());
    }
    optim::AdamW adam(parameters);
    optim::SGD sgd(parameters, optim::SGDOptions(0.1).momentum(0.9));
    for (optim::Optimizer* each : std::array<optim::Optimizer*, 2>{&adam, &sgd}) {
      each->step();  // which makes its state
      EXPECT_EQ(launches_of([&] { each->step(); }), 1);
    }
    EXPECT_EQ(launches_of([&] { clip_gradients_(parameters, 1); }), 3);
  }
}

}  // namespace
}  // namespace spool::test
