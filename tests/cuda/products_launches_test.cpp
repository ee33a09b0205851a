// How many launches the layers that are made of matrix products take.
#include "cuda/against_cpu.h"
#include "launches.h"

namespace spool::test {
namespace {

LaunchCounts launches_on(const TensorFunction& function, const std::vector<Sizes>& shapes, Dtype dtype = kBFloat16) {
  Tensors inputs;
  for (const Sizes& sizes : shapes) inputs.push_back(leaf(randn(sizes).to(kCUDA, dtype)));
  return launches_of(inputs, [&] { return function(inputs); });
}

TEST(ProductLaunches, ALinearLayerIsOneProductAndItsBiasIsFree) {
  // Back: two products, and a sum for the bias.
  EXPECT_EQ(launches_on([](const Tensors& in) { return linear(in[0], in[1], in[2]); }, {{2, 5, 16}, {8, 16}, {8}}),
            LaunchCounts(1, 3));
}

TEST(ProductLaunches, AttentionIn16BitsReadsViewsOfOneProjectionInPlace) {
  const Tensor projection = randn({2, 20, 3, 2, 16}).to(kCUDA, kBFloat16);
  Tensors heads = projection.permute({2, 0, 3, 1, 4}).unbind();
  for (Tensor& each : heads) each = each.detach().requires_grad_();
  const Tensor seed = ones({2, 20, 2, 16}, projection.options()).transpose(1, 2);
  const int64_t start = emulator::launches();
  const Tensor result = scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0, true);
  EXPECT_EQ(emulator::launches() - start, 1);
  autograd::grad({result}, heads, {seed});
  EXPECT_EQ(emulator::launches() - start, 3);
}

TEST(ProductLaunches, PoolsTakeFewLaunches) {
  const std::vector<Sizes> images{{2, 3, 8, 8}};
  EXPECT_EQ(launches_on([](const Tensors& in) { return max_pool2d(in[0], 3, 2, 1); }, images), LaunchCounts(2, 1));
  EXPECT_EQ(launches_on([](const Tensors& in) { return avg_pool2d(in[0], 2); }, images, kFloat32), LaunchCounts(2, 1));
  EXPECT_EQ(launches_on([](const Tensors& in) { return avg_pool2d(in[0], 8); }, images).first, 1);
}

TEST(ProductLaunches, TheGradientOfAConvolutionsWeightHasNoCopyForEachImage) {
  const Tensor x = randn({64, 32, 3, 4}, kCUDA);
  const Tensor weight = leaf(randn({64, 32, 3, 1}, kCUDA));
  const Tensor y = conv2d(x, weight, {}, 3);
  const Tensor seed = randn_like(y);
  EXPECT_LE(peak_memory([&] { autograd::grad({y}, {weight}, {seed}); }), 10 * weight.numel() * weight.element_size());
}

}  // namespace
}  // namespace spool::test
