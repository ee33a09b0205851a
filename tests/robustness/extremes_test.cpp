// Every op at the ends of each dtype's range.
#include <spool/ops/common/rules.h>

#include "ops/op_table.h"

#include <cmath>

namespace spool::test {
namespace {

bool is_among(const OpRecord& op, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return op.name.starts_with(prefix); });
}

/// The same kinds of number, in the same order, for each dtype.
Values extremes_of(const OpRecord& op, Dtype dtype) {
  auto [least, below_one, most] = detail::limits_of(dtype);
  if (dtype == kFloat64 && is_among(op, {"igamma", "beta", "lbeta", "log_rising"}))
    std::tie(least, below_one, most) = std::tuple(1e-290, 1 - 5e-11, 1e300);  // their limits, in docs/accuracy.md
  Values points{0, kNan};
  for (const double size :
       {least * 2 * (1 - below_one), least, std::sqrt(least) / 8, 0.5, 1.0, 3.0, std::sqrt(most) * 8, most, kInf})
    points.insert(points.end(), {size, -size});
  return points;
}

/// Every combination of them.
Tensors grid_of(const OpRecord& op, Dtype dtype) {
  const Tensor points = vec(extremes_of(op, dtype), dtype);
  const Sizes shape(op.ranges.size(), points.numel());
  Tensors inputs;
  for (const Range& range : op.ranges) {
    const Tensor along = transpose(expand(points, shape), std::ssize(inputs), -1);
    inputs.push_back(flatten(range.dtype ? to(along > 0, *range.dtype) : along));
  }
  if (is_among(op, {"tanh_grad", "sigmoid_grad"})) inputs[0] = clamp(inputs[0], -1, 1);  // it is the function's result
  return inputs;
}

Tensor in_doubles(const Tensor& x) { return is_integral(x.dtype()) ? x : x.to(kFloat64); }

/// Names the first few places where `is_wrong` holds.
::testing::AssertionResult is_nowhere(const Tensor& is_wrong, const Tensors& inputs, const Tensor& found,
                                      const Tensor& exact) {
  const Values places = values_of(nonzero(is_wrong));
  if (places.empty()) return ::testing::AssertionSuccess();
  std::string text = concat(places.size(), " wrong in ", found.dtype());
  for (size_t k = 0; k < places.size() && k < 6; ++k) {
    const auto at = static_cast<int64_t>(places[k]);
    text += "\n  at";
    for (const Tensor& input : inputs) text += concat(" ", input[at].item<double>());
    text += concat(": ", found[at].item<double>(), ", not ", exact[at].item<double>());
  }
  return ::testing::AssertionFailure() << text;
}

using ElementwiseOp = OpTable;
using ScalableOp = OpTable;

// The record of `complex` multiplies its results, which overflows. The inputs of chain_quotient are tied to each other,
// and it meets the extremes that can occur as the gradient of `div`.
INSTANTIATE_OP_TESTS(ElementwiseOp, record.is_elementwise&& record.dtype(kFloat64) == kFloat64 &&
                                        record.name != "complex" && record.name != "chain_quotient");
// Those two records add a constant to their input, so they have a test of their own below.
INSTANTIATE_OP_TESTS(ScalableOp, !record.is_elementwise && !record.ranges[0].dtype &&
                                     !is_among(record, {"linalg_cholesky", "linalg_svd"}));

/// float64 has room for every intermediate value of a narrower type, so it shows what the result should be.
TEST_P(ElementwiseOp, MeetsExtremeValuesAsAWiderTypeDoes) {
  if (is_among(op(), {"add__alpha", "log_softmax_grad"}))
    GTEST_SKIP() << "it rounds a product of two of its inputs; see docs/accuracy.md";
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32}) {
    if (result_dtype(dtype) != dtype) continue;
    const Tensors inputs = grid_of(op(), dtype);
    const Tensor seed = ones_like(inputs[0]);
    const Tensors found = differentiate(inputs, seed);
    const Tensors exact = differentiate(transformed(inputs, in_doubles), in_doubles(seed));
    for (size_t k = 0; k < found.size(); ++k) {
      const Tensor wanted = in_doubles(exact[k].to(dtype));
      const Tensor is_right =
          isclose(in_doubles(found[k]), wanted, 16 * tolerance(dtype), detail::limits_of(dtype).least, true);
      const Tensor counts = k == 0 ? ones_like(is_right) : isfinite(found[0]) & ~isnan(wanted);
      EXPECT_TRUE(is_nowhere(counts & ~is_right, inputs, found[k], wanted)) << "result " << k;
    }
  }
}

TEST_P(ElementwiseOp, HasNoNanAtTheEndsOfFloat64ThatItLacksFurtherIn) {
  const Tensors inputs = grid_of(op(), kFloat64);
  const Tensors found = differentiate(inputs, ones_like(inputs[0]));
  const Tensors inner = differentiate(transformed(grid_of(op(), kFloat32), in_doubles), ones_like(inputs[0]));
  for (size_t k = 0; k < found.size(); ++k) {
    const Tensor counts = k == 0 ? isfinite(inner[0]) : isfinite(found[0]) & ~isnan(inner[k]);
    EXPECT_TRUE(is_nowhere(counts & isnan(found[k]), inputs, found[k], inner[k])) << "result " << k;
  }
}

TEST_P(ElementwiseOp, PassesNothingBackFromAMaskedElement) {
  for (const Dtype dtype : {kFloat16, kFloat32, kFloat64}) {
    if (result_dtype(dtype) != dtype) continue;
    const Tensors inputs = grid_of(op(), dtype);
    const Tensor seed = zeros_like(inputs[0]);
    const Tensors found = differentiate(inputs, seed);
    for (size_t k = 1; k < found.size(); ++k) EXPECT_TRUE(is_nowhere(found[k] != 0, inputs, found[k], seed)) << k;
  }
}

/// Where scaling the first input scales a result by some power, that holds for as long as the result fits.
TEST_P(ScalableOp, ScalesToTheEndsOfTheRange) {
  const int headroom = is_among(op(), {"attention", "cross_entropy"}) ? 4 : 0;  // for each score or loss to fit
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    if (result_dtype(dtype) != dtype) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case& shapes) {
      if (&shapes != op().cases.data()) return;
      const Tensor seed = seed_for(inputs);
      const auto at = [&](int exponent) {
        Tensors scaled = inputs;
        scaled[0] = scaled[0] * std::exp2(exponent);
        return differentiate(scaled, seed);
      };
      const auto times = [](const Tensor& x, int exponent) {
        return in_doubles(x) * std::exp2(exponent / 2) * std::exp2(exponent - exponent / 2);
      };
      const auto agree = [&](const Tensor& x, const Tensor& expected) {
        const Tensor size = clamp_min(amax(abs(in_doubles(expected))), 1e-300);
        return is_near(x / size, in_doubles(expected) / size, 64 * tolerance(dtype));
      };
      const int top = std::ilogb(detail::limits_of(dtype).most) - 1;
      const int size_of_input = std::ilogb(std::max(amax(abs(inputs[0])).item<double>(), 1.0));
      for (const int sign : {1, -1}) {
        const Tensors near = at(sign * 30);
        const Tensors next = at(sign * 40);
        for (const int exponent : {top * 3 / 5, sign > 0 ? top - size_of_input - headroom : top - 8}) {
          const Tensors far = at(sign * exponent);
          for (size_t k = 0; k < far.size(); ++k) {
            for (const int power : {-1, 0, 1}) {
              const int shift = power * sign * (exponent - 40);
              const auto size = amax(abs(times(next[k], shift))).item<double>();
              if (!agree(times(next[k], -10 * power * sign), near[k]) || !(std::abs(std::log2(size)) < top + 1))
                continue;
              EXPECT_TRUE(agree(times(far[k], -shift), next[k])) << "result " << k << " at 2^" << sign * exponent;
            }
          }
        }
      }
    });
  }
}

TEST(Range, ASumMayPassTheGreatestDouble) {
  constexpr double kMost = 0x1p1023;
  EXPECT_TRUE(has_values(sum(vec({kMost, kMost, -kMost})), {kMost}));
  const Tensor columns = expand(vec({kMost, 0x1p-1074, kInf, kNan}), {70000, 4});
  EXPECT_TRUE(has_values(mean(columns, 0), {kMost, 0x1p-1074, kInf, kNan}));
  EXPECT_TRUE(has_values(mean(contiguous(t(columns)), 1), {kMost, 0x1p-1074, kInf, kNan}));
}

TEST(Range, ALongSumDoesNotStallAlongAnyAxis) {
  for (const Dtype dtype : {kFloat16, kBFloat16}) {
    for (const int64_t axis : {0, 1, 2}) {
      Sizes sizes{2, 2, 2};
      sizes[axis] = 8192;
      const Tensor x = contiguous(expand(vec({1}, dtype), sizes));
      const Tensor factor = leaf(narrow(x, axis, 0, 1));
      for (const Tensor& total : {sum(x, axis), select(cumsum(x, axis), axis, -1), gradient(x * factor, factor)})
        EXPECT_TRUE(has_values(total, Values(4, 8192))) << dtype << " along " << axis;
    }
  }
}

TEST(Range, NormalisationTakesAnyScale) {
  for (const auto& [size, dtype] :
       {std::pair{0x1p127, kFloat32}, {0x1p-140, kFloat32}, {0x1p1023, kFloat64}, {0x1p-1060, kFloat64}}) {
    const Tensor x = vec({size, size, -size, -size}, dtype);
    EXPECT_TRUE(has_values(layer_norm(x, {4}, {}, {}, 0), {1, 1, -1, -1}, 1e-6)) << size;
    EXPECT_TRUE(has_values(batch_norm(unsqueeze(x, 1), {}, {}, {}, {}, true, 0.1, 0), {1, 1, -1, -1}, 1e-6)) << size;
    EXPECT_TRUE(has_values(layer_norm(abs(x), {4}), Values(4, 0))) << size;
  }
}

TEST(Range, ARowThatIsNotFiniteNormalisesToNan) {
  for (const double bad : {kNan, kInf}) EXPECT_TRUE(has_values(layer_norm(vec({5, bad, 1, 1}), {4}), Values(4, kNan)));
}

TEST(Range, FactorisationsTakeAnyScale) {
  const Tensor a = reshape(vec({4, 1, 1, 3}), {2, 2});
  using Function = Tensor (*)(const Tensor&);
  const std::vector<std::pair<double, Function>> with_powers{
      {-1, linalg_inv},
      {-1, [](const Tensor& m) { return linalg_pinv(m); }},
      {0.5, [](const Tensor& m) { return linalg_cholesky(m); }},
      {1, [](const Tensor& m) { return linalg_eigvalsh(m); }},
      {1, linalg_svdvals},
      {0, [](const Tensor& m) { return std::get<0>(linalg_qr(m)); }},
      {1, [](const Tensor& m) { return std::get<1>(linalg_qr(m)); }}};
  for (const double scale : {0x1p1000, 0x1p-1000}) {
    for (const auto& [power, f] : with_powers) {
      const Tensor x = leaf(a);
      const Tensor result = f(x * scale) / std::pow(scale, power);
      EXPECT_TRUE(is_near(result, f(a), 1e-14)) << scale << " to the " << power;
      if (power < 0) continue;  // the gradient by the scaled matrix is 1 / scale on its way
      EXPECT_TRUE(is_near(gradient(result, x), gradient(f(x), x), 1e-14)) << scale << " to the " << power;
    }
    EXPECT_TRUE(has_values(logdet(a * scale), {std::log(11) + 2 * std::log(scale)}, 1e-15));
  }
}

TEST(Range, ASlopeThatOverflowsMayStillGiveAGradient) {
  const Tensor x = leaf(vec({0x1p-140, -0x1p-140}, kFloat32));
  EXPECT_TRUE(has_values(gradient(lgamma(x) * 0x1p-100, x), {-0x1p40, 0x1p40}));
}

}  // namespace
}  // namespace spool::test
