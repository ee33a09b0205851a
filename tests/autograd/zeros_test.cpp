// A zero times an infinite slope: zero if the function is flat there, and else NaN.
#include "ops/op_table.h"

#include <cmath>
#include <random>

namespace spool::test {
namespace {

/// The same values from a steep op, so that the marks of their gradient reach `x`.
Tensor behind_steep_op(const Tensor& x) { return x / ones_like(x); }

std::vector<bool> final_zeros_of(const Tensor& g) {
  std::vector<bool> found;
  for (const double value : values_of(g)) found.push_back(value == 0 && std::signbit(value));
  return found;
}

class ZeroMarks : public OpTable {
 protected:
  /// The gradients for the seed `factor` where `is_seeded`, and a final zero elsewhere.
  static Tensors gradients(const Tensors& inputs, const Tensor& is_seeded, const Tensor& factor) {
    Tensors variables;
    const Tensor result = op().call(transformed(inputs, [&](const Tensor& x) {
      return is_integral(x.dtype()) ? x : behind_steep_op(variables.emplace_back(leaf(x)));
    }));
    return autograd::grad({result * leaf(factor)}, variables, {to(is_seeded, result.dtype())});
  }
};

TEST_P(ZeroMarks, AreOnlyWhereTheFunctionIsFlat) {
  for (const Dtype dtype : {kFloat32, kFloat64, kComplex128}) {
    if (!has_gradient(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case& shapes) {
      if (!inputs[0].is_cpu() && (is_large(shapes) || dtype != kFloat32)) return;
      const Tensor seed = seed_for(inputs);
      const Tensor is_seeded = real(seed) > 1;
      const Tensors slopes = gradients(inputs, is_seeded, seed);
      const Tensors zeros = gradients(inputs, is_seeded, zeros_like(seed));
      for (size_t k = 0; k < slopes.size(); ++k) {
        const Values slope = values_of(slopes[k]);
        const std::vector<bool> is_final = final_zeros_of(zeros[k]);
        for (size_t i = 0; i < slope.size(); ++i) ASSERT_TRUE(!is_final[i] || slope[i] == 0) << k << ", element " << i;
      }
    });
  }
}

using ElementwiseZeroMarks = ZeroMarks;

TEST_P(ElementwiseZeroMarks, AreKept) {
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64, kComplex128}) {
    if (!has_gradient(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case& shapes) {
      if (!inputs[0].is_cpu() && (is_large(shapes) || dtype != kFloat32)) return;
      const Tensor seed = seed_for(inputs);
      const Tensors slopes = gradients(inputs, ones_like(seed), seed);
      const Tensors masked = gradients(inputs, zeros_like(seed), seed);
      for (size_t k = 0; k < masked.size(); ++k) {
        if (!any(slopes[k] != 0).item<bool>()) continue;
        EXPECT_EQ(std::ranges::count(final_zeros_of(masked[k]), false), 0) << "input " << k;
      }
    });
  }
}

TEST_P(ElementwiseZeroMarks, DecideAtAnInfiniteSlope) {
  if (!has_gradient(kFloat64)) GTEST_SKIP() << "no gradient of its own";
  const Tensor points = vec({-1, 0, 0.5, 1, 2});
  Tensors inputs;
  for (const Range& range : op().ranges) {
    inputs = transformed(inputs, [](const Tensor& x) { return repeat(x, {5}); });
    const int64_t repeats = inputs.empty() ? 1 : inputs[0].numel() / 5;
    const Tensor column = flatten(expand(unsqueeze(points, 1), {5, repeats}));
    inputs.push_back(range.dtype ? to(abs(column), *range.dtype) : column);
  }
  const Tensor one = ones_like(op().call(inputs));
  const Tensors slopes = gradients(inputs, one, one);
  const Tensors by_arithmetic = gradients(inputs, one, 0 * one);
  const Tensors masked = gradients(inputs, 0 * one, one);
  for (size_t k = 0; k < slopes.size(); ++k) {
    EXPECT_FALSE(any(masked[k] != 0).item<bool>()) << "input " << k << masked[k];
    const bool takes_any_zero = op().name == "chain_div" || op().name == "chain_quotient";
    const Tensor is_swallowed = isinf(slopes[k]) & ~isnan(by_arithmetic[k]);
    EXPECT_TRUE(takes_any_zero || !any(is_swallowed).item<bool>()) << "input " << k << slopes[k] << by_arithmetic[k];
  }
}

INSTANTIATE_OP_TESTS(ZeroMarks, true);
INSTANTIATE_OP_TESTS(ElementwiseZeroMarks, record.is_elementwise);

/// Two ways to write one function of x >= 0. The first has an infinite slope on the way at 0.
struct Twins {
  Tensor (*singular)(const Tensor& x);
  Tensor (*smooth)(const Tensor& x);
};

#define TWINS(singular, smooth)                                                      \
  Twins {                                                                            \
    [](const Tensor& x) { return singular; }, [](const Tensor& x) { return smooth; } \
  }

/// The share of a key whose prior weight is x, beside one whose weight is 1.
Tensor attended(const Tensor& x) {
  const Tensor mask = unsqueeze(stack({log(x), 0 * x}, 1), 1);
  const Tensor values = expand(reshape(vec({1, 0}), {2, 1}), {2, 2, 1});
  return flatten(scaled_dot_product_attention(ones({2, 1, 1}, kFloat64), zeros_like(values), values, mask));
}

const std::array kTwins{
    TWINS(square(sqrt(x)), x + 0),
    TWINS(sqrt(x) * sqrt(x), x + 0),
    TWINS(square(sqrt(square(x))), x* x),
    TWINS(sqrt(square(square(x))), x* x),
    TWINS(square(abs(x)), x* x),
    TWINS(square(abs(sqrt(x))), x + 0),
    TWINS(square(hypot(x, 2 * x)), 5 * x * x),
    TWINS(square(norm(stack({x, x}), 2, 0)), 2 * x * x),
    TWINS(square(norm(stack({sqrt(x), x}), 2, 0)), x + x * x),
    TWINS(square(spool::std(stack({x, 3 * x}), 0, false)), x* x),
    TWINS(pow(pow(x, 0.25), 4), x + 0),
    TWINS(exp(log(x)), x + 0),
    TWINS(pow(2, log2(x)), x + 0),
    TWINS(1 / (1 / x), x + 0),
    TWINS(x* x / (1 / x), x* x* x),
    TWINS(square(1 / rsqrt(x)), x + 0),
    TWINS(2 - 2 * cos(sqrt(x)), x - x * x / 12),
    TWINS(square(sinh(sqrt(x))), x + x * x / 3),
    TWINS(sqrt(x) * tanh(sqrt(x)), x - x * x / 3),
    TWINS(1 - cos(acos(1 - x)), x + 0),
    TWINS(1 - sin(asin(1 - x)), x + 0),
    TWINS(sigmoid(logit(x)), x + 0),
    TWINS(1 - erf(erfinv(1 - x)), x + 0),
    TWINS(1 - exp(log1p(x - 1)) - 1 + 2 * x, x + 0),
    TWINS(exp(log1mexp(-x)), -expm1(-x)),
    TWINS(exp(-lgamma(x)), x* exp(-lgamma(x + 1))),
    TWINS(-1 / digamma(x), x / (1 - x * digamma(x + 1))),
    TWINS(logaddexp(log(x), zeros_like(x)), log1p(x)),
    TWINS(logsumexp(stack({log(x), 0 * x}), 0), log1p(x)),
    TWINS(softmax(stack({log(x), 0 * x}), 0)[0], x / (1 + x)),
    TWINS(prod(stack({sqrt(x), sqrt(x)}), 0), x + 0),
    TWINS(cumprod(stack({sqrt(x), sqrt(x)}), 0)[1], x + 0),
    TWINS(diagonal(outer(sqrt(x), sqrt(x))), x + 0),
    TWINS(lerp(0 * x, sqrt(x), sqrt(x)), x + 0),
    TWINS(square(sqrt(prod(stack({x, 4 * x}), 0))), 4 * x * x),
    TWINS(pow(prod(stack({x, 2 * x, 4 * x}), 0), 1.0 / 3), 2 * x),
    TWINS(sqrt(cumprod(stack({x, x}), 0)[1]), x + 0),
    TWINS(attended(x), x / (1 + x)),
    TWINS(igamma(1, igammainv(1, 1 - x)) * -1 + 1, x + 0),
};

/// A random function of two numbers that is 0 at 0, and not negative beside it.
Tensor random_function(std::mt19937& random, const Tensor& x, bool is_singular, int depth) {
  const auto next = [&] { return random_function(random, x, is_singular, depth - 1); };
  if (depth == 0) return x;
  const auto choice = random() % 8;
  const Twins& twins = kTwins.at(random() % kTwins.size());
  const Tensor a = next();
  if (choice == 0) return a + next();
  if (choice == 1) return a * (1 + flip(next(), {0}));
  if (choice == 2) return -(0 - a) * vec({0.5, 2});
  if (choice == 3) return where(vec({1, 0}) > 0, a, next());
  return is_singular ? twins.singular(a) : twins.smooth(a);
}

::testing::AssertionResult is_right_or_not_finite(const Tensor& found, const Tensor& exact) {
  return is_near(where(isfinite(found), found, exact), exact, 1e-9);
}

void expect_like_its_twin(const std::function<Tensor(const Tensor&, bool)>& f) {
  const Tensor origin = vec({0, 0});
  const auto by_rows = [&](bool is_singular) {
    return jacobian([&](const Tensor& x) { return f(x, is_singular); }, origin);
  };
  const auto by_columns = [&](bool is_singular) {
    return jvp([&](const Tensor& x) { return f(x, is_singular); }, origin, vec({1, 0}));
  };
  const auto second = [&](bool is_singular) {
    return hessian([&](const Tensor& x) { return sum(exp(f(x, is_singular))); }, origin);
  };
  ASSERT_TRUE(has_values(f(origin, true), {0, 0}));
  EXPECT_TRUE(is_right_or_not_finite(by_rows(true), by_rows(false)));
  EXPECT_TRUE(is_right_or_not_finite(by_columns(true), by_columns(false)));
  EXPECT_TRUE(is_right_or_not_finite(second(true), second(false)));
}

TEST(Zeros, SmoothFunctionsOfSingularOpsHaveRightDerivativesOrNone) {
  for (size_t k = 0; k < kTwins.size(); ++k) {
    SCOPED_TRACE(concat("twins ", k));
    expect_like_its_twin(
        [&](const Tensor& x, bool is_singular) { return is_singular ? kTwins[k].singular(x) : kTwins[k].smooth(x); });
  }
  for (unsigned seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    expect_like_its_twin([&](const Tensor& x, bool is_singular) {
      std::mt19937 random(seed);
      return random_function(random, x, is_singular, 2 + static_cast<int>(seed % 2));
    });
  }
}

TEST(Zeros, SecondDerivativesAcrossASingularPointAreRightOrNone) {
  const auto mixture = [](const Tensor& w) { return logsumexp(log(w), 0); };
  EXPECT_TRUE(is_right_or_not_finite(hessian(mixture, vec({0, 0.5})), full({2, 2}, -4, kFloat64)));
  const auto slope = [](const Tensor& x) { return jacobian([](const Tensor& t) { return sum(square(abs(t))); }, x); };
  EXPECT_TRUE(is_right_or_not_finite(jvp(slope, vec({0, 1}), vec({1, 1})), vec({2, 2})));
}

TEST(Zeros, AGradientThatUnderflowsInACastOrAMeanIsNotFinal) {
  const Tensor x = leaf(zeros({2}, kFloat16));
  EXPECT_TRUE(has_values(gradient(sum(to(sqrt(x), kFloat32)) * -1e-8, x), {kNan, kNan}));
  EXPECT_TRUE(has_values(gradient(mean(sqrt(x)) * -0x1p-24, x), {kNan, kNan}));
}

TEST(Zeros, WhatASelectionLeftOutIsFinal) {
  const std::vector<Tensor (*)(const Tensor&)> selections{
      [](const Tensor& y) { return where(y > 0, y, 0); },
      [](const Tensor& y) { return relu(y); },
      [](const Tensor& y) { return clamp(y, 1, 9); },
      [](const Tensor& y) { return maximum(y, ones_like(y)); },
      [](const Tensor& y) { return amax(y); },
      [](const Tensor& y) { return std::get<0>(topk(y, 1)); },
      [](const Tensor& y) { return y[1]; },
      [](const Tensor& y) { return -(0 - y)[1]; },
      [](const Tensor& y) { return index_select(y, 0, ones({1}, y.options().dtype(kInt64))); },
      [](const Tensor& y) {
        return max_pool2d(reshape(y, {1, 1, 1, 2}), {1, 2});
      },
      [](const Tensor& y) {
        return diagonal(reshape(flip(y, {0}), {1, 2}));
      },
      [](const Tensor& y) { return cumsum(flip(y, {0}), 0)[0]; },
      [](const Tensor& y) { return cumprod(flip(y, {0}), 0)[0]; },
      [](const Tensor& y) { return prod(unsqueeze(y, 1), 1)[1]; },
      [](const Tensor& y) { return y * arange(2, y.options()); },
      [](const Tensor& y) { return lerp(zeros_like(y), y, arange(2, y.options())); },
      [](const Tensor& y) { return (unsqueeze(y, 1) + zeros({128}, y.options()))[1] / 128; },
      [](const Tensor& y) {
        return (y + zeros({128, 1}, y.options())).t()[1] / 128;
      },
      [](const Tensor& y) {
        return y[1] + sum(softmax(stack({y, y}, 1), 1)[1]);
      },
      [](const Tensor& y) { return checkpoint([](const Tensors& in) { return -in[0]; }, {-y})[1]; },
  };
  for (const Device device : devices()) {
    for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
      for (size_t k = 0; k < selections.size(); ++k) {
        const Tensor x = leaf(vec({0, 4}, dtype).to(device));
        sum(selections[k](sqrt(x))).backward();
        EXPECT_TRUE(has_values(x.grad(), {0, 0.25})) << "selection " << k << " in " << dtype << " on " << device;
      }
    }
  }
}

TEST(Zeros, AConstantFactorOfZeroIsFinalOnEitherSide) {
  const Tensor constant = vec({0, 4});
  const Tensor scale = leaf(vec({1}));
  EXPECT_TRUE(has_values(gradient(sqrt(constant * scale), scale), {1}));
  EXPECT_TRUE(has_values(gradient(cos(sqrt(constant / scale)), scale), {std::sin(2.0)}, 1e-15));
  EXPECT_TRUE(has_values(hessian([&](const Tensor& s) { return sum(sqrt(constant / s)); }, vec({1})), {1.5}));
  EXPECT_TRUE(has_values(jvp([&](const Tensor& s) { return sqrt(constant * s); }, vec({1}), vec({1})), {0, 1}));
  const Tensor x = leaf(vec({0, 1}));
  EXPECT_TRUE(has_values(gradient(xlogy(constant, sqrt(x)), x), {0, 2}));
}

TEST(Zeros, ASeedOfZeroIsFinalThroughOneOpOrMany) {
  const Tensor x = leaf(vec({0, 4}));
  for (const bool create_graph : {false, true}) {
    for (const Tensor& y :
         {sqrt(x), -sqrt(x) * -1, log(x), checkpoint([](const Tensors& in) { return sqrt(in[0]); }, {x})})
      EXPECT_TRUE(has_values(autograd::grad({y}, {x}, {vec({0, 1})}, true, create_graph)[0], {0, 0.25}));
  }
  EXPECT_TRUE(has_values(digamma_grad(x, vec({0, 0})), {0, 0}));
}

TEST(Zeros, ALimitAtAnInfiniteConstantIsFlat) {
  const Tensor scale = leaf(vec({2}));
  EXPECT_TRUE(has_values(gradient(ndtr(vec({kInf}) / scale), scale), {0}));
  EXPECT_TRUE(has_values(gradient(exp(-scale * vec({kInf})), scale), {0}));
}

TEST(Zeros, ANormHasTheGradientZeroAtZero) {
  const Tensor x = leaf(vec({0, 0}));
  for (const double order : {1.0, 1.5, 2.0, 3.0}) EXPECT_TRUE(has_values(gradient(norm(x, order), x), {0, 0}));
  EXPECT_TRUE(has_values(hessian([](const Tensor& t) { return sum(abs(t)); }, x), {0, 0, 0, 0}));
}

TEST(Zeros, AHookOrAUsersOpNeverMakesOneFinal) {
  const auto negated = define_op(
      "negated", [](const Tensors& in) { return -in[0]; },
      [](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{-g}; });
  const auto root = define_op(
      "root", [](const Tensors& in) { return sqrt(in[0]); },
      [](const Tensors& in, const Tensor&, const Tensor& g) { return Tensors{g * (rsqrt(in[0]) / 2)}; });
  const Tensor x = leaf(vec({0, 0}));
  EXPECT_TRUE(has_values(gradient(cos(negated({sqrt(x)})), x), {kNan, kNan}));
  EXPECT_TRUE(has_values(jvp([&](const Tensor& t) { return root({pow(t, 2.5)}); }, x, vec({1, 0})), {kNan, 0}));
  const Tensor reversed = sqrt(x);
  reversed.register_hook([](const Tensor& g) { return -g; });
  EXPECT_TRUE(has_values(gradient(cos(reversed)[0], x), {kNan, 0}));
}

TEST(Zeros, TheToolsNameTheOp) {
  const auto f = [](const Tensors& in) { return cos(sqrt(in[0] * in[0] * in[0] * in[0])) + in[0]; };
  const std::string report = concat(gradcheck(f, {leaf(vec({0}))}));
  EXPECT_NE(report.find("no finite slope in sqrt"), std::string::npos) << report;
  const AnomalyGuard guard;
  EXPECT_FAILS(sum(cos(sqrt(leaf(vec({0}))))).backward(), "sqrt", "a zero that arithmetic made");
}

TEST(Zeros, AFunctionOfAMatrixAtEqualEigenvaluesIsNotZero) {
  const Tensor a = leaf(eye(2, kFloat64));
  const auto [values, vectors] = linalg_eigh(a);
  const Tensor logarithm = matmul(vectors * log(values), vectors.t());
  EXPECT_TRUE(all(isnan(gradient(logarithm * (1 + a.detach()), a))).item<bool>());

  const Tensor b = leaf(diag(vec({1, 1, 3})));
  const auto [sizes, axes] = linalg_eigh(b);
  EXPECT_TRUE(has_values(gradient(sum(sizes) + axes[0][2] * axes[2][2], b), {1, 0, 0.25, 0, 1, 0, 0.25, 0, 1}));
}

}  // namespace
}  // namespace spool::test
