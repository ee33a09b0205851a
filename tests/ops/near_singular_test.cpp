// Derivatives of linear algebra at and beside singular matrices and equal values: right, or not finite.
#include "support/check.h"

namespace spool::test {
namespace {

Tensor square_of(const Values& values) { return view(vec(values), {-1, std::lround(std::sqrt(values.size()))}); }
bool is_loud(const Tensor& x) { return !all(isfinite(x)).item<bool>(); }
Tensor rotation() { return std::get<0>(linalg_qr(randn({3, 3}, kFloat64).to(devices().front()))); }

TEST(Linalg, TheDeterminantHasItsDerivativesAtAnyRank) {
  const auto f = [](const Tensor& a) { return sum(det(a)); };
  for (const double last : {6.0, 6 + 1e-13, 6 + 1e-7}) {
    const Tensor a = square_of({1, 2, 3, last});
    EXPECT_TRUE(is_near(jacobian(f, a), square_of({last, -3, -2, 1}), 1e-14));
    EXPECT_TRUE(is_near(flatten(hessian(f, a)), vec({0, 0, 0, 1, 0, 0, -1, 0, 0, -1, 0, 0, 1, 0, 0, 0}), 1e-14));
  }
  const Tensor line = vec({1, -2, 4});
  const Tensor batch =
      stack({outer(line, line), rotation(), zeros_like(rotation()), square_of({1, 2, 3, 4, 5, 6, 7, 8, 9})});
  const auto by_formula = [](const Tensor& a) {
    const Tensors rows = unbind(a, 1);
    const auto turned = [](const Tensor& x, int64_t by) { return cat({slice(x, 1, by), slice(x, 1, 0, by)}, 1); };
    return sum(rows[0] * (turned(rows[1], 1) * turned(rows[2], 2) - turned(rows[1], 2) * turned(rows[2], 1)));
  };
  EXPECT_TRUE(is_near(jacobian(f, batch), jacobian(by_formula, batch), 1e-13));
  EXPECT_TRUE(is_near(hessian(f, batch), hessian(by_formula, batch), 1e-13));
}

TEST(Linalg, VectorsOfValuesThatAreEqualButForRoundingHaveNoFiniteGradient) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const Tensor q = rotation();
    const Tensor a = leaf(matmul(q * vec({2, 2, 3}), q.t()).to(dtype));
    const auto [values, vectors] = linalg_eigh(a);
    EXPECT_TRUE(is_loud(gradient(matmul(vectors * log(values), vectors.t()) * q, a)));
    EXPECT_TRUE(is_near(gradient(log(values), a), inverse(a), 1e-5));
    const Tensor top = select(vectors, 1, 2);
    const Tensor exact = select(q, 1, 2);
    const Tensor rest = eye(3, q.options()) - outer(exact, exact);
    const Tensor half = outer(rest[0], exact) * exact[0];
    EXPECT_TRUE(is_near(gradient(square(top[0]), a), half + half.t(), 1e-5));

    const Tensor b = leaf(q.to(dtype));
    const auto [u, s, vh] = linalg_svd(b);
    EXPECT_TRUE(is_loud(gradient(matmul(u, vh) * a.detach(), b)));
    EXPECT_TRUE(is_near(gradient(s, b), q, 1e-5));
  }
}

TEST(Linalg, OneNullVectorHasAGradientAndSeveralHaveNone) {
  const auto ratio = [](const Tensors& in) {
    const Tensor h = std::get<2>(linalg_svd(in[0]))[-1];
    return h[0] / h[2];
  };
  const auto normal = [](const Tensors& in) {
    return square(select(std::get<0>(linalg_qr(in[0].t(), "complete")), 1, 2));
  };
  const Tensor wide = view(vec({1, 2, 3, 4, 5, 7}), {2, 3});
  EXPECT_TRUE(gradcheck(ratio, {wide}, {.order = 2}).ok());
  EXPECT_TRUE(gradcheck(normal, {wide}, {.order = 2}).ok());
  const Tensor row = leaf(narrow(wide, 0, 0, 1));
  EXPECT_TRUE(is_loud(gradient(ratio({row}), row)));
  EXPECT_FALSE(is_loud(gradient(std::get<2>(linalg_svd(row))[0], row)));
}

TEST(LeastSquares, OfFloat32KeepsEveryColumnOfManyRows) {
  const Tensor x = linspace(0, 100, 100000);
  EXPECT_TRUE(has_values(std::get<0>(linalg_lstsq(stack({ones_like(x), x}, 1), 5 + 2 * x)), {5, 2}, 1e-5));
}

TEST(LeastSquares, OfFloat32DropsWhatRoundingMadeAndKeepsASmallColumn) {
  const Tensor celsius = tensor({0.1, 0.2, 0.7, 0.9, 0.4});
  const Tensor one = ones_like(celsius);
  EXPECT_EQ(std::get<2>(linalg_lstsq(stack({one, celsius, celsius * 1.8 + 32}, 1), one)).item<int64_t>(), 2);
  EXPECT_TRUE(has_values(std::get<0>(linalg_lstsq(stack({one, celsius * 1e9}, 1), 5 + celsius)), {5, 1e-9}, 1e-5));
  manual_seed(3);
  const Tensor low_rank = matmul(randn({50, 4, 2}), randn({50, 2, 4}));
  EXPECT_TRUE(all(std::get<2>(linalg_lstsq(low_rank, low_rank)) == 2).item<bool>());
}

TEST(Linalg, TheDeterminantsGradientHoldsInAnyUnitsAndShowsNan) {
  const auto f = [](const Tensor& a) { return sum(det(a)); };
  const Tensor units = vec({1e-9, 1, 1e9});
  const Tensor a = square_of({1, 2, 3, 4, 5, 6, 7, 8, 9}) * units;
  EXPECT_TRUE(is_near(jacobian(f, a) * units, square_of({-3, 6, -3, 6, -12, 6, -3, 6, -3}), 1e-13));
  EXPECT_TRUE(is_loud(jacobian(f, square_of({1, 2, 3, kNan}))));
}

TEST(Linalg, PrincipalComponentsOfWideDataHaveGradients) {
  manual_seed(3);
  const Tensor data = randn({3, 5}, kFloat64).to(devices().front());
  const auto by_eigh = [](const Tensors& in) {
    const auto [values, vectors] = linalg_eigh(matmul(mT(in[0]), in[0]));
    return sum(pow(select(vectors, 1, 4), 4)) + values[4] / sum(values);
  };
  const auto by_svd = [](const Tensors& in) {
    const auto [u, s, vt] = linalg_svd(in[0] - mean(in[0], 0, true), false);
    return sum(sin(matmul(u * square(s), vt)));
  };
  EXPECT_TRUE(gradcheck(by_eigh, {data}).ok());
  EXPECT_TRUE(gradcheck(by_svd, {data}).ok());
}

}  // namespace
}  // namespace spool::test
