// Attention on a GPU, against the CPU in float64: by the 16-bit kernels, and a block of queries at a time.
#include "cuda/against_cpu.h"

namespace spool::test {
namespace {

using GpuAttention = GpuTest;
using detail::concat;

struct Sequences {
  int64_t queries, keys, key_size, value_size = key_size;

  Tensors inputs(Dtype dtype, const Sizes& batch = {}) const {
    const auto matrices = [&](int64_t rows, int64_t columns) {
      Sizes sizes = batch;
      sizes.insert(sizes.end(), {rows, columns});
      return randn(sizes).to(dtype);
    };
    return {matrices(queries, key_size), matrices(keys, key_size), matrices(keys, value_size)};
  }
};

TensorFunction attention(bool is_causal, const Tensor& mask = {}, std::optional<double> scale = {}) {
  return [=](const Tensors& in) {
    return scaled_dot_product_attention(in[0], in[1], in[2], mask.defined() ? mask.to(in[0].device()) : mask, 0,
                                        is_causal, scale);
  };
}

/// A warp has 16 or 32 rows, a block 64 or 128, and a tile 64, or 32 for heads above 64.
TEST_F(GpuAttention, HasTheValuesAndGradientsOfTheCpuEitherSideOfEachTile) {
  const std::vector<Sequences> cases{{1, 1, 8},     {15, 17, 16},  {64, 64, 64},  {65, 63, 40, 8}, {129, 130, 64},
                                     {33, 200, 24}, {193, 31, 64}, {32, 32, 128}, {65, 97, 128},   {70, 33, 8, 72}};
  for (size_t k = 0; k < cases.size(); ++k) {
    for (const bool is_causal : {false, true}) {
      SCOPED_TRACE(concat("case ", k, is_causal ? ", causal" : ""));
      expect_as_on_cpu(attention(is_causal), cases[k].inputs((k % 2 == 0) == is_causal ? kBFloat16 : kFloat16));
    }
  }
}

TEST_F(GpuAttention, ALargeLossScaleDoesNotOverflowFloat16) {
  const Tensor first = unsqueeze(arange(200) == 0, 1).expand({200, 8}).to(kCUDA, kFloat16);
  const Tensors inputs{zeros({1, 8}, first.options()), first, 10 * first};
  const Tensor by_query = value_and_gradients(attention(false), inputs, full_like(inputs[0], 1024))[1];
  EXPECT_TRUE(has_values(by_query, Values(8, 81920 * 0.005 * 0.995 / std::sqrt(8)), 0x1p-9));
}

TEST_F(GpuAttention, TakesViewsOfOneProjectionAndSharedKeys) {
  const auto of_projection = [](const Tensors& in) {
    return attention(true)(in[0].view({3, 70, 3, 3, 16}).permute({2, 0, 3, 1, 4}).unbind()).transpose(1, 2).flatten(2);
  };
  expect_as_on_cpu(of_projection, {randn({3, 70, 144}).to(kBFloat16)});

  Tensors in = Sequences{20, 30, 16}.inputs(kFloat16, {2, 1});
  in[0] = randn({2, 3, 20, 16}).to(kFloat16);
  expect_as_on_cpu(attention(false, {}, -0.3), in);
}

/// Two such heads fill the share of the L2 cache, so the third is a group of its own.
TEST_F(GpuAttention, TakesLongHeadsAFewAtATime) {
  const Tensors in = Sequences{65, 2, 128}.inputs(kBFloat16, {3});
  const Tensor found = attention(false)(on_gpu({repeat(in[0], {1, 170, 1}), in[1], in[2]}));
  EXPECT_TRUE(equal(found.cpu(), repeat(attention(false)(on_gpu(in)).cpu(), {1, 170, 1})));
}

TEST_F(GpuAttention, TakesAnyLayoutWithTheSameBits) {
  const Tensors in = on_gpu(Sequences{20, 70, 16}.inputs(kBFloat16, {2}));
  const Tensor seed = randn_like(in[0]);
  const Tensors expected = value_and_gradients(attention(false), in, seed);
  const auto with_odd_pitch = [](const Tensor& x) { return narrow(constant_pad_nd(x, {0, 1}), -1, 0, x.size(-1)); };
  for (const auto layout : {scattered, misaligned, +with_odd_pitch}) {
    const Tensors found =
        value_and_gradients(attention(false), {layout(in[0]), layout(in[1]), layout(in[2])}, layout(seed));
    for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(has_same_bits(found[k], expected[k])) << k;
  }
}

TEST_F(GpuAttention, TakesMasksOfAnyShape) {
  for (const auto& [dtype, queries] : {std::pair{kBFloat16, 67}, {kFloat32, 259}}) {
    const Sequences sequences{queries, 75, 8};
    const Tensor visible = rand({queries, 75}) < 0.7;
    visible[3] = false;                     // a query that sees nothing
    narrow(visible[66], 0, 0, 64) = false;  // and one that sees nothing in its first tile
    for (const Tensor& mask : {visible, rand({2, 1, 75}) < 0.5, randn({2, queries, 75}), randn({queries, 1})}) {
      SCOPED_TRACE(concat(dtype, " ", mask.sizes()));
      expect_as_on_cpu(attention(mask.size(-1) == 1, mask), sequences.inputs(dtype, {2}));
    }
    expect_as_on_cpu(attention(true, visible), sequences.inputs(dtype));
  }
}

TEST_F(GpuAttention, AQueryThatSeesNothingGivesZeros) {
  for (const Dtype dtype : {kFloat16, kFloat32}) {
    const Tensors in = on_gpu(Sequences{2, 3, 8}.inputs(dtype));
    const Tensors found = value_and_gradients(attention(false, zeros({2, 3}, kBool)), in, ones_like(in[0]));
    for (const Tensor& each : found) EXPECT_TRUE(has_values(each, Values(each.numel(), 0)));
  }
}

TEST_F(GpuAttention, HiddenKeysAddNothingHoweverLarge) {
  const Tensors in = on_gpu(Sequences{5, 9, 8}.inputs(kBFloat16));
  const Tensor seed = full_like(in[0], 1000);
  for (const TensorFunction& attend : {attention(true), attention(false, arange(9) < 5)}) {
    const Tensors expected = value_and_gradients(attend, in, seed);
    const Tensors spoiled{in[0], in[1].clone(), in[2].clone()};
    slice(spoiled[1], 0, 5) = 1e30;
    slice(spoiled[2], 0, 5) = 1e38;
    const Tensors found = value_and_gradients(attend, spoiled, seed);
    for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(has_values(found[k], values_of(expected[k]))) << k;
  }
}

TEST_F(GpuAttention, ANanScoreIsNotLost) {
  const Tensors in = on_gpu(Sequences{3, 70, 8}.inputs(kBFloat16));
  in[1][2][0] = kNan;
  for (const Tensor& each : value_and_gradients(attention(false), in, ones_like(in[0])))
    EXPECT_TRUE(has_values(each, Values(each.numel(), kNan)));
}

/// Each of these defeats a gradient that rests on the rounded result, or on the log-sum-exp.
TEST_F(GpuAttention, NothingCancels) {
  const Sequences sequences{20, 150, 16};
  Tensors in = sequences.inputs(kBFloat16);
  expect_as_on_cpu(attention(false), {in[0], in[1], in[2] + 200});
  expect_as_on_cpu(attention(false), {in[0] * 0x1p40, in[1], in[2]});
  expect_as_on_cpu(attention(false, full({150}, -0x1p127)), in);
}

TEST_F(GpuAttention, InBlocksHasTheValuesAndGradientsOfTheCpu) {
  const std::vector<std::pair<Dtype, Sequences>> cases{{kFloat32, {256, 257, 4}},  {kFloat64, {257, 257, 3, 5}},
                                                       {kFloat64, {515, 300, 2}},  {kFloat32, {260, 7, 4}},
                                                       {kBFloat16, {258, 270, 6}}, {kFloat16, {9, 9, 136}}};
  for (const auto& [dtype, sequences] : cases) {
    for (const bool is_causal : {false, true}) {
      SCOPED_TRACE(concat(dtype, ", ", sequences.queries, " queries", is_causal ? ", causal" : ""));
      expect_as_on_cpu(attention(is_causal), sequences.inputs(dtype));
    }
  }
}

TEST_F(GpuAttention, In16BitsHasSecondDerivativesAndAGradientForItsMask) {
  Tensors in = Sequences{6, 7, 8}.inputs(kFloat16);
  const auto slope = [](const Tensors& x) {
    const Tensor query = x[0].requires_grad() ? x[0] : leaf(x[0]);
    return gradient(attention(true)({query, x[1], x[2]}), query);
  };
  expect_as_on_cpu(slope, in);
  in.push_back(randn({6, 7}).to(kFloat16));
  expect_as_on_cpu([](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], x[3]); }, in);
}

TEST_F(GpuAttention, ReplaysToTheSameBits) {
  for (const Dtype dtype : {kBFloat16, kFloat32}) {
    expect_replays([](const Tensors& in) { return value_and_gradients(attention(true), in, in[0]); },
                   [&] {
                     return on_gpu(Sequences{20, 20, 8}.inputs(dtype, {2}));
                   });
  }
}

TEST_F(GpuAttention, TakesMemoryInProportionToTheLength) {
  const auto peak = [](Dtype dtype, int64_t length) {
    const Tensors in = on_gpu(Sequences{length, length, 8}.inputs(dtype));
    return peak_memory([&] { value_and_gradients(attention(true), in, in[0]); });
  };
  EXPECT_LE(peak(kBFloat16, 256), 6 * 256 * 8 * 2);  // the result and three gradients, with little to spare
  EXPECT_LE(peak(kFloat32, 512), 2 * peak(kFloat32, 256));
}

}  // namespace
}  // namespace spool::test
