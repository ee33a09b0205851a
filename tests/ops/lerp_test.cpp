#include "support/check.h"

namespace spool::test {
namespace {

/// `sizes` with some axes made 1, and some leading ones dropped.
Sizes broadcastable_to(Sizes sizes) {
  for (int64_t& size : sizes) size = rand({}).item<double>() < 0.35 ? 1 : size;
  if (rand({}).item<double>() < 0.3)
    sizes.erase(sizes.begin(), sizes.begin() + randint(std::ssize(sizes) + 1, {}).item<int>());
  return sizes;
}

TEST(Lerp, TheFusedGradientAgreesWithTheComposedOneUnderAnyBroadcast) {
  for (const Sizes& whole : {Sizes{}, Sizes{5}, Sizes{2, 3, 2, 3, 2, 2, 3}, Sizes{9, 40, 70}, Sizes{3, 0, 2},
                             Sizes{5, 9000}, Sizes{9000, 5}}) {
    for (int trial = 0; trial < 14; ++trial) {
      Tensors in;
      for (int k = 0; k < 3; ++k) in.push_back(leaf(randn(broadcastable_to(whole), kFloat64)));
      const Tensor composed = in[0] + in[2] * (in[1] - in[0]);
      const Tensor g = randn_like(composed);
      const Tensors expected = autograd::grad({composed}, in, {g});
      const int wanted = trial % 7 + 1;
      for (const Device device : devices()) {
        const auto [start, end, weight] =
            lerp_grad(in[0].to(device), scattered(in[1].to(device)), in[2].to(device), g.to(device),
                      {(wanted & 1) != 0, (wanted & 2) != 0, (wanted & 4) != 0});
        const Tensors found{start, end, weight};
        for (int k = 0; k < 3; ++k) {
          ASSERT_EQ(found[k].defined(), ((wanted >> k) & 1) != 0);
          EXPECT_TRUE(!found[k].defined() || is_near(found[k], expected[k], 1e-12)) << trial << " " << k;
        }
      }
    }
  }
}

TEST(Lerp, ThirdDerivatives) {
  const auto f = [](const Tensors& in) { return square(lerp(in[0], in[1], in[2])); };
  for (const Dtype dtype : {kFloat64, kComplex128}) {
    const auto report = gradcheck(f, {randn({2}, dtype), randn({}, dtype), randn({2, 1}, dtype)}, {.order = 3});
    EXPECT_TRUE(report.ok()) << report;
  }
}

TEST(Lerp, ReachesBothEndsExactly) {
  const Tensor start = vec({3e9, 0.1, kInf}, kFloat32);
  const Tensor end = vec({0.7, -4e12, 2}, kFloat32);
  EXPECT_TRUE(has_values(lerp(start, end, 0), values_of(start)));
  EXPECT_TRUE(has_values(lerp(start, end, 1), values_of(end)));
}

TEST(Lerp, ASpanThatOverflows) {
  const Tensor weight = leaf(vec({0.25, 0.75}));
  const Tensor y = lerp(vec({-0x1p1023}), vec({0x1p1023}), weight);
  EXPECT_TRUE(has_values(y, {-0x1p1022, 0x1p1022}));
  EXPECT_TRUE(has_values(gradient(y / 4, weight), {0x1p1022, 0x1p1022}));
  EXPECT_TRUE(has_values(lerp(vec({1, kInf}), vec({kInf, 1}), 0.75), {kInf, kInf}));
}

TEST(Lerp, SumsOverBroadcastAxesKeepTheirDigits) {
  const Tensor g = full({4000000}, 0.1);
  EXPECT_TRUE(has_values(lerp_grad(zeros_like(g), ones({}), ones({}), g).weight, {4e5}, 1e-7));
}

TEST(Lerp, RefusesBadArguments) {
  EXPECT_FAILS(lerp(ones({2}), ones({3}), 0.5), "lerp", "[2] and [3]");
  EXPECT_FAILS(lerp_grad(ones({2}), ones({2}), 0.5, ones({3, 2})), "lerp_grad", "[3, 2]");
}

}  // namespace
}  // namespace spool::test
