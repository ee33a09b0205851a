// Kernels that go along an axis, at shapes that take each of their paths, in any layout.
#include "support/check.h"

namespace spool::test {
namespace {

const std::vector<Sizes> kShapes{{3, 31, 33}, {70, 5}, {2, 300, 19}, {4100, 2}, {1, 700}, {9, 1, 40}};

TEST(AlongAxes, TheSoftmaxFamilyFollowsItsDefinitions) {
  for (const Sizes& shape : kShapes) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      for (const auto& [dtype, tolerance] : {std::pair(kFloat64, 1e-14), {kFloat32, 1e-6}, {kBFloat16, 2e-2}}) {
        const Tensor x = (3 * randn(shape)).to(dtype);
        const Tensor g = randn(shape).to(dtype);
        const Tensor wide = x.to(kFloat64);
        const Tensor total = sum(exp(wide), axis, true);
        const Tensor p = exp(wide) / total;
        const auto results = [&](const Tensor& values, const Tensor& seed) {
          const Tensor v = values.detach().requires_grad_();
          const Tensor y = softmax(v, axis);
          return Tensors{y, autograd::grad({y}, {v}, {seed})[0], log_softmax(v, axis), logsumexp(v, axis, true)};
        };
        const Tensors expected{p, p * (g - sum(p * g, axis, true)), wide - log(total), log(total)};
        const Tensors dense = results(x, g);
        const Tensors strided = results(scattered(x), scattered(g));
        for (size_t k = 0; k < expected.size(); ++k) {
          EXPECT_TRUE(is_near(dense[k].to(kFloat64), expected[k], tolerance)) << x.sizes() << axis << dtype << k;
          EXPECT_TRUE(is_near(strided[k].to(kFloat64), expected[k], tolerance)) << x.sizes() << axis << dtype << k;
        }
      }
    }
  }
}

TEST(AlongAxes, TheSoftmaxFamilyKeepsItsLimits) {
  for (const int64_t length : {20, 45}) {
    const Tensor x = full({5, length}, -kInf, kFloat64);
    x[1][3] = kInf;
    x[2][length - 1] = kNan;
    x[3][0] = 1e300;
    x[3][7] = 1e300;
    x[4][1] = 0;
    x[4][2] = -50;
    for (const int64_t axis : {0, 1}) {
      const Tensor laid = axis == 1 ? x : x.t().contiguous();
      EXPECT_TRUE(has_values(logsumexp(laid, axis), {-kInf, kInf, kNan, 1e300, std::exp(-50.0)}, 1e-15));
      EXPECT_TRUE(has_values(select(softmax(laid, axis), axis, 7).slice(0, 2), {kNan, 0.5, 0}));
      EXPECT_TRUE(
          has_values(select(log_softmax(laid, axis), axis, 1).slice(0, 2), {kNan, -kInf, -std::exp(-50.0)}, 1e-15));
    }
  }
}

TEST(AlongAxes, AnInfinitySpoilsItsRowOfSoftmaxAtAnySize) {
  for (const Device device : devices()) {
    for (const int64_t rows : {1, 30})
      EXPECT_TRUE(has_values(softmax(vec({1, kInf, 2}).repeat({rows, 1}).to(device), 1), Values(3 * rows, kNan)));
  }
}

TEST(AlongAxes, RunningExtremesPointToTheLastOfEqualOnes) {
  for (const Sizes& shape : {Sizes{2, 9, 300}, {40, 3}, {50}}) {
    const Tensor whole = randint(-4, 5, shape);
    for (const Tensor& x : {whole, scattered(where(whole == 4, kNan, whole.to(kFloat16)))}) {
      for (int64_t axis = 0; axis < x.dim(); ++axis) {
        Tensor best = select(x, axis, 0);
        Tensors places{zeros_like(best, kInt64)};
        for (int64_t step = 1; step < x.size(axis); ++step) {
          const Tensor now = select(x, axis, step);
          places.push_back(where((now >= best) | isnan(now), step, places.back()));
          best = maximum(best, now);
        }
        for (const Device device : devices()) {
          EXPECT_TRUE(equal(std::get<1>(cummax(x.to(device), axis)).cpu(), stack(places, axis))) << x.sizes() << axis;
          EXPECT_TRUE(equal(std::get<1>(cummin(-x.to(device), axis)).cpu(), stack(places, axis))) << x.sizes() << axis;
        }
      }
    }
  }
}

TEST(AlongAxes, ReductionsOfPermutedTensorsKeepRowMajorPositions) {
  const Tensor x = permute(randint(-9, 9, {7, 50, 11}).to(kFloat32), {2, 0, 1});
  for (const Sizes& axes : {Sizes{0, 1}, {0, 2}, {0, 1, 2}}) {
    EXPECT_TRUE(equal(sum(x, axes), sum(x.contiguous(), axes)));
    EXPECT_TRUE(equal(amin(x, axes), amin(x.contiguous(), axes)));
  }
  EXPECT_TRUE(equal(argmax(x), argmax(x.contiguous())));
  x[5][3][20] = kNan;
  EXPECT_TRUE(equal(isnan(amax(x, {1, 2})), arange(11) == 5));
}

TEST(AlongAxes, MasksJoinAtAnyLengthAndBroadcast) {
  for (const int64_t width : {1, 31, 64, 300}) {
    const Tensor a = randint(2, {70, width});
    for (const Tensor& b : {randint(2, {70, width}), randint(2, {70, 1}), randint(2, {width}), ones({}, kInt64)}) {
      const Tensor p = a.to(kBool);
      const Tensor q = b.to(kBool);
      EXPECT_TRUE(equal((p & q).to(kInt64), a * b));
      EXPECT_TRUE(equal((p | q).to(kInt64), a + b - a * b));
      EXPECT_TRUE(equal((scattered(p) != q).to(kInt64), abs(a - b)));
      EXPECT_TRUE(equal((~p).to(kInt64), 1 - a));
    }
  }
}

}  // namespace
}  // namespace spool::test
