#include <spool/autograd/gtest.h>

#include "support/check.h"

namespace spool::test {
namespace {

using In = const Tensors&;
using T = const Tensor&;

TEST(Functional, AJacobianIsTheSameByRowsAndByColumns) {
  for (const Device device : devices()) {
    for (const int64_t rows : {0, 2, 9}) {
      const Tensor a = randn({rows, 6}, kFloat64).to(device);
      const Tensor x = randn({2, 3}, kFloat64).to(device);
      const Tensor found = jacobian([&](T t) { return matmul(a, flatten(sin(t))); }, x);
      EXPECT_TRUE(is_near(found, reshape(a * flatten(cos(x)), {rows, 2, 3}), 1e-15));
      EXPECT_FALSE(found.requires_grad());
    }
  }
}

TEST(Functional, AJacobianTakesManyRowsInAPass) {
  for (const auto& [outputs, inputs] : {std::pair{250, 40}, {40, 250}}) {
    const Tensor a = randn({outputs, inputs});
    const Profiler profiler;
    EXPECT_TRUE(has_same_bits(jacobian([&](const auto& t) { return matmul(a, t); }, randn({inputs})), a));
    for (const Profiler::Row& row : profiler.rows()) EXPECT_LT(row.calls, 12) << row.op;
  }
}

TEST(Functional, AHessianComesInChunksOrRowByRow) {
  const Tensor x = rand({700}, kFloat64);
  const auto f = [](const auto& t) { return square(sum(t)) + sum(exp(t) * t[0].template item<double>()); };
  EXPECT_TRUE(is_near(hessian(f, x), 2 + diag(exp(x) * x[0]), 1e-14));
  const auto on_host = define_op(
      "on_host", [](In in) { return sum(in[0]); }, [](In in, T, T g) { return Tensors{full_like(in[0], g.item())}; });
  EXPECT_TRUE(
      is_near(jacobian([&](T t) { return t * on_host({t}); }, x[0].expand({6})), x[0] * (1 + 6 * eye(6)), 1e-14));
}

TEST(Functional, SeveralTensorsGiveBlocksWithZerosWhereNothingDepends) {
  const Tensors xs{vec({1, 2}), vec({3}), vec({7})};
  const auto f = [](In in) { return Tensors{in[0] * in[1], ones({}, kFloat64)}; };
  const std::vector<Tensors> j = jacobian(f, xs);
  EXPECT_TRUE(has_values(j[0][0], {3, 0, 0, 3}) && has_values(j[0][1], {1, 2}) && has_values(j[0][2], {0, 0}));
  EXPECT_TRUE(is_near(j[1][0], zeros({2}), 0));
  EXPECT_TRUE(has_values(cat(vjp(f, xs, {vec({1, 10}), ones({})})), {3, 30, 21, 0}));
  const Tensors moved = jvp(f, xs, {vec({1, 10}), vec({100}), vec({5})});
  EXPECT_TRUE(has_values(moved[0], {103, 230}) && has_values(moved[1], {0}));

  const auto g = [](In in) { return sum(in[0] * in[0] * in[1]) + in[2][0]; };
  const std::vector<Tensors> h = hessian(g, xs);
  EXPECT_TRUE(has_values(h[0][0], {6, 0, 0, 6}) && has_values(h[1][0], {2, 4}) && has_values(h[2][2], {0}));
  EXPECT_TRUE(has_values(cat(hvp(g, xs, {vec({1, 0}), vec({10}), vec({1})})), {26, 40, 2, 0}));
  EXPECT_TRUE(has_values(hessian([](T t) { return sum(t); }, xs[0]), {0, 0, 0, 0}));
}

TEST(Functional, NestsWithoutConfusingTheLevels) {
  const Tensor x = vec({0.5, 3});
  const auto total = [](T t) { return sum(lgamma(t)); };
  const Tensor third = jacobian([&](T t) { return diagonal(hessian(total, t)); }, x);
  EXPECT_TRUE(is_near(diagonal(third), polygamma(2, x), 1e-14));
  // d/dx (x d/dy (x + y)) is 1, also at y = x.
  const auto inner = [](T t) { return vjp([&](T u) { return u * t * t; }, vec({1, 1}), vec({1, 1})); };
  const Tensor of_a_dead_leaf = leaf(vec({1, 2})) * 2;
  EXPECT_TRUE(has_values(jacobian(inner, of_a_dead_leaf), {4, 0, 0, 8}));
  const Tensor one = ones({}, kFloat64);
  const auto outer = [&](T t) { return t * jvp([&](T y) { return t + y; }, t, one); };
  EXPECT_TRUE(has_values(jvp(outer, one, one), {1}));
  EXPECT_GRADCHECK([](In in) { return jvp([&](T t) { return cumprod(t * in[1], 0); }, in[0], in[2]); },
                   {x, x + 1, x - 1}, {.order = 2});
}

TEST(Functional, CanBeTrainedThroughAndLeavesGradientsAlone) {
  const Tensor weight = leaf(vec({3}));
  const auto f = [&](T t) { return sum(weight * t * t); };
  const Tensor curvature = hessian(f, vec({1}));
  EXPECT_FALSE(weight.grad().defined());
  curvature.backward();
  EXPECT_TRUE(has_values(weight.grad(), {2}));
  const NoGradGuard off;
  EXPECT_TRUE(has_values(hvp(f, weight, weight), {18}));
  EXPECT_FALSE(hvp(f, weight, weight).requires_grad());
}

TEST(Functional, ForwardProductsAtZerosPolesAndComplexPoints) {
  EXPECT_TRUE(has_values(jvp([](T t) { return cumprod(t, 0); }, vec({0, 2, 3}), vec({1, 1, 1})), {1, 2, 6}));
  EXPECT_TRUE(has_values(jacobian([](T t) { return cat({sqrt(t), t}); }, vec({0, 4})), {kInf, 0, 0, 0.25, 1, 0, 0, 1}));
  const Tensor z = randn({3}, kComplex128);
  const Tensor v = randn({3}, kComplex128);
  EXPECT_TRUE(is_near(jvp([](T t) { return exp(t) + conj(t); }, z, v), exp(z) * v + conj(v), 1e-15));
}

TEST(Functional, RefusesBadArguments) {
  const auto same = [](T t) { return t; };
  EXPECT_FAILS(jacobian(same, tensor({1})), "jacobian", "input 0 has dtype int64");
  EXPECT_FAILS(jacobian(same, ones({1}, kComplex64)), "jacobian", "view_as_real");
  EXPECT_FAILS(jacobian(same, ones({1, 1, 1, 1, 1, 1})), "jacobian", "rank 12");
  EXPECT_FAILS(hessian(same, ones({2})), "hessian", "float32 [2], not one real number");
  EXPECT_FAILS(jvp(same, ones({2}), ones({3})), "jvp", "vector 0 is float32 [3] on cpu, but input 0 is float32 [2]");
  EXPECT_FAILS(vjp([](In in) { return in; }, {ones({2})}, Tensors{}), "vjp", "0 vectors for 1 outputs");
}

TEST(Functional, AHookActsOnAJacobianOfAnyShapeAndIsRefusedByJvp) {
  for (const int64_t outputs : {1, 2}) {
    const auto f = [=](T x) {
      const Tensor h = 1 * x;
      h.register_hook([](T g) { return clamp(g, -1, 1); });
      return (5 * h).expand({outputs});
    };
    EXPECT_TRUE(has_values(jacobian(f, vec({1})), Values(outputs, 1)));
    EXPECT_FAILS(jvp(f, vec({1}), vec({1})), "jvp", "a hook inside the function");
  }
}

}  // namespace
}  // namespace spool::test
