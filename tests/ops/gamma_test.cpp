#include "support/check.h"

#include <cmath>
#include <numbers>

namespace spool::test {
namespace {

constexpr double kPi = std::numbers::pi;

TEST(Gamma, PolesInfinitiesAndNan) {
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Tensor x = vec({0, -0.0, -1, -4096, kInf, -kInf, kNan}, dtype);
    EXPECT_TRUE(has_values(lgamma(x), {kInf, kInf, kInf, kInf, kInf, kInf, kNan}));
    EXPECT_TRUE(has_values(digamma(x), {-kInf, kInf, kNan, kNan, kInf, kNan, kNan}));
    EXPECT_TRUE(has_values(polygamma(1, x), {kInf, kInf, kInf, kInf, 0, kNan, kNan}));
    EXPECT_TRUE(has_values(polygamma(2, x), {-kInf, -kInf, -kInf, -kInf, 0, kNan, kNan}));
    EXPECT_TRUE(has_values(polygamma(301, x), {kInf, kInf, kInf, kInf, 0, kNan, kNan}));
    EXPECT_TRUE(has_values(lgamma(vec({1, 2}, dtype)), {0, 0}));
  }
}

TEST(Gamma, TheEndsOfTheRange) {
  EXPECT_TRUE(has_values(lgamma(vec({0x1p-149, 3e38}, kFloat32)), {149 * std::numbers::ln2, kInf}, 1e-6));
  EXPECT_TRUE(has_values(lgamma(vec({0x1p-1074, -0x1p-1074})), Values(2, 1074 * std::numbers::ln2), 1e-15));
  EXPECT_TRUE(has_values(digamma(vec({0x1p-127, 0x1p-140, 0x1p127}, kFloat32)),
                         {-0x1p127, -kInf, 127 * std::numbers::ln2}, 1e-6));
  EXPECT_TRUE(has_values(polygamma(1, vec({0x1p1023, 0x1p-511, 0x1p-600})), {0x1p-1023, 0x1p1022, kInf}, 1e-15));
}

TEST(Gamma, FarDownTheNegativeAxis) {
  const Tensor x = vec({-1e15 - 0.5});
  EXPECT_TRUE(has_values(digamma(x), {std::log(1e15)}, 1e-15));
  EXPECT_TRUE(has_values(polygamma(1, x), {kPi * kPi}, 1e-15));
  EXPECT_TRUE(has_values(polygamma(2, x), {-1e-30}, 1e-14));  // the poles on either side cancel exactly
}

TEST(Gamma, AnyOrderTakesBoundedTime) {
  EXPECT_TRUE(has_values(polygamma(INT64_MAX, vec({1, 1e300})), {kInf, 0}));
  EXPECT_TRUE(has_values(polygamma_grad(INT64_MAX, vec({1, 1e300}), vec({1, 1})), {-kInf, 0}));
  EXPECT_FAILS(polygamma(-1, ones({2})), "polygamma", "order -1");
  EXPECT_FAILS(polygamma_grad(-3, ones({2}), ones({2})), "polygamma_grad", "order -3");
}

TEST(Gamma, AGradientInRangeSurvivesASlopeThatIsNot) {
  EXPECT_TRUE(has_values(digamma_grad(vec({0x1p-100}, kFloat32), vec({0x1p-120}, kFloat32)), {0x1p80}, 1e-6));
  EXPECT_TRUE(has_values(polygamma_grad(1, vec({0x1p600}), vec({0x1p900})), {-0x1p-300}, 1e-14));
}

TEST(Gamma, AZeroGradientStaysZeroAtAPole) {
  const Tensor x = leaf(vec({-1, 0, kNan, 1}));
  for (const Tensor& y : {lgamma(x), digamma(x), polygamma(2, x)}) {
    EXPECT_TRUE(has_values(slice(gradient(y[3], x), 0, 0, 3), {0, 0, 0}));
  }
}

TEST(Gamma, EachDerivativeIsTheNextOrder) {
  const Tensor x = leaf(vec({-2.7, 0.3, 1.5, 40}));
  Tensor derivative = lgamma(x);
  for (int order = 0; order < 7; ++order) {
    derivative = gradient(derivative, x);
    EXPECT_TRUE(has_values(derivative, values_of(polygamma(order, x)), 1e-14)) << order;
  }
}

TEST(Gamma, AnElementDoesNotDependOnItsNeighbours) {
  const Tensor x = vec({1.5, -3.25, 1e-30, 7, 1e30, kNan, 0.25, -1e5 - 0.5, 3}, kFloat32);
  for (int64_t i = 0; i < x.numel(); ++i) {
    EXPECT_TRUE(has_values(lgamma(x)[i], values_of(lgamma(x[i]))));
    for (const int order : {0, 1, 4}) {
      EXPECT_TRUE(has_values(polygamma(order, x)[i], values_of(polygamma(order, x[i]))));
    }
  }
}

}  // namespace
}  // namespace spool::test
