#include <spool/autograd/gtest.h>
#include <spool/autograd/matrix_function.h>

#include "support/check.h"

#include <cmath>
#include <numbers>

namespace spool::test {
namespace {

/// A dense symmetric matrix with those eigenvalues, but for rounding.
Tensor with_spectrum(const Values& values) {
  const Tensor q = std::get<0>(linalg_qr(randn({std::ssize(values), std::ssize(values)}, kFloat64)));
  return matmul(q * vec(values), t(q));
}

Tensor symmetrised(const Tensor& a) { return (a + mT(a)) / 2; }

UnaryFunction of_spectrum(const UnaryFunction& f) {
  return [f](const Tensor& a) { return linalg_symmetric_function(a, f); };
}

/// The value, and each order's gradient along a random direction of the one before.
void expect_same_derivatives(const UnaryFunction& f, const UnaryFunction& reference, const Tensor& at,
                             const Values& tolerances) {
  const Tensor a = leaf(at);
  Tensor got = f(a);
  Tensor wanted = reference(symmetrised(a));
  for (size_t order = 0; order < tolerances.size(); ++order) {
    const Tensor direction = randn_like(at);
    if (order > 0) std::tie(got, wanted) = std::pair(gradient(got * direction, a), gradient(wanted * direction, a));
    EXPECT_TRUE(is_near(got, wanted, tolerances[order])) << "order " << order << " at " << linalg_eigvalsh(at);
  }
}

TEST(SymmetricFunction, DerivativesHoldAtEveryGap) {
  const UnaryFunction exponential = [](const Tensor& a) { return matrix_exp(a); };
  for (const double gap : {0.0, 1e-14, 1e-9, 1e-5, 1e-3, 1e-2, 0.3}) {
    const Tensor a = with_spectrum({1, 1 + gap, 1 + 3 * gap, 2.5});
    const Values tolerances{1e-14, 1e-12, 1e-9, 1e-7, 1e-5};
    expect_same_derivatives(of_spectrum([](const Tensor& x) { return exp(x); }), exponential, a, tolerances);
    expect_same_derivatives(of_spectrum([](const Tensor& x) { return 1 / x; }), linalg_inv, a, tolerances);
    // Near 0 this function has far more error than the rounding of its value.
    expect_same_derivatives(of_spectrum([](const Tensor& x) { return exp(x) - 1; }),
                            [](const Tensor& x) { return matrix_exp(x) - eye(3, kFloat64); },
                            with_spectrum({0, gap, 3 * gap}), {1e-14, 1e-12, 1e-9});
  }
}

TEST(SymmetricFunction, AFunctionWhoseValuesAreAllRounding) {
  for (const double gap : {1e-14, 1e-11, 1e-9}) {
    const Tensor a = leaf(diag(vec({1, 1 + gap, 1 + 3 * gap})));
    const Tensor y = linalg_symmetric_function(a, [](const Tensor& x) { return 1e6 * (x * log(x) - x + 1); });
    EXPECT_TRUE(is_near(gradient(gradient(y, a), a), full_like(a, 3e6), 1e-8)) << gap;
  }
}

TEST(SymmetricFunction, EigenvaluesOfManySizes) {
  const Tensor x = vec({1e-30, 1e-12, 1.00001e-12, 1e-3, 1, 1e9});
  const Tensor a = leaf(diag(x));
  const Tensor roots = sqrt(x) + unsqueeze(sqrt(x), 1);
  const Tensor first = gradient(linalg_symmetric_function(a, [](const Tensor& y) { return sqrt(y); }), a);
  EXPECT_TRUE(has_values(first, values_of(1 / roots), 1e-12));
  // The root's second difference is -1 / ((a + b) (b + c) (a + c)), in the roots of its points.
  const Tensor second = -2 * matmul(1 / roots, 1 / roots) / roots;
  const Tensor both = -2 * sum(1 / (unsqueeze(roots, 0) * unsqueeze(roots, 1)), 2) / roots;
  EXPECT_TRUE(has_values(gradient(first, a), values_of((second + both) / 2), 1e-9));
}

Tensor through_eigh(const Tensor& a, const UnaryFunction& f) {
  const auto [values, vectors] = linalg_eigh(a);
  return matmul(vectors * f(values), t(vectors));
}

TEST(SymmetricFunction, WavesBetweenEigenvalues) {
  for (const auto& [offset, gap] : {std::pair{1e4, 9.0}, {0.0, 1e-5}, {0.0, 1e4}}) {
    const UnaryFunction wave = [rate = 4 * std::numbers::pi / gap](const Tensor& x) { return sin(rate * x + 1); };
    const Tensor steps = cat({arange(3, kFloat64), 3 + arange(12, kFloat64) + rand(12, kFloat64) / 2});
    expect_same_derivatives(of_spectrum(wave), [&](const Tensor& a) { return through_eigh(a, wave); },
                            diag(offset + gap * steps), {1e-14, 1e-9, 1e-9});
  }
}

TEST(SymmetricFunction, KinksAndJumpsBetweenEigenvalues) {
  for (const double scale : {1.0, 1e-9, 1e-20}) {
    const Tensor a = with_spectrum({-2 * scale, scale, 1.5 * scale});
    for (const UnaryFunction& f : {UnaryFunction([](const Tensor& x) { return relu(x); }),
                                   UnaryFunction([](const Tensor& x) { return sign(x) + 0 * x; })}) {
      const auto by_eigh = [&](const Tensor& x) { return through_eigh(x, f); };
      expect_same_derivatives(of_spectrum(f), by_eigh, a, {1e-14, 1e-12, 1e-11});
    }
  }
}

Tensor matrix_power_of(const Tensors& in) {
  return linalg_symmetric_function(symmetrised(in[0]), [&](const Tensor& x) { return pow(x, in[1]); });
}

TEST(SymmetricFunction, GradientsReachWhatTheFunctionClosesOver) {
  const Tensor a = stack({with_spectrum({2, 2, 0.5}), 1.5 * eye(3, kFloat64)});
  EXPECT_GRADCHECK(matrix_power_of, {a, view(vec({0.3, -1.2}), {2, 1})}, {.order = 2});
  EXPECT_GRADCHECK(matrix_power_of, {2 * eye(2, kFloat64), vec({0.5})}, {.order = 3});
  const Tensor p = leaf(vec({0.5}));
  EXPECT_TRUE(has_values(gradient(matrix_power_of({4 * eye(2, kFloat64), p}), p), {4 * std::log(4)}, 1e-14));
}

TEST(SymmetricFunction, InGraphsAndBatches) {
  const Tensor a = leaf(stack({with_spectrum({2, 2, 0.5}), 1.5 * eye(3, kFloat64)}));
  const Tensor p = leaf(view(vec({0.3, -1.2}), {2, 1}));
  const Tensor weights = randn({3, 3}, kFloat64);
  const auto orders = [&](const Tensor& y) {
    const Tensor first = gradient(square(y) * weights, a);
    return cat({flatten(y), flatten(first), flatten(gradient(first * weights, a)), flatten(gradient(first, p))});
  };
  const Tensor wanted = orders(matrix_power_of({a, p}));
  const Tensors examples{stack({with_spectrum({1, 2, 3}), with_spectrum({4, 5, 6})}), ones_like(p)};
  const Graph graph = record([](const Tensors& in) { return Tensors{matrix_power_of(in)}; }, examples);
  EXPECT_TRUE(is_near(orders(graph({a, p})[0]), wanted, 1e-12));
  EXPECT_TRUE(is_near(orders(vmap(matrix_power_of)({a, p})[0]), wanted, 1e-12));

  const auto cost = [&](const Tensors& in) { return sum(square(matrix_power_of(in)) * weights); };
  const Tensor first = gradient(cost({a, p}), a);
  EXPECT_TRUE(is_near(autograd::grad({sum(square(graph({a, p})[0]) * weights)}, {a})[0], first, 1e-12));
  EXPECT_TRUE(is_near(record(value_and_grad(cost), examples)({a, p})[1], first, 1e-12));
  const Tensor each = vmap(value_and_grad(cost))({a, p})[1];
  EXPECT_TRUE(is_near(each, first, 1e-12));
  const Tensor second = gradient(first * weights, a);
  EXPECT_TRUE(is_near(gradient(each * weights, a), second, 1e-12));
  EXPECT_TRUE(is_near(sum(hessian(cost, Tensors{a, p})[0][0] * weights, {3, 4, 5}), second, 1e-12));
}

TEST(SymmetricFunction, RefusesWhatItCannotDifferentiate) {
  const char* op = "linalg_symmetric_function";
  const Tensor a = leaf(eye(2, kFloat64));
  EXPECT_FAILS(linalg_symmetric_function(a, nullptr), op, "empty");
  EXPECT_FAILS(linalg_symmetric_function(ones({2, 3}), [](const Tensor& x) { return x; }), op, "square");
  EXPECT_FAILS(linalg_symmetric_function(a * kNan, [](const Tensor& x) { return x; }), op, "not finite");
  EXPECT_FAILS(linalg_symmetric_function(a, [](const Tensor& x) { return sum(x); }), op, "elementwise");
  EXPECT_FAILS(linalg_symmetric_function(a, [](const Tensor& x) { return x * vec({1, 2}); }), op, "elementwise");
  EXPECT_FAILS(linalg_symmetric_function(a, [](const Tensor& x) { return x - mean(x); }), op, "elementwise");

  const UnaryFunction root = of_spectrum([](const Tensor& x) { return sqrt(x); });
  Tensor y = root(a);
  for (int order = 0; order < 4; ++order) y = gradient(y, a);
  EXPECT_FAILS(gradient(y, a), op, "order 5");
  EXPECT_TRUE(
      all(isnan(gradient(linalg_symmetric_function(-a, [](const Tensor& x) { return log(x); }), a))).item<bool>());
  const Tensor large = leaf(eye(80, kFloat64));
  EXPECT_FAILS(gradient(gradient(gradient(root(large), large), large), large), op, "2^25");
  const Tensor singular = leaf(diag(vec({0, 1})));
  EXPECT_FALSE(all(isfinite(gradient(root(singular), singular))).item<bool>());
}

}  // namespace
}  // namespace spool::test
