// What the op table does not reach: other options, ties, special values and errors.
#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <cmath>
#include <random>

namespace spool::test {
namespace {

using namespace indexing;
using In = const Tensors&;

Tensor counted(const Sizes& shape) {
  return reshape(arange(spool::empty(shape).numel(), kFloat64), shape).to(devices().back());
}

TEST(Indexing, FollowsNumPy) {
  const Tensor x = counted({2, 3, 4});
  EXPECT_TRUE(has_values(x.index({-1, Slice(1, None), Slice(None, None, 3)}), {16, 19, 20, 23}));
  EXPECT_EQ(x.index({None, "...", 0, None}).sizes(), Shape({1, 2, 3, 1}));
  EXPECT_EQ(x.index({Ellipsis, tensor({{0}, {1}}), tensor({1, 2, -1})}).sizes(), Shape({2, 2, 3}));
  EXPECT_TRUE(has_values(x.index({x > 21}), {22, 23}));
  EXPECT_TRUE(has_values(x.index({tensor({false, true}), Slice(), tensor({-1})}), {15, 19, 23}));
  EXPECT_TRUE(has_values(nonzero(x > 21), {1, 2, 2, 1, 2, 3}));
  EXPECT_TRUE(has_values(x[tensor(1)][0][0], {12}));
  EXPECT_FAILS(x.index({0, tensor({0}), tensor({4})}).cpu(), "index", "4 is out of range");
  EXPECT_FAILS(x.index({0, 0, 0, 0}), "index", "[2, 3, 4]");
  EXPECT_FAILS(x.index({tensor({true})}), "index", "mask");
}

TEST(Indexing, WritesInPlaceOffTheTape) {
  const Tensor x = counted({2, 3});
  x.index_put_({Slice(), 0}, -1).index_put_({x > 4}, 9).index_put_({tensor({0, 0}), 1}, ones({}), true);
  x.masked_fill_(x == 2, 7);
  x[1] *= 2;
  EXPECT_TRUE(has_values(x, {-1, 3, 7, -2, 8, 18}));
  EXPECT_FAILS(leaf(x).index_put_({0}, 1), "index_put_", "");
  const Tensor table = leaf(x);
  EXPECT_TRUE(has_values(gradient(embedding(table, tensor({0, 1, 1}).to(x.device()), 0), table), {0, 0, 0, 2, 2, 2}));
}

TEST(Sort, IsStableAndPutsNanLast) {
  const Tensor x = vec({2, kNan, -kInf, 2, kNan, 0}).to(devices().back());
  EXPECT_TRUE(has_values(argsort(x), {2, 5, 0, 3, 1, 4}));
  EXPECT_TRUE(has_values(argsort(x, 0, true), {1, 4, 0, 3, 5, 2}));
  EXPECT_TRUE(has_values(median(x), {kNan}));
  EXPECT_TRUE(has_values(argsort(tensor({INT64_MAX, INT64_MAX - 1}).to(x.device())), {1, 0}));
  const Tensor many = randn({1000, 3}, x.device());
  EXPECT_TRUE(equal(std::get<0>(topk(many, 7, 0, false)), narrow(std::get<0>(sort(many, 0)), 0, 0, 7)));
  EXPECT_FAILS(topk(x, 7), "topk", "7");
}

TEST(Indexing, TakesLibTorchsOtherSpellings) {
  const Tensor x = counted({2, 3, 4});
  const Tensor picks = tensor({0, 1}, x.device());
  EXPECT_TRUE(equal(x.index({picks[1], indexing::Slice(), picks}), slice(x[1], 1, 0, 2)));
  EXPECT_TRUE(has_values(argsort(tensor({{3, 1}, {0, 5}}), /*stable=*/true, 0), {1, 0, 0, 1}));
  EXPECT_EQ(x.split({1, 2}, 1)[1].size(1), 2);
  EXPECT_TRUE(has_values(x.new_zeros({3}).scatter_(0, picks, 7).index_add_(0, picks + 1, x.new_ones({2})), {7, 8, 1}));
  const Tensor turned = x.cpu().transpose(0, 2);
  EXPECT_EQ((turned.accessor<double, 3>()[3][2][1]), 23);
  EXPECT_FAILS((turned.accessor<double, 2>()), "accessor", "2 axes");
  EXPECT_TRUE(has_values(vec({1e17, -1e18, 5}) % vec({3, 7, -kInf}), {1, 6, -kInf}));
  const Tensor divisor = leaf(vec({2, -2}));
  EXPECT_TRUE(has_values(gradient(vec({7.5, 7.5}) % divisor, divisor), {-3, 4}));
  EXPECT_TRUE(has_values(tensor({-7, 7, INT64_MIN}) % tensor({2, -2, -1}), {1, -1, 0}));
}

TEST(Sort, MultinomialDrawsInProportion) {
  const Tensor weights = vec({1, 0, 3});
  EXPECT_TRUE(is_near(mean(one_hot(multinomial(weights, 20000, true), 3).to(kFloat64), 0), weights / 4, 0.01));
  const Tensor pairs = multinomial(expand(weights, {5000, 3}), 2);
  EXPECT_TRUE(all(sum(pairs, 1) == 2).item<bool>());
  EXPECT_NEAR(mean(select(pairs, 1, 0) == 2, kFloat64).item<double>(), 0.75, 0.02);
  EXPECT_FAILS(multinomial(weights, 3), "multinomial", "fewer than 3");
  EXPECT_FAILS(multinomial(vec({1, -2}), 1), "multinomial", "-2");
}

TEST(Losses, AWhollyWrongProbabilityHasAGradient) {
  const Tensor p = leaf(vec({0, 1, 0}));
  const Tensor losses = binary_cross_entropy(p, vec({1, 0, 0}), {}, Reduction::None);
  EXPECT_TRUE(has_values(losses, {100, 100, 0}));
  EXPECT_TRUE(has_values(gradient(losses, p), {-1e12, 1e12, 1}));
}

TEST(Statistics, NeitherCancelNorOverflow) {
  EXPECT_TRUE(has_values(var(tensor({16777213.0, 16777214.0, 16777214.0})), {1.0 / 3}, 1e-6));
  EXPECT_TRUE(has_values(layer_norm(tensor({16777213.0, 16777214.0}), 2, {}, {}, 0), {-1, 1}, 1e-6));
  EXPECT_TRUE(has_values(norm(tensor({3e30, 4e30})), {5e30}, 1e-6));
  EXPECT_TRUE(has_values(vec({3e-200, -3e-200}).std(false), {3e-200}, 1e-15));
  const Tensor x = leaf(vec({0, 0}));
  for (const double p : {0.5, 1.0, 2.0, 3.0, kInf}) EXPECT_TRUE(has_values(gradient(norm(x, p), x), {0, 0})) << p;
  EXPECT_TRUE(has_values(gradient(x.std(), x), {0, 0}));
  EXPECT_TRUE(has_values(var(ones({1})), {kNan}));
  EXPECT_TRUE(all(empty({0})).item<bool>() && !any(empty({0})).item<bool>());
}

TEST(Arithmetic, FloorDivisionIsExact) {
  EXPECT_TRUE(has_values(floor_divide(vec({1, -1, 7, -7, 1}), vec({0.1, kInf, -2, -2, 0})), {9, -1, -4, 3, kInf}));
  EXPECT_TRUE(equal(floor_divide(tensor({INT64_MIN, INT64_MAX, int64_t{-7}}), tensor({-1, 1, 2})),
                    tensor({INT64_MIN, INT64_MAX, int64_t{-4}})));
  EXPECT_FAILS(floor_divide(tensor({1}), 0), "floor_divide", "divided by 0");
  EXPECT_TRUE(allclose(vec({1, kInf}), vec({1 + 1e-6, kInf})) && !allclose(vec({1}), vec({kInf})) &&
              !allclose(vec({kNan}), vec({kNan})));
}

TEST(Einsum, TakesNumPysForms) {
  const Tensor a = randn({3, 3}, kFloat64);
  const Tensor b = randn({2, 3}, kFloat64);
  EXPECT_TRUE(is_near(einsum("ii", {a}), trace(a), 1e-15));
  EXPECT_TRUE(is_near(einsum("ji", {b}), t(b), 0));
  EXPECT_TRUE(is_near(einsum("ni, ij, nj -> n", {b, a, b}), sum(matmul(b, a) * b, 1), 1e-14));
  EXPECT_TRUE(is_near(einsum("...,...", {b, a[0]}), b * a[0], 0));
  const Tensor large = full({256}, 256, kFloat16);
  EXPECT_TRUE(has_values(einsum("i,j,j->i", {full({1}, 0x1p-12, kFloat16), large, large}), {4096}));
  EXPECT_FAILS(einsum("ij,jk", {a, b}), "einsum", "sizes 3 and 2");
  EXPECT_FAILS(einsum("ij->k", {a}), "einsum", "'k'");
  EXPECT_FAILS(einsum("i", {a}), "einsum", "[3, 3]");
  EXPECT_FAILS(einsum("i.j", {a}), "einsum", "'i.j'");
  EXPECT_FAILS(einsum("", {}), "einsum", "not 0");
}

/// As a sum over the taps, of slices of the padded input.
Tensor conv_by_slices(const Tensor& x, const Tensor& w, const Sizes& stride, const Sizes& padding,
                      const Sizes& dilation, const Shape& shape) {
  const Tensor padded = constant_pad_nd(x, {padding[1], padding[1], padding[0], padding[0]});
  const int64_t groups = x.size(1) / w.size(1);
  Tensor y = zeros(shape, x.options());
  for (int64_t tap = 0; tap < w.size(2) * w.size(3); ++tap) {
    const auto [i, j] = std::div(tap, w.size(3));
    const Tensor met =
        padded.index({"...", Slice(i * dilation[0], None, stride[0]), Slice(j * dilation[1], None, stride[1])})
            .index({"...", Slice(None, shape[2]), Slice(None, shape[3])});
    y = y + reshape(einsum("ngchw,gfc->ngfhw", {reshape(met, {shape[0], groups, -1, shape[2], shape[3]}),
                                                reshape(w.index({"...", i, j}), {groups, -1, w.size(1)})}),
                    shape);
  }
  return y;
}

TEST(Convolution, HasTheValuesAndGradientsOfItsDefinitionAtRandomShapes) {
  std::mt19937 bits(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(bits() % most); };
  for (int trial = 0; trial < (devices().back().is_cpu() ? 150 : 12); ++trial) {
    const Sizes stride{up_to(4), up_to(3)};
    const Sizes padding{up_to(5) - 1, up_to(3) - 1};
    const Sizes dilation{up_to(3), up_to(2)};
    const int64_t groups = up_to(3);
    const auto options = TensorOptions(kFloat64).device(devices().back()).requires_grad(true);
    const Tensor w = randn({groups * up_to(9), up_to(4), up_to(3), up_to(4)}, options);
    const auto side = [&](int64_t axis) {
      return std::max<int64_t>((w.size(2 + axis) - 1) * dilation[axis] - 2 * padding[axis], 0) + up_to(9);
    };
    const Tensor x = randn({up_to(3), groups * w.size(1), side(0), side(1)}, options);
    const Tensor found = conv2d(x, w, {}, stride, padding, dilation, groups);
    const Tensor expected = conv_by_slices(x, w, stride, padding, dilation, found.sizes());
    const Tensor seed = randn_like(found);
    EXPECT_TRUE(is_near(found, expected, 1e-14)) << trial;
    const Tensors slopes = autograd::grad({expected}, {x, w}, {seed});
    const Tensors own = autograd::grad({found}, {x, w}, {seed});
    EXPECT_TRUE(is_near(own[0], slopes[0], 1e-14) && is_near(own[1], slopes[1], 1e-14)) << trial;
  }
}

TEST(Convolution, PoolsHaveLibTorchsOptions) {
  const Tensor x = counted({1, 3, 3});
  EXPECT_TRUE(has_values(max_pool2d(x, 2, {}, 0, 1, true), {4, 5, 7, 8}));
  EXPECT_TRUE(has_values(max_pool2d(x, 2, 1, 0, 2), {8}));
  EXPECT_TRUE(has_values(avg_pool2d(x, 2, {}, 0, true), {2, 3.5, 6.5, 8}));
  EXPECT_TRUE(has_values(avg_pool2d(x, 2, {}, 1, false, false), {0, 1.5, 4.5, 6}));
  EXPECT_TRUE(has_values(avg_pool2d(x, 3, {}, 0, false, true, 2), {18}));
  EXPECT_TRUE(has_values(max_pool2d(where(x == 4, kNan, x * 0 - kInf), 2, 2, 1), {-kInf, -kInf, -kInf, kNan}));
  const Tensor flat = leaf(x * 0);
  EXPECT_TRUE(has_values(gradient(max_pool2d(flat, 2), flat), {1, 0, 0, 0, 0, 0, 0, 0, 0}));
  EXPECT_FAILS(max_pool2d(x, 4), "max_pool2d", "does not fit");
  EXPECT_FAILS(max_pool2d(x, 2, 0), "max_pool2d", "stride [0]");
  EXPECT_FAILS(conv2d(x, ones({1, 2, 1, 1})), "conv2d", "[1, 2, 1, 1]");
}

TEST(Products, In16BitsAreRoundedAfterTheirSum) {
  // 17^2 has too many digits for bfloat16, and 256^2 is too large for float16.
  for (const auto& [dtype, factor, term, sum] :
       {std::tuple(kBFloat16, 17, -288, 1.0), {kFloat16, 256, -32768, 32768}}) {
    const Tensor a = full({1, 1}, factor, dtype);
    const Tensor c = full({1, 1}, term, dtype);
    const Tensor bias = c[0];
    const auto rows = vmap([&](const Tensors& in) { return linear(in[0], a, bias); });
    const auto layers = vmap([](const Tensors& in) { return linear(in[0], in[0], in[1]); });
    for (const Tensor& result :
         {addmm(c, a, a), addmm(bias, a, a), addmm(c / 2, a, a, 2), linear(a, a, c), c.addcmul(a, a),
          c.addcdiv(a * 4, 1 / full({1}, 4, dtype), factor / 16.0), rows({a})[0], layers({unsqueeze(a, 0), c})[0]}) {
      EXPECT_EQ(result.dtype(), dtype);
      EXPECT_TRUE(has_values(result, {sum}));
    }
  }
}

TEST(Attention, AQueryThatSeesNothingGivesZeros) {
  const Tensor mask = tensor({{true, false, true}, {false, false, false}});
  const auto attend = [&](In in) { return scaled_dot_product_attention(in[0], in[1], in[2], mask); };
  const Tensors in{randn({2, 4}), randn({3, 4}), randn({3, 2})};
  EXPECT_TRUE(has_values(attend(in)[1], {0, 0}));
  EXPECT_GRADCHECK(attend, in, {.order = 2});
}

TEST(Dropout, KeepsTheMeanAndItsMaskForTheGradient) {
  const Tensor x = leaf(ones({100000}));
  const Tensor y = dropout(x, 0.2, true);
  EXPECT_NEAR(mean(y == 0, kFloat64).item<double>(), 0.2, 0.005);
  EXPECT_TRUE(equal(gradient(y, x), y) && max(y).item<double>() == 1.25);
  EXPECT_TRUE(equal(dropout(x, 1, true), zeros_like(x)) && equal(dropout(x, 0.5, false), x));
  EXPECT_FAILS(dropout(x, 1.5, true), "dropout", "1.5");
}

TEST(Losses, HaveEachReductionAndWeights) {
  const Tensor logits = log(tensor({{0.5, 0.25, 0.25}, {0.125, 0.75, 0.125}, {0.25, 0.25, 0.5}}, kFloat64));
  const Tensor labels = tensor({0, 2, -100});
  const Tensor weight = vec({1, 2, 3});
  EXPECT_TRUE(has_values(cross_entropy_loss(logits, labels, weight, Reduction::None) / M_LN2, {1, 9, 0}, 1e-15));
  EXPECT_TRUE(has_values(cross_entropy_loss(logits, labels, weight, Reduction::Sum) / M_LN2, {10}, 1e-15));
  EXPECT_TRUE(has_values(cross_entropy_loss(logits, labels, weight) / M_LN2, {2.5}, 1e-15));
  EXPECT_TRUE(has_values(cross_entropy_loss(logits[0], labels[0], weight, Reduction::Sum, -100, 0.3) / M_LN2,
                         {0.7 + 0.1 * 11}, 1e-15));
  EXPECT_TRUE(has_values(cross_entropy_loss(logits[0], vec({1, 0, 0}), weight, Reduction::Sum, -100, 0.3) / M_LN2,
                         {0.7 + 0.1 * 11}, 1e-15));
  EXPECT_TRUE(has_values(
      binary_cross_entropy_with_logits(vec({0, 800, -kInf}), vec({1, 0, 0}), vec({2}), vec({3}), Reduction::None),
      {6 * M_LN2, 1600, 0}, 1e-15));
  EXPECT_TRUE(has_values(binary_cross_entropy(vec({0, 0, 2}), vec({1, 0, 1}), {}, Reduction::None), {100, 0, kNan}));
  EXPECT_FAILS(mse_loss(logits, logits, 3), "mse_loss", "reduction 3");
  EXPECT_FAILS(binary_cross_entropy_with_logits(ones({2, 1}), ones({2})), "binary_cross_entropy_with_logits", "[2, 1]");
}

}  // namespace
}  // namespace spool::test
