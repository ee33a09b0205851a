// The CPU's kernels for pooling, resampling and the norms of images, against what other ops compose.
#include "support/check.h"

#include <random>

namespace spool::test {
namespace {

using ImageMap = std::function<Tensor(const Tensor&)>;

/// In value and gradients. In float32, the bits do not depend on the number of threads.
void expect_same_layer(const ManyToOneFunction& layer, const ManyToOneFunction& reference, const Tensors& in) {
  const Tensor seed = randn_like(reference(in));
  const auto outcome = [&](const ManyToOneFunction& f, Dtype dtype) {
    Tensors converted;
    for (const Tensor& each : in) converted.push_back(each.to(dtype));
    Tensors all = vjp(f, converted, seed.to(dtype));
    all.push_back(f(converted));
    return all;
  };
  const Tensors expected = outcome(reference, kFloat64);
  const Tensors doubles = outcome(layer, kFloat64);
  const Tensors floats = outcome(layer, kFloat32);
  const ThreadCount more(get_num_threads() + 3);
  const Tensors again = outcome(layer, kFloat32);
  for (size_t k = 0; k < expected.size(); ++k) {
    EXPECT_TRUE(is_near(doubles[k], expected[k], 1e-13)) << k;
    EXPECT_TRUE(is_near(floats[k].to(kFloat64), expected[k], 1e-5)) << k;
    EXPECT_TRUE(has_same_bits(again[k], floats[k])) << k;
  }
}

/// A single plane is too few for the kernel.
void expect_as_plane_by_plane(const ImageMap& f, const Tensor& x) {
  const auto one_by_one = [&](const Tensors& in) {
    Tensors planes;
    for (const Tensor& plane : split(unsqueeze(flatten(in[0], 0, 1), 1), 1)) planes.push_back(f(plane));
    return unflatten(squeeze(cat(planes), 1), 0, {x.size(0), x.size(1)});
  };
  expect_same_layer([&](const Tensors& in) { return f(in[0]); }, one_by_one, {x});
}

TEST(ImageLayers, ResampleManyPlanesAsTheyDoOne) {
  manual_seed(1);
  std::mt19937 bits(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(bits() % most); };
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t most = trial < 2 ? 150 : 12;
    const Tensor x = randn({up_to(2), 2 + up_to(8), most / 3 + up_to(most), 3 + up_to(most)}, kFloat64);
    const Sizes window{up_to(4), up_to(4)};
    const Sizes stride{up_to(5), up_to(3)};
    const Sizes padding{up_to(9) % (window[0] / 2 + 1), up_to(9) % (window[1] / 2 + 1)};
    const Sizes size{up_to(2 * most), up_to(2 * most)};
    const Sizes margins{up_to(4) - 1, up_to(4) - 1, up_to(4) - 1, up_to(4) - 1};
    const bool is_odd = trial % 2 != 0;
    const auto divisor = trial % 5 == 4 ? std::optional<int64_t>(3) : std::nullopt;
    const auto scale = trial % 3 == 0 ? std::optional(1.1) : std::nullopt;
    const std::vector<ImageMap> layers{
        [&](const Tensor& v) { return avg_pool2d(v, window, stride, padding, is_odd, trial % 4 < 2, divisor); },
        [&](const Tensor& v) { return adaptive_avg_pool2d(v, size); },
        [&](const Tensor& v) {
          const auto [values, places] = adaptive_max_pool2d(v, size);
          return values + places;
        },
        [&](const Tensor& v) { return upsample_nearest2d(v, size, scale); },
        [&](const Tensor& v) { return upsample_bilinear2d(v, size, is_odd, {}, scale); },
        [&](const Tensor& v) { return upsample_linear1d(select(v, 2, 0), size[0], is_odd, scale); },
        [&](const Tensor& v) { return pad(v, margins, is_odd ? "reflect" : "replicate"); }};
    for (const ImageMap& layer : layers) expect_as_plane_by_plane(layer, x);
  }
}

TEST(ImageLayers, ResamplingKeepsInfinitiesAndFinalZerosInTheirPlaces) {
  const auto planes = [](const Values& row) { return expand(vec(row), {1, 3, std::ssize(row)}); };
  EXPECT_TRUE(has_values(upsample_linear1d(planes({1, kInf, 3, 5}), 7, true)[0][2], {1, kInf, kInf, kInf, 3, 4, 5}));
  EXPECT_TRUE(has_values(avg_pool1d(planes({1e308, 1e308, 1, 2}), 2)[0][2], {1e308, 1.5}));
  const Tensor x = leaf(planes({1, 4, 0, 0, 0}));  // no window reaches the last, and the second is left out
  EXPECT_TRUE(has_values(gradient(select(avg_pool1d(sqrt(x), 2), 2, 0), x)[0][2], {0.25, 0.125, 0, 0, 0}));
}

TEST(ImageLayers, MaxPoolingIsTheGreatestOfItsTaps) {
  manual_seed(2);
  const auto by_taps = [](const Tensors& in) {
    const Tensor padded = constant_pad_nd(in[0], {1, 1, 1, 1}, -kInf);
    Tensors taps;
    for (int64_t k = 0; k < 9; ++k)
      taps.push_back(padded.narrow(2, k / 3, in[0].size(2)).slice(2, 0, {}, 2).narrow(3, k % 3 * 2, in[0].size(3) - 2));
    return amax(stack(taps), 0);
  };
  for (const Sizes& shape : {Sizes{3, 7, 4, 5}, Sizes{1, 2, 61, 90}}) {
    const Tensor x = reshape(randperm(spool::empty(shape).numel(), kFloat64), shape);
    expect_same_layer([](const Tensors& in) { return max_pool2d(in[0], 3, {2, 1}, 1, {1, 2}); }, by_taps, {x});
  }
}

Tensor standardised_over(const Tensor& x, IntArrayRef dims) {
  const Tensor centred = x - mean(x, dims, true);
  return centred * rsqrt(mean(square(centred), dims, true) + 0.25);
}

TEST(ImageLayers, NormsFollowTheirDefinitionsAtEverySizeOfMap) {
  manual_seed(3);
  for (const Sizes& shape : {Sizes{150, 300, 1}, Sizes{9, 141, 3}, Sizes{70, 21, 16}, Sizes{3, 39, 49},
                             Sizes{2, 3, 131}, Sizes{5, 6, 700}}) {
    SCOPED_TRACE(shape[2]);
    const Tensors inputs{randn(shape, kFloat64) + 1, randn({shape[1]}, kFloat64), randn({shape[1]}, kFloat64)};
    const auto affine = [](const Tensor& z, const Tensors& in) {
      return z * unsqueeze(in[1], 1) + unsqueeze(in[2], 1);
    };
    expect_same_layer([](const Tensors& in) { return batch_norm(in[0], in[1], in[2], {}, {}, true, 0.1, 0.25); },
                      [&](const Tensors& in) {
                        return affine(standardised_over(in[0], {0, 2}), in);
                      },
                      inputs);
    const Tensor running = rand({shape[1]}, kFloat64);
    expect_same_layer(
        [&](const Tensors& in) { return batch_norm(in[0], in[1], in[2], running, running, false, 0.1, 0.25); },
        [&](const Tensors& in) {
          return affine((in[0] - unsqueeze(running, 1)) * unsqueeze(rsqrt(running + 0.25), 1), in);
        },
        inputs);
    expect_same_layer([](const Tensors& in) { return group_norm(in[0], 3, in[1], in[2], 0.25); },
                      [&](const Tensors& in) {
                        return affine(reshape(standardised_over(reshape(in[0], {shape[0], 3, -1}), 2), shape), in);
                      },
                      inputs);
  }
}

TEST(ImageLayers, BatchNormTreatsEachChannelByItsOwnRange) {
  for (const int64_t area : {1, 130}) {
    const Tensor x = vec({1, 3e38, 1e-30, 16777213, 3e38, kInf, 3, -3e38, -1e-30, 16777214, 3e38, 0}, kFloat32);
    const Tensor images = expand(reshape(x, {2, 6, 1}), {2, 6, area});
    const auto first_pixel = [&](double eps) {
      return batch_norm(images, {}, {}, {}, {}, true, 0.1, eps)[0].select(1, 0);
    };
    EXPECT_TRUE(has_values(first_pixel(0), {-1, 1, 1, -1, kNan, kNan}, 1e-6));
    EXPECT_TRUE(has_values(first_pixel(1e-5)[4], {0}));
  }
}

TEST(ImageLayers, BatchNormOutOfTrainingKeepsFinalZeros) {
  const Tensor x = leaf(reshape(vec({4, 0}), {2, 1}));
  const Tensor y = batch_norm(sqrt(x), vec({-2}), {}, vec({0}), vec({1}), false, 0.1, 0);
  EXPECT_TRUE(has_values(autograd::grad({sum(y[0])}, {x})[0], {-0.5, 0}));
}

TEST(ImageLayers, MaxPoolingRefusesAWindowThatMeetsOnlyPadding) {
  EXPECT_THROW(max_pool2d(ones({1, 1, 2, 2}), 2, 1, 1, 3), Error);
}

TEST(ImageLayers, BatchNormInAGraphHasTheSameBitsAndStatistics) {
  manual_seed(4);
  const Tensor x = randn({5, 19, 3}, kFloat32);
  const Tensor weight = randn({19}, kFloat32);
  for (const bool training : {true, false}) {
    const Tensors eager{rand({19}, kFloat32), rand({19}, kFloat32)};
    const Tensors kept{clone(eager[0]), clone(eager[1])};
    const auto layer = [&](const Tensor& images, const Tensors& running) {
      return batch_norm(images, weight, weight, running[0], running[1], training, 0.3, 1e-5);
    };
    const Graph graph = record([&](const Tensors& in) { return Tensors{layer(in[0], kept)}; }, {x});
    for (const size_t k : {0, 1}) kept[k].copy_(eager[k]);
    EXPECT_TRUE(has_same_bits(graph({x})[0], layer(x, eager)));
    EXPECT_TRUE(has_same_bits(kept[0], eager[0]) && has_same_bits(kept[1], eager[1]));
  }
}

}  // namespace
}  // namespace spool::test
