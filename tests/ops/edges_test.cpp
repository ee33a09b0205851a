// Places where a formula taken literally gives NaN, overflows or loses its digits.
#include "support/check.h"

#include <cmath>
#include <numbers>

namespace spool::test {
namespace {

/// The derivative of that order of `f`, at each of the points.
Tensor derivative(Tensor (*f)(const Tensor&), const Values& points, int order = 1, Dtype dtype = kFloat64) {
  const Tensor x = leaf(vec(points, dtype));
  Tensor y = f(x);
  for (int k = 0; k < order; ++k) y = gradient(y, x);
  return y;
}

#define F(...) +[](const Tensor& x) { return __VA_ARGS__; }

TEST(Edges, ABranchThatIsNotTakenHasNoGradient) {
  EXPECT_TRUE(has_values(derivative(F(where(x > 0, log(x), 0)), {-1, 0, 4}), {0, 0, 0.25}));
  EXPECT_TRUE(has_values(derivative(F(where(x > 0, log(x), 0)), {-1, 0, 4}, 2), {0, 0, -0.0625}));
  EXPECT_TRUE(has_values(derivative(F(where(x > 0, sqrt(x) / x, x)), {-1, 0, 4}), {1, 1, -0.0625}));
  EXPECT_TRUE(has_values(derivative(F(where(x < 1, exp(x) * exp(x), x)), {1000, 0}, 2), {0, 4}));
  EXPECT_TRUE(has_values(derivative(F(where(abs(x) < 1, asin(x), 0)), {1, 2, 0}), {0, 0, 1}));
}

TEST(Edges, TheDerivativeByAZeroGradientIsStillTheSlope) {
  const Tensor x = leaf(vec({2}));
  const Tensor seed = leaf(vec({0}));
  EXPECT_TRUE(has_values(gradient(autograd::grad({log(x)}, {x}, {seed}, true, true)[0], seed), {0.5}));
}

TEST(Edges, PowersAtZero) {
  EXPECT_TRUE(has_values(derivative(F(pow(x, vec({0, 1, 2, 0.5}))), {0, 0, 0, 0}), {0, 1, 0, kInf}));
  EXPECT_TRUE(has_values(derivative(F(pow(x, vec({0, 1, 2, 4}))), {0, 0, 0, 0}, 2), {0, 0, 2, 0}));
  EXPECT_TRUE(has_values(derivative(F(pow(0, x)), {0, 2}), {0, 0}));
  EXPECT_TRUE(has_values(derivative(F(pow(x, x)), {0, 1}), {-kInf, 1}));
  EXPECT_TRUE(has_values(derivative(F(pow(x, x + 1)), {0}), {1}));
  EXPECT_TRUE(has_values(derivative(F(pow(x, 2)), {0}, 2), {2}));
  EXPECT_TRUE(has_values(derivative(F(abs(complex(x, x))), {0}), {0}));
}

TEST(Edges, ScalarsKeepTheirDigitsInGradients) {
  EXPECT_TRUE(has_values(derivative(F(pow(x, 0.1)), {1}, 2), {0.1 * -0.9}, 1e-15));
  EXPECT_TRUE(has_values(derivative(F(pow(1.1, x)), {0}), {std::log(1.1)}, 1e-15));
}

TEST(Edges, SlopesAgreeWithRoundedValues) {
  const std::vector<std::pair<const char*, Tensor (*)(const Tensor&)>> losses{
      {"sigmoid", [](const Tensor& z) { return -log(1 - sigmoid(z)); }},
      {"tanh", [](const Tensor& z) { return -log1p(-tanh(z / 2)); }},
      {"softmax",
       [](const Tensor& z) {
         return -log(1 - softmax(stack({z, zeros_like(z)}, 1), 1).select(1, 0));
       }},
  };
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    for (const auto& [name, loss] : losses) {
      const Tensor z = linspace(2, 40, 305).to(dtype).requires_grad_();
      const Tensor value = loss(z);
      const Tensor error = autograd::grad({sum(value)}, {z})[0].to(kFloat64) - sigmoid(z.detach().to(kFloat64));
      EXPECT_LT(amax(abs(where(isfinite(value), error, 0))).item<double>(), 0.01) << name << " in " << dtype;
      EXPECT_FALSE(any(~isfinite(value) & isfinite(error)).item<bool>()) << name << " in " << dtype;
    }
  }
}

TEST(Edges, AnOffsetInTheGradientOfASaturatedSoftmaxCancels) {
  for (const auto& [dtype, lead] : {std::pair{kBFloat16, 4.0}, {kBFloat16, 7.0}, {kFloat32, 16.0}, {kFloat32, 18.0}}) {
    const Tensor z = leaf(vec({lead, 0}, dtype));
    const Tensor p = softmax(z, 0);
    const Tensor slope = gradient(log(20 - sum(p * vec({10, 9}, dtype))), z)[0];
    EXPECT_NEAR(slope.item<double>() / (-std::exp(-lead) / 10), 1, 0.1) << dtype << " at " << lead;
  }
}

TEST(Edges, SaturatedActivationsKeepTheirSlopes) {
  EXPECT_TRUE(has_values(derivative(sigmoid, {-50, 1000}), {std::exp(-50), 0}, 1e-14));
  EXPECT_TRUE(has_values(derivative(F(softplus(x)), {50, -1000, 1000}, 2), {std::exp(-50), 0, 0}, 1e-14));
  EXPECT_TRUE(has_values(derivative(expm1, {-50}), {std::exp(-50)}, 1e-14));
}

TEST(Edges, NoIntermediateLeavesTheRange) {
  EXPECT_TRUE(has_values(derivative(F(1e-300 / x), {1e-200}), {-1e100}, 1e-14));
  EXPECT_TRUE(has_values(derivative(F(atan2(x, vec({0x1p-700}))), {0x1p-700}), {0x1p699}, 1e-14));
  EXPECT_TRUE(has_values(prod(vec({0x1p900, 0x1p900, 0x1p-1000, 0x1p-800})), {1}));
  EXPECT_TRUE(has_values(derivative(F(prod(x)), {1e30, 1e30, 0, 1e30, 0}, 1, kFloat32), Values(5, 0)));
  EXPECT_TRUE(has_values(mean(full({8}, 0x1p127)), {0x1p127}));
  EXPECT_TRUE(has_values(mean(full({100000}, 60000, kFloat16)), {60000}));
}

TEST(Edges, ANarrowOperandIsWidenedBeforeItIsUsed) {
  EXPECT_TRUE(has_values(add(vec({0}, kFloat32), vec({200}, kUInt8), 2), {400}));
  EXPECT_TRUE(has_values(vec({0}).sub(vec({123456789}, kInt64), 1.0), {-123456789}));
  EXPECT_TRUE(has_values(add(vec({-60000}, kFloat16), vec({60000}, kFloat16), 2), {60000}));
  EXPECT_TRUE(has_values(vec({1}, kFloat32).add_(vec({200}, kFloat16), 1000), {200001}));
  EXPECT_TRUE(has_values(derivative(F(pow(0.999, x)), {1, 200}, 1, kBFloat16), {-9.995e-4, -8.19e-4}, 1e-2));
  EXPECT_TRUE(has_values(derivative(F(pow(1e5, x)), {0.5}, 1, kFloat16), {3640.7}, 1e-3));
  EXPECT_TRUE(has_values(derivative(F(pow(x, 0.01)), {0x1p-17}, 1, kFloat16), {1165.0}, 1e-3));
  EXPECT_TRUE(has_values(softplus(vec({100, 0}, kFloat16), 1000), {100, std::numbers::ln2 / 1000}, 1e-3));
  EXPECT_TRUE(has_values(softplus(vec({0x1p127}, kFloat32), 8), {0x1p127}));
  EXPECT_TRUE(has_values(cumprod(vec({0x1p100, 0x1p100}, kFloat32), 0, kFloat64), {0x1p100, 0x1p200}));
}

TEST(Edges, SecondDerivativesAtKinksAndEnds) {
  const Tensor x = leaf(vec({-2, 3}));
  EXPECT_TRUE(has_values(autograd::grad({sum(gradient(abs(x), x))}, {x})[0], {0, 0}));
  EXPECT_TRUE(has_values(derivative(asin, {-1, 1}, 2), {-kInf, kInf}));
  EXPECT_TRUE(has_values(derivative(acos, {-1, 1}, 2), {kInf, -kInf}));
}

TEST(Edges, ANumberThatDoesNotFitIsAnError) {
  EXPECT_FAILS(tensor({1, 300}, kUInt8), "tensor", "300 does not fit dtype uint8");
  EXPECT_FAILS(vec({1, -1e10}, kInt32), "tensor", "-1e+10 does not fit");
  EXPECT_FAILS(vec({0x1p40}, kInt64).item<int>(), "item", "1099511627776 does not fit");
  EXPECT_FAILS(vec({kNan}).item<int64_t>(), "item", "nan");
  EXPECT_FAILS(clamp(vec({5}, kUInt8), 300), "clamp", "300 does not fit");
  EXPECT_TRUE(has_values(clamp(vec({5}, kUInt8), -7, 300), {5}));
  EXPECT_FAILS(vec({0}, kFloat32).uniform_(-3e38, 3e38), "uniform_", "not a finite range in float32");
}

TEST(Edges, TheSoftmaxFamily) {
  EXPECT_TRUE(has_values(log_softmax(vec({3e9, 3e9}, kFloat32), 0), Values(2, -std::numbers::ln2), 1e-7));
  EXPECT_TRUE(has_values(log_softmax(vec({0, -50}), 0), {-std::exp(-50), -50}, 1e-14));
  EXPECT_TRUE(has_values(softmax(vec({-kInf, 0, 0}), 0), {0, 0.5, 0.5}));
  EXPECT_TRUE(has_values(logsumexp(tensor({{-kInf, -kInf}, {kInf, 1.0}, {kNan, 1.0}}), 1), {-kInf, kInf, kNan}));
  EXPECT_TRUE(has_values(derivative(F(logsumexp(x, 0)), {1e18, 1e18, -kInf}), {0.5, 0.5, 0}));
  EXPECT_TRUE(has_values(derivative(F(log_softmax(x, 0)[0]), {0, -50}), {std::exp(-50), -std::exp(-50)}, 1e-14));
  EXPECT_TRUE(has_values(derivative(F(softmax(x, 0)[0]), {0, -50}), {std::exp(-50), -std::exp(-50)}, 1e-14));
}

TEST(Edges, TiesShareTheGradientAndNanWins) {
  EXPECT_TRUE(has_values(derivative(F(amax(x)), {3, 1, 3}), {0.5, 0, 0.5}));
  EXPECT_TRUE(has_values(derivative(F(minimum(x, vec({1}))), {0, 1, 2}), {1, 0.5, 0}));
  EXPECT_TRUE(has_values(derivative(F(std::get<0>(max(x, 0))), {3, 1, 3}), {1, 0, 0}));
  const Tensor x = vec({1, kNan, 5, kNan});
  EXPECT_TRUE(has_values(stack({amax(x), amin(x), relu(x)[1], clamp(x, 0, 2)[1]}), Values(4, kNan)));
  EXPECT_EQ(argmax(x).item<int64_t>(), 1);
}

}  // namespace
}  // namespace spool::test
