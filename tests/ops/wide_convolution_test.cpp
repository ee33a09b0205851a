// The CPU has a layout for a convolution with many channels, one for small images too, and one for many groups.
#include "support/check.h"

#include <random>

namespace spool::test {
namespace {

struct WideCase {
  Sizes stride, padding, dilation;
  int64_t groups;

  Tensor whole(const Tensors& in) const { return conv2d(in[0], in[1], in[2], stride, padding, dilation, groups); }

  /// As a product for each tap.
  Tensor by_taps(const Tensors& in, const Shape& shape) const {
    const Tensor padded = constant_pad_nd(in[0], {padding[1], padding[1], padding[0], padding[0]});
    Tensor total = view(in[2], {-1, 1, 1});
    for (int64_t i = 0; i < in[1].size(2); ++i) {
      for (int64_t j = 0; j < in[1].size(3); ++j) {
        const Tensor rows = padded.slice(2, i * dilation[0], {}, stride[0]).narrow(2, 0, shape[2]);
        const Tensor met = rows.slice(3, j * dilation[1], {}, stride[1]).narrow(3, 0, shape[3]);
        const Tensor tap = reshape(in[1].select(3, j).select(2, i), {groups, -1, in[1].size(1)});
        total = total + reshape(matmul(tap, reshape(met, {shape[0], groups, in[1].size(1), -1})), shape);
      }
    }
    return total;
  }
};

/// The result of `f`, after its gradients.
Tensors with_gradients(const ManyToOneFunction& f, const Tensors& inputs, const Tensor& seed) {
  Tensors all = vjp(f, inputs, seed);
  all.push_back(f(inputs));
  return all;
}

void expect_as_by_taps(const WideCase& conv, const Tensors& in) {
  const auto whole = [&](const Tensors& each) { return conv.whole(each); };
  const Tensor seed = randn_like(whole(in));
  const Tensors expected = with_gradients([&](const Tensors& x) { return conv.by_taps(x, seed.sizes()); }, in, seed);
  const Tensors found = with_gradients(whole, in, seed);
  const auto with_inputs = [&](const auto& change) {
    return with_gradients(whole, {change(in[0]), change(in[1]), change(in[2])}, change(seed));
  };
  const Tensors floats = with_inputs([](const Tensor& x) { return x.to(kFloat32); });
  const Tensors halves = with_inputs([](const Tensor& x) { return x.to(kFloat16); });
  const ThreadCount more(get_num_threads() + 3);
  const Tensors strided = with_inputs(scattered);
  for (size_t k = 0; k < expected.size(); ++k) {
    EXPECT_TRUE(is_near(found[k], expected[k], 1e-14)) << k;
    EXPECT_TRUE(is_near(floats[k].to(kFloat64), expected[k], 3e-6)) << k;
    EXPECT_TRUE(is_near(halves[k].to(kFloat64), expected[k], 3e-3)) << k;
    if (k != 2) {  // the bias's gradient is a sum, whose order follows the layout
      EXPECT_TRUE(has_same_bits(strided[k], found[k])) << k;
    }
  }
}

struct Between {
  int64_t least, most;
};

void expect_right_at_random_shapes(int trials, Between groups, Between channels) {
  manual_seed(1);
  std::mt19937 bits(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(bits() % most); };
  const auto among = [&](Between range) { return range.least - 1 + up_to(range.most - range.least + 1); };
  for (int trial = 0; trial < trials; ++trial) {
    SCOPED_TRACE(trial);
    const WideCase conv{{up_to(4), up_to(3)}, {up_to(5) - 1, up_to(3) - 1}, {up_to(3), up_to(2)}, among(groups)};
    const Tensor w = randn({conv.groups * among(channels), among(channels), up_to(3), up_to(4)}, kFloat64);
    const auto side = [&](int64_t axis) {
      return std::max<int64_t>((w.size(2 + axis) - 1) * conv.dilation[axis] - 2 * conv.padding[axis], 0) + up_to(9);
    };
    const Tensor x = randn({up_to(7), conv.groups * w.size(1), side(0), side(1)}, kFloat64);
    expect_as_by_taps(conv, {x, w, randn({w.size(0)}, kFloat64)});
  }
}

TEST(WideConvolution, HasTheValuesAndGradientsOfItsDefinition) { expect_right_at_random_shapes(40, {1, 2}, {10, 39}); }

TEST(WideConvolution, IsRightOnSmallMaps) {
  expect_right_at_random_shapes(12, {1, 2}, {48, 80});
  for (const int64_t side : {1, 2}) {  // several runs of images, and tiles of the weights
    expect_as_by_taps(
        {{1, 1}, {side - 1, 0}, {1, 1}, 1},
        {randn({11, 270, 9, 11}, kFloat64), randn({260, 270, side, 1}, kFloat64), randn({260}, kFloat64)});
  }
}

TEST(WideConvolution, IsRightInManyNarrowGroups) {
  expect_right_at_random_shapes(30, {8, 21}, {1, 3});
  expect_as_by_taps({{1, 1}, {2, 2}, {1, 1}, 9},
                    {randn({5, 9, 17, 18}, kFloat64), randn({9, 1, 5, 5}, kFloat64), randn({9}, kFloat64)});
}

TEST(WideConvolution, IsAProductWithWindowsOfOnePixel) {
  manual_seed(4);
  expect_as_by_taps({{1, 1}, {0, 0}, {1, 1}, 2},
                    {randn({1, 42, 29, 31}, kFloat64), randn({50, 21, 1, 1}, kFloat64), randn({50}, kFloat64)});
}

TEST(WideConvolution, TakesItsImagesInSeveralRuns) {
  manual_seed(2);
  const WideCase conv{{1, 1}, {1, 1}, {1, 1}, 2};
  for (const Sizes& images : {Sizes{53, 34, 5, 5}, Sizes{19, 34, 14, 15}})
    expect_as_by_taps(conv, {randn(images, kFloat64), randn({38, 17, 3, 2}, kFloat64), randn({38}, kFloat64)});
}

TEST(WideConvolution, HasWindowsThatMeetOnlyPadding) {
  manual_seed(3);
  for (const auto& [channels, groups] : {std::pair{16, 1}, {48, 1}, {16, 16}}) {
    expect_as_by_taps({{9, 1}, {3, 0}, {1, 1}, groups},
                      {randn({2, channels, 2, 3}, kFloat64), randn({channels, channels / groups, 2, 2}, kFloat64),
                       randn({channels}, kFloat64)});
  }
}

}  // namespace
}  // namespace spool::test
