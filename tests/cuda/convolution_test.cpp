// Convolution, pooling and linear layers on a GPU, against the CPU in float64.
#include "cuda/against_cpu.h"

namespace spool::test {
namespace {

using GpuConvolution = GpuTest;
using GpuPooling = GpuTest;
using GpuLinear = GpuTest;
using detail::concat;

struct Layer {
  Sizes x, weight, stride, padding, dilation;

  Tensor operator()(const Tensors& in) const {
    return conv2d(in[0], in[1], in[2], stride, padding, dilation, x[1] / weight[1]);
  }
  Tensors inputs(Dtype dtype) const {
    return {randn(x).to(dtype), randn(weight).to(dtype), randn(weight[0]).to(dtype)};
  }
};

TEST_F(GpuConvolution, HasTheValuesAndGradientsOfTheCpu) {
  const std::vector<Layer> layers{
      {{2, 16, 7, 6}, {8, 16, 3, 3}, {1}, {1}, {1}},                 // for the tensor cores
      {{2, 3, 13, 11}, {5, 3, 7, 7}, {2}, {3}, {1}},                 // a first layer
      {{3, 8, 6, 6}, {16, 8, 1, 1}, {2}, {0}, {1}},                  // some pixels are never met
      {{2, 6, 9, 8}, {4, 3, 2, 3}, {2, 1}, {0, 2}, {3, 2}},          // groups
      {{2, 6, 9, 14}, {4, 3, 3, 2}, {3, 4}, {2, 1}, {1, 2}},         // wide strides
      {{2, 5, 8, 9}, {5, 1, 3, 2}, {2, 3}, {2, 1}, {2, 1}},          // depthwise
      {{2, 3, 5, 5}, {6, 1, 3, 3}, {1}, {1}, {1}},                   // two filters for each channel
      {{2, 4, 4, 4}, {3, 4, 3, 3}, {2}, {0}, {1}},                   // the window has one place, and room to spare
      {{2, 2, 7, 3}, {3, 2, 2, 1}, {3, 1}, {1, 0}, {1, INT32_MAX}},  // these two take the kernels that index in 64 bits
      {{2, 2, 7, 3}, {2, 1, 2, 1}, {3, 1}, {1, 0}, {1, INT32_MAX}},
  };
  for (const Layer& layer : layers) {
    for (const Dtype dtype : kFloats) {
      SCOPED_TRACE(concat(dtype, " ", IntArrayRef(layer.weight)));
      expect_as_on_cpu(layer, layer.inputs(dtype));
    }
  }
}

TEST_F(GpuConvolution, TakesAnyLayoutWithTheSameBits) {
  const Layer layer{{2, 8, 6, 5}, {8, 8, 3, 3}, {1}, {1}, {1}};
  for (const Dtype dtype : {kBFloat16, kFloat32}) {
    const Tensors inputs = on_gpu(layer.inputs(dtype));
    const Tensor seed = randn_like(inputs[0]);
    const Tensors expected = value_and_gradients(layer, inputs, seed);
    for (const auto layout : {scattered, misaligned}) {
      const Tensors found =
          value_and_gradients(layer, {layout(inputs[0]), layout(inputs[1]), layout(inputs[2])}, layout(seed));
      for (size_t k = 0; k < 3; ++k) EXPECT_TRUE(has_same_bits(found[k], expected[k])) << dtype << " " << k;
    }
  }
}

TEST_F(GpuConvolution, RoundsToTf32OnlyWhenAllowed) {
  const Tensor x = full({4, 64, 8, 8}, 1 + 0x1p-14, kCUDA);
  const auto greatest = [&] { return max(conv2d(x, eye(64, kCUDA).view({64, 64, 1, 1}))).item<double>(); };
  EXPECT_EQ(greatest(), 1 + 0x1p-14);
  cuda::set_allow_tf32(true);
  EXPECT_EQ(greatest(), 1);
  cuda::set_allow_tf32(false);
  EXPECT_EQ(greatest(), 1 + 0x1p-14);
}

TEST_F(GpuConvolution, AHugeOrNanPixelTouchesOnlyItsOwnWindows) {
  const Tensor weight = ones({16, 16, 3, 3});
  for (const double odd : {0x1p100, kNan}) {
    const Tensor x = ones({2, 16, 12, 12});
    x[0][3][5][6] = odd;
    EXPECT_TRUE(has_values(conv2d(x.cuda(), weight.cuda(), {}, 1, 1), values_of(conv2d(x, weight, {}, 1, 1))));
  }
}

TEST_F(GpuConvolution, ReplaysToTheSameBits) {
  const Layer layer{{2, 8, 6, 5}, {8, 8, 3, 3}, {1}, {1}, {1}};
  const auto step = [&](const Tensors& in) {
    const auto pooled = [&](const Tensors& x) { return max_pool2d(layer(x), 3, 1, 1); };
    return value_and_gradients(pooled, in, in[0]);
  };
  expect_replays(step, [&] { return on_gpu(layer.inputs(kBFloat16)); });
}

TEST_F(GpuPooling, HasTheValuesAndGradientsOfTheCpu) {
  const std::vector<Tensor (*)(const Tensors&)> pools{[](const Tensors& in) { return max_pool2d(in[0], 3, 2, 1); },
                                                      [](const Tensors& in) {
                                                        return max_pool2d(in[0], {2, 3}, {3, 1}, {1, 0}, {2, 3}, true);
                                                      },
                                                      [](const Tensors& in) { return max_pool2d(in[0], 2, 5); },
                                                      [](const Tensors& in) {
                                                        return max_pool2d(in[0], {3, 1}, 2, 0, {1, INT32_MAX});
                                                      },  // indexed in 64 bits
                                                      [](const Tensors& in) { return avg_pool2d(in[0], 2); },
                                                      [](const Tensors& in) { return avg_pool2d(in[0], 3, 2, 1); },
                                                      [](const Tensors& in) {
                                                        return avg_pool2d(in[0], {4, 3}, {3, 2}, 1, true, false);
                                                      },
                                                      [](const Tensors& in) {
                                                        return avg_pool2d(in[0], {11, 13});
                                                      }};
  for (size_t k = 0; k < pools.size(); ++k) {
    for (const Dtype dtype : kFloats) {
      SCOPED_TRACE(concat(dtype, ", pool ", k));
      expect_as_on_cpu(pools[k], {randint(-9, 9, {3, 5, 11, 13}, dtype)});  // with many ties
    }
  }
}

TEST_F(GpuPooling, AWindowMayReachPast32Bits) {
  // Of three places across, only the middle one meets the image.
  const Tensor x = leaf(arange(6, kFloat32).view({1, 1, 2, 3}).cuda());
  const Tensor y = conv2d(x, full({1, 1, 1, 2}, 2.0, kCUDA), {}, {1, INT32_MAX}, {0, INT32_MAX});
  EXPECT_TRUE(has_values(y, {0, 2, 0, 0, 14, 0}));
  EXPECT_TRUE(has_values(gradient(y, x), {2, 2, 0, 2, 2, 0}));
}

TEST_F(GpuLinear, AddsItsBiasAtAnySizeAndLayout) {
  for (const Sizes& sizes : {Sizes{16, 32, 24}, {5, 7, 3}, {1, 8, 8}, {9, 1, 4}, {9, 4, 1}}) {
    for (const Dtype dtype : kFloats) {
      SCOPED_TRACE(concat(dtype, " ", IntArrayRef(sizes)));
      const Tensors inputs{randn({sizes[0], sizes[1]}).to(dtype), randn({sizes[2], sizes[1]}).to(dtype),
                           randn(sizes[2]).to(dtype)};
      expect_as_on_cpu([](const Tensors& in) { return linear(in[0], in[1], in[2]); }, inputs);
      expect_as_on_cpu(
          [](const Tensors& in) { return linear(t(contiguous(t(in[0]))), t(contiguous(t(in[1]))), in[2]); }, inputs);
      expect_as_on_cpu([](const Tensors& in) { return linear(in[0], in[1], misaligned(in[2])); }, inputs);
    }
  }
}

}  // namespace
}  // namespace spool::test
