// The tails, edges and options of the composed ops, which their records do not reach.
#include "support/check.h"

#include <cmath>
#include <numbers>

namespace spool::test {
namespace {

using UnaryFunction = Tensor (*)(const Tensor&);

void expect_follows(UnaryFunction op, double (*exact)(double), const Values& points) {
  for (const Device device : devices()) {
    Values expected = points;
    for (double& each : expected) each = exact(each);
    EXPECT_TRUE(has_values(op(vec(points).to(device)), expected, 1e-15));
  }
}

/// Of the sum of `f`, at those points.
void expect_derivatives(UnaryFunction f, const Values& points, const Values& first, const Values& second) {
  const Tensor x = leaf(vec(points));
  const Tensor slope = gradient(f(x), x);
  EXPECT_TRUE(has_values(slope, first, 1e-12));
  EXPECT_TRUE(has_values(gradient(slope, x), second, 1e-12));
}

Tensor counting_up(IntArrayRef sizes) { return reshape(arange(empty(sizes).numel(), kFloat64), sizes); }

TEST(Composed, InverseHyperbolicsKeepTheirDigits) {
  const Values points{0,  5e-324, 1e-200, -1e-9,  0.5,     1 - 1e-16, 1,     1 + 1e-15,
                      -1, 2e8,    3e8,    -1e300, 1.7e308, kInf,      -kInf, kNan};
  expect_follows(asinh, std::asinh, points);
  expect_follows(acosh, std::acosh, points);
  expect_follows(atanh, std::atanh, points);
  EXPECT_TRUE(std::signbit(asinh(vec({-0.0})).item<double>()));
  expect_derivatives(asinh, {0, 1e-20, -1e100, 1e300, kInf}, {1, 1, 1e-100, 1e-300, 0}, {0, -1e-20, 1e-200, 0, 0});
  expect_derivatives(acosh, {1, 1e100, 0}, {kInf, 1e-100, kNan}, {kNan, -1e-200, kNan});
  expect_derivatives(atanh, {0, 1e-20, 1}, {1, 1, kInf}, {0, 2e-20, kNan});
}

TEST(Composed, PowersOfTwoAndTenAreExact) {
  Values tens;
  Values twos;
  for (int k = -307; k <= 308; ++k) tens.push_back(std::stod("1e" + std::to_string(k)));
  for (int k = -1074; k <= 1023; ++k) twos.push_back(std::ldexp(1, k));
  for (const Device device : devices()) {
    EXPECT_TRUE(has_values(log10(vec(tens).to(device)), values_of(arange(-307, 309))));
    EXPECT_TRUE(has_values(log10(vec(tens, kFloat32).slice(0, 270, 346).to(device)), values_of(arange(-37, 39))));
    EXPECT_TRUE(has_values(exp2(arange(-1074, 1024, kFloat64).to(device)), twos));
    EXPECT_TRUE(has_values(exp2(arange(-149, 128).to(device)), values_of(vec(twos).slice(0, 925, 1202))));
  }
  expect_follows(log10, std::log10, {0, 5e-324, 1 + 1e-15, 0.3, 3.17, 1.7e308, kInf, -1, kNan});
}

TEST(Composed, NdtriReachesTheFarTails) {
  const Tensor p = vec({5e-324, 1e-300, 1e-30, 1e-5, 0.2499, 0.25});
  EXPECT_TRUE(has_values(log_ndtr(ndtri(p)), values_of(log(p)), 1e-15));
  EXPECT_TRUE(has_values(ndtri(vec({1 - 0x1p-53})), values_of(-ndtri(vec({0x1p-53})))));
  const double run = std::sqrt(2 * std::numbers::pi);
  EXPECT_TRUE(has_values(ndtri(vec({0, 1, 0.5, 0.5 + 0x1p-50, -0.1, 1.1, kNan})),
                         {-kInf, kInf, 0, run * 0x1p-50, kNan, kNan, kNan}, 1e-15));
  expect_derivatives(ndtri, {0, 0.5, 1}, {kInf, run, kInf}, {-kInf, 0, kInf});
}

TEST(Composed, ActivationsLevelOff) {
  const Values far{-kInf, -1000, 1000, kInf, kNan};
  const std::vector<std::tuple<UnaryFunction, Values, Values>> cases{
      {mish, {0, 0, 1000, kInf, kNan}, {0, 0, 1, 1, kNan}},
      {[](const Tensor& x) { return elu(x); }, {-1, -1, 1000, kInf, kNan}, {0, 0, 1, 1, kNan}},
      {log_sigmoid, {-kInf, -1000, 0, 0, kNan}, {1, 1, 0, 0, kNan}},
      {silu, {0, 0, 1000, kInf, kNan}, {0, 0, 1, 1, kNan}},
      {hardswish, {0, 0, 1000, kInf, kNan}, {0, 0, 1, 1, kNan}}};
  for (const auto& [f, values, slopes] : cases) {
    EXPECT_TRUE(has_values(f(vec(far)), values));
    expect_derivatives(f, {far.begin(), far.end() - 1}, {slopes.begin(), slopes.end() - 1}, Values(4, 0));
    const Tensor x = leaf(vec(far));
    EXPECT_TRUE(has_values(gradient(f(x), x), slopes));
  }
  expect_derivatives(mish, {0}, {0.6}, {0.64});
  expect_derivatives(hardswish, {-3, 0, 3}, {0, 0.5, 1}, {0, 1.0 / 3, 0});
  const Tensor kinks = leaf(vec({0, 3, 6}));
  EXPECT_TRUE(has_values(gradient(relu6(kinks), kinks), {0, 1, 0}));
  EXPECT_FAILS(hardtanh(kinks, 1, 0), "hardtanh", "not in order");
  EXPECT_FAILS(glu(kinks), "glu", "no two halves");
  EXPECT_FAILS(prelu(kinks, kinks), "prelu", "does not fit");
}

TEST(Composed, AFlatActivationHidesAnInfiniteSlope) {
  const std::vector<UnaryFunction> flat{hardswish, [](const Tensor& x) { return leaky_relu(x, 0); },
                                        [](const Tensor& x) { return elu(x, 0); },
                                        [](const Tensor& x) { return prelu(x, vec({0})); }};
  const Tensor x = leaf(vec({0}));
  for (const UnaryFunction& f : flat) EXPECT_TRUE(has_values(gradient(f(sqrt(x) - 4), x), {0}));
}

TEST(Composed, HuberLossesReachTheEndOfTheRange) {
  const Tensor gaps = vec({0x1p127, kInf, kNan}, kFloat32);
  EXPECT_TRUE(has_values(smooth_l1_loss(gaps, zeros({3}), Reduction::None, 2), {0x1p127, kInf, kNan}));
  EXPECT_TRUE(has_values(huber_loss(gaps, zeros({3}), Reduction::None, kInf), {kInf, kInf, kNan}));
}

TEST(Composed, FmodIsExactAndHasTheSignOfItsDividend) {
  const Values a{1e300, -1e300, -1e-30, 5, -5, 5, kInf, 0};
  const Values b{0.7, 0.7, 3, -kInf, kInf, 0, 2, -2};
  Values expected(a.size());
  std::ranges::transform(a, b, expected.begin(), [](double u, double v) { return std::fmod(u, v); });
  EXPECT_TRUE(has_values(fmod(vec(a), vec(b)), expected));
  EXPECT_TRUE(equal(fmod(tensor({7, -7, 7, -7, 6}), tensor({3, 3, -3, -3, -3})), tensor({1, -1, 1, -1, 0})));
  EXPECT_EQ(fmod(tensor(5), INT64_MIN).item<int64_t>(), 5);
  EXPECT_FAILS(fmod(tensor(5), 0), "fmod", "divided by 0");
  const Tensor x = leaf(vec({0, -7, 7}));
  const Tensor y = leaf(vec({2, 2, -2}));
  EXPECT_TRUE(has_values(gradient(fmod(x, y), x), {1, 1, 1}));
  EXPECT_TRUE(has_values(gradient(fmod(x, y), y), {0, 3, 3}));
  EXPECT_FAILS(maximum(ones({2}, kUInt8), 300), "maximum", "does not fit");
}

TEST(Composed, ScansMeetInfinitiesAndNan) {
  const Tensor x = leaf(vec({-kInf, -kInf, -2000, -2000, 1000, -kInf, 0}));
  const Tensor y = logcumsumexp(x, 0);
  EXPECT_TRUE(has_values(y, {-kInf, -kInf, -2000, -2000 + std::numbers::ln2, 1000, 1000, 1000}, 1e-15));
  const Tensor slope = gradient(y.slice(0, 2), x);
  EXPECT_TRUE(has_values(slope, {0, 0, 1.5, 0.5, 3, 0, 0}, 1e-12));
  EXPECT_TRUE(has_values(gradient(slope[2], x), {0, 0, 0.25, -0.25, 0, 0, 0}, 1e-12));
  EXPECT_TRUE(has_values(logcumsumexp(vec({0, kInf, kInf, kNan, 0}), 0), {0, kInf, kInf, kNan, kNan}));
  EXPECT_TRUE(has_values(logsumexp(zeros({2, 2}, kFloat64)), {std::log(4)}, 1e-15));

  const auto [values, places] = cummax(vec({1, 3, 3, 2, kNan, 9}), 0);
  EXPECT_TRUE(has_values(values, {1, 3, 3, 3, kNan, kNan}));
  EXPECT_TRUE(has_values(places, {0, 1, 2, 2, 4, 4}));
  EXPECT_TRUE(has_values(diff(vec({1, 4}), 2, 0, vec({0}), vec({9})), {2, 2}));
  EXPECT_EQ(diff(vec({1, 4}), INT64_MAX).numel(), 0);
}

TEST(Composed, DistancesOfZeroHaveNoSlope) {
  for (const auto& [p, mode] : {std::pair{2.0, 1}, {2.0, 2}, {1.0, 0}, {0.5, 0}, {3.0, 0}, {kInf, 0}}) {
    const Tensor x = leaf(reshape(vec({0.3, 0.7, 0.3, 0.7, 0.3, 1.7}), {3, 2}));
    const Tensor distances = cdist(x, x, p, mode);
    EXPECT_TRUE(has_values(distances, {0, 0, 1, 0, 0, 1, 1, 1, 0}, 1e-15)) << p;
    EXPECT_TRUE(is_near(flatten(gradient(distances, x)), vec({0, -2, 0, -2, 0, 4}), 1e-15)) << p;
  }
  // The square is smooth there, but the kink hides its second derivative.
  const Tensor point = leaf(zeros({1, 1}, kFloat64));
  EXPECT_TRUE(has_values(gradient(gradient(square(cdist(point, point.detach())), point), point), {kNan}));
  EXPECT_TRUE(
      has_values(cdist(full({1, 2}, 1e300, kFloat64), zeros({1, 2}, kFloat64)), {std::numbers::sqrt2 * 1e300}, 1e-15));

  const Tensor nothing = leaf(zeros({2}, kFloat64));
  const Tensor similarity = cosine_similarity(nothing, vec({3e200, 4e200}), 0, 0.5);
  EXPECT_TRUE(has_values(similarity, {0}));
  EXPECT_TRUE(has_values(gradient(similarity, nothing), {1.2, 1.6}, 1e-15));
}

TEST(Composed, DistancesInBlocksAreThoseByAProduct) {
  const Tensor a = leaf(randn({70, 64}, kFloat64));
  const Tensor b = leaf(randn({130, 64}, kFloat64));
  EXPECT_TRUE(is_near(cdist(a, b, 2, 2), cdist(a, b, 2, 1), 1e-14));
  for (const Tensor& x : {a, b})
    EXPECT_TRUE(is_near(gradient(cdist(a, b, 2, 2), x), gradient(cdist(a, b, 2, 1), x), 1e-13));
}

TEST(Composed, MatrixExpTakesLargeNorms) {
  const auto of = [](const Values& elements) { return reshape(vec(elements), {2, 2}); };
  const Graph graph = record([](const Tensors& in) { return Tensors{matrix_exp(in[0])}; }, {of({0, 0, 0, 0})});
  const double e = std::numbers::e;
  const std::vector<std::pair<Values, Values>> cases{
      {{0, 0, 0, 0}, {1, 0, 0, 1}},
      {{0, -100, 100, 0}, {std::cos(100), -std::sin(100), std::sin(100), std::cos(100)}},
      {{-500, 0, 0, 500}, {std::exp(-500), 0, 0, std::exp(500)}},
      {{1, 1e18, 0, -1}, {e, 1e18 * std::sinh(1), 0, 1 / e}},
      {{-1e15, 0, 0, 1}, {0, 0, 0, e}},
      {{kInf, 0, 0, 1}, Values(4, kNan)}};
  for (const auto& [a, expected] : cases) {
    EXPECT_TRUE(has_values(matrix_exp(of(a)), expected, 1e-12));
    EXPECT_TRUE(has_values(graph({of(a)})[0], expected, 1e-12));
  }
  EXPECT_TRUE(has_values(matrix_exp(of({0, 1e300, 0, 0})), {1, 1e300, 0, 1}));
  EXPECT_FAILS(graph({of({0, 1e300, 0, 0})}), "matrix_exp", "past a graph's limit");
}

TEST(Composed, QuantilesAndSearches) {
  const Tensor x = vec({4, 1, 2, 8});
  for (const auto& [kind, expected] :
       {std::pair{"linear", 2.5}, {"lower", 2.0}, {"higher", 4.0}, {"midpoint", 3.0}, {"nearest", 2.0}})
    EXPECT_TRUE(has_values(quantile(x, vec({0, 1.25 / 3, 1}), {}, false, kind), {1, expected, 8}, 1e-15)) << kind;
  EXPECT_EQ(quantile(counting_up({2, 3}), vec({0.5}), 0, true).sizes(), (Shape{1, 1, 3}));
  EXPECT_TRUE(has_values(quantile(vec({1, kInf, kInf}), vec({0, 0.25, 0.75})), {1, kInf, kInf}));
  EXPECT_TRUE(has_values(quantile(vec({1, kNan, 2}), 0), {kNan}));
  EXPECT_FAILS(quantile(x, 1.5), "quantile", "1.5 is not in [0, 1]");
  EXPECT_FAILS(quantile(x, vec({0, -2})), "quantile", "-2 is not in [0, 1]");

  const Tensor sorted = vec({1, 2, 2, kInf, kNan});
  EXPECT_TRUE(has_values(searchsorted(sorted, vec({-kInf, 2, kInf, kNan})), {0, 1, 3, 4}));
  EXPECT_TRUE(has_values(searchsorted(sorted, vec({-kInf, 2, kInf, kNan}), true, true), {0, 3, 4, 5}));
  EXPECT_TRUE(has_values(searchsorted(arange(4), 1.5), {2}));
}

TEST(Composed, CovarianceWithWeights) {
  const Tensor x = reshape(vec({1, 2, 6, 0, 5, 3}), {2, 3});
  EXPECT_TRUE(is_near(cov(x, 1, tensor({2, 0, 3})), cov(index_select(x, 1, tensor({0, 0, 2, 2, 2}))), 1e-15));
  EXPECT_TRUE(is_near(cov(x, 1, {}, vec({7, 7, 7})), cov(x), 1e-15));
  EXPECT_TRUE(has_values(cov(x[0] + 1e15), {7}, 1e-15));
  EXPECT_TRUE(has_values(cov(vec({1})), {kNan}));
  EXPECT_FAILS(cov(x, 1, tensor({1, -1, 1})), "cov", "a weight is -1");
}

TEST(Composed, TriangleIndicesAreThoseThatAreKept) {
  for (const Sizes& sizes : {Sizes{3, 5}, {4, 2}, {0, 3}, {2, 0}}) {
    for (const int64_t offset : Sizes{INT64_MIN, -3, -1, 0, 2, 5, INT64_MAX}) {
      EXPECT_TRUE(equal(tril_indices(sizes[0], sizes[1], offset), t(nonzero(tril(ones(sizes), offset))))) << offset;
      EXPECT_TRUE(equal(triu_indices(sizes[0], sizes[1], offset), t(nonzero(triu(ones(sizes), offset))))) << offset;
    }
  }
}

TEST(Composed, ViewsShareTheirElements) {
  const Tensor x = counting_up({2, 6});
  for (const Tensor& seen : {movedim(x, {0, 1}, {1, 0}), unflatten(x, 1, {2, -1}), unfold(x, 1, 3, 3),
                             unfold(x, 1, 2, 3), meshgrid({x[0], x[1]})[0]})
    EXPECT_EQ(seen.data_ptr<double>(), x.data_ptr<double>());
}

TEST(Composed, ResamplingTakesScalesAndKeepsInfinitiesLocal) {
  const Tensor x = counting_up({1, 1, 3});
  EXPECT_TRUE(has_values(upsample_nearest1d(x, 4), {0, 0, 1, 2}));
  EXPECT_TRUE(has_values(upsample_nearest1d(x, 4, 1.6), {0, 0, 1, 1}));
  EXPECT_TRUE(has_values(upsample_linear1d(x, 4, false, 1.6), {0, 0.4375, 1.0625, 1.6875}, 1e-15));
  EXPECT_TRUE(
      has_values(upsample_linear1d(reshape(vec({1, kInf, 3, 5}), {1, 1, 4}), 7, true), {1, kInf, kInf, kInf, 3, 4, 5}));
  EXPECT_FAILS(upsample_nearest1d(x, 4, 0), "upsample_nearest1d", "scale 0");
  EXPECT_FAILS(upsample_bilinear2d(x, 4, false), "upsample_bilinear2d", "[1, 1, 3]");

  const auto [values, places] = adaptive_max_pool2d(reshape(vec({1, 7, 2, 7, 0, kNan}), {1, 2, 3}), {1, 2});
  EXPECT_TRUE(has_values(values, {7, kNan}));
  EXPECT_TRUE(has_values(places, {1, 5}));
}

TEST(Composed, GridSamplerInEveryMode) {
  const Tensor x = reshape(vec({1, 2, 4, 8}), {1, 1, 1, 4});
  const Tensor grid = reshape(vec({0, 0, 1.5, 0, kNan, 0}), {1, 1, 3, 2});
  const std::vector<Values> expected{{3, 2, kNan},
                                     {3, 8, kNan},
                                     {3, 5, kNan},
                                     {4, 0, kNan},
                                     {4, 8, kNan},
                                     {4, 4, kNan},
                                     {2.71875, 1.953125, kNan},
                                     {2.71875, 8.140625, kNan},
                                     {2.71875, 5.2578125, kNan}};
  for (int64_t k = 0; k < 9; ++k)
    EXPECT_TRUE(has_values(grid_sampler(x, grid, k / 3, k % 3, true), expected[k], 1e-15)) << k;
  EXPECT_TRUE(has_values(
      grid_sampler(counting_up({1, 1, 2, 2, 2}), reshape(vec({1, 0, -1}), {1, 1, 1, 1, 3}), 0, 0, true), {2}));
}

TEST(Composed, TransposedConvolutionIsTheAdjoint) {
  for (const Device device : devices()) {
    // The output padding is past the stride, as a dilation allows.
    const Tensor x = randn({2, 4, 3, 1}, kFloat64).to(device);
    const Tensor weight = randn({4, 3, 2, 3}, kFloat64).to(device);
    const Tensor y = conv_transpose2d(x, weight, {}, {1, 2}, {1, 0}, {2, 1}, 2, {3, 1});
    const Tensor other = leaf(randn_like(y));
    const Tensor back = conv2d(other, weight, {}, {1, 2}, {1, 0}, {3, 1}, 2).slice(2, 0, 3);
    EXPECT_TRUE(is_near(y, gradient(back * x, other), 1e-14));
    const Tensor pixels = x.slice(2, 0, 1);
    const Tensor bias = randn({3}, kFloat64).to(device);
    EXPECT_TRUE(
        is_near(conv_transpose2d(pixels, weight, bias, 2), conv_transpose2d(x, weight, bias, 2).slice(2, 0, 2), 1e-14));
    EXPECT_FAILS(conv_transpose2d(x, weight, {}, 2, 0, 2), "conv_transpose2d", "output padding");
    EXPECT_FAILS(conv_transpose2d(x, weight, {}, 1, 9), "conv_transpose2d", "the result would have shape");
  }
}

TEST(Composed, GroupNormHasOneGradientByBothPaths) {
  // The groups are constant, nearly so, far from 0, and vast.
  const Tensor x = leaf(reshape(vec({2, 2, 2, 0, 1e-12, 3e-12, 1e9, 1e9 + 1, 1e9 + 3, 1e150, 0, -3e150}), {1, 4, 3}));
  const Tensor y = group_norm(x, 4) * vec({1, 5, 2});
  const Tensor recorded = gradient(y, x);
  EXPECT_TRUE(has_values(autograd::grad({sum(y)}, {x})[0], values_of(recorded), 1e-13));
}

TEST(Composed, InstanceNormKeepsRunningStatistics) {
  const Tensor x = reshape(vec({0, 2, 10, 14}), {2, 1, 2});
  const Tensor running_mean = vec({0});
  const Tensor running_var = vec({1});
  EXPECT_TRUE(has_values(instance_norm(x, {}, {}, running_mean, running_var, true, 0.5, 0), {-1, 1, -1, 1}));
  EXPECT_TRUE(has_values(cat({running_mean, running_var}), {3.25, 3}));
  EXPECT_TRUE(
      has_values(instance_norm(x, {}, {}, running_mean, running_var, false, 0.5, 1), {-1.625, -0.625, 3.375, 5.375}));
  EXPECT_FAILS(instance_norm(x.slice(2, 1)), "instance_norm", "more than one value");
}

TEST(Composed, GroupedQueriesShareKeysAndTakeAMask) {
  const Tensor query = randn({2, 6, 3, 4}, kFloat64);
  const Tensor key = randn({2, 2, 5, 4}, kFloat64);
  const Tensor value = randn({2, 3, 5, 2}, kFloat64);
  for (const Tensor& mask : {Tensor(), randn({3, 5}), randn({2, 1, 1, 5}), randn({6, 3, 5})}) {
    const Tensor repeated =
        scaled_dot_product_attention(query, repeat_interleave(key, 3, 1), repeat_interleave(value, 2, 1), mask);
    EXPECT_TRUE(is_near(scaled_dot_product_attention(query, key, value, mask, 0, false, {}, true), repeated, 1e-14));
  }
  EXPECT_FAILS(scaled_dot_product_attention(query.slice(1, 1), key, value, {}, 0, false, {}, true),
               "scaled_dot_product_attention", "do not divide");
}

}  // namespace
}  // namespace spool::test
