#include <spool/autograd/gtest.h>

#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using In = const Tensors&;

Tensor matrix(const detail::Literal& rows) { return tensor(rows, kFloat64).to(devices().back()); }

TEST(Linalg, FactorsOfLargerMatricesAreWhatTheyClaim) {
  for (const auto& [m, n] : {std::pair{70, 45}, {45, 70}, {50, 50}}) {
    const Tensor a = randn({2, m, n}, devices().back());
    const auto is_orthonormal = [](const Tensor& q) {
      return is_near(matmul(mT(q), q), expand(eye(q.size(-1)), {2, -1, -1}), 2e-6);
    };
    const auto [q, r] = linalg_qr(a, "complete");
    EXPECT_TRUE(is_orthonormal(q) && q.size(-1) == m && equal(r, triu(r)));
    EXPECT_TRUE(is_near(matmul(q, r), a, 2e-6));
    const auto [u, s, vt] = linalg_svd(a);
    const int64_t k = s.size(-1);
    EXPECT_TRUE(is_orthonormal(u) && is_orthonormal(vt) && u.size(-1) == m && vt.size(-2) == n);
    EXPECT_TRUE(is_near(matmul(narrow(u, -1, 0, k) * unsqueeze(s, -2), narrow(vt, -2, 0, k)), a, 2e-6));
    const Tensor gram = matmul(a, mT(a)) + eye(m, a.device());
    EXPECT_TRUE(is_near(narrow(flip(linalg_eigvalsh(gram), -1), -1, 0, k), s * s + 1, 2e-6));
    const Tensor b = randn({2, m}, a.device());
    EXPECT_TRUE(
        is_near(linalg_solve(gram, b), squeeze(cholesky_solve(unsqueeze(b, -1), linalg_cholesky(gram)), -1), 1e-4));
  }
}

TEST(Linalg, ASingularOrIndefiniteMatrixIsAnError) {
  const Tensor singular = matrix({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}});
  EXPECT_FAILS(linalg_inv(singular), "linalg_inv", "singular");
  EXPECT_FAILS(linalg_solve(stack({singular + eye(3, singular.options()), singular / 10}), singular[0]), "linalg_solve",
               "matrix 1 of the batch is singular");
  EXPECT_FAILS(linalg_solve_triangular(matrix({{1, 2}, {3, 0}}), matrix({{1}, {1}}), true), "linalg_solve_triangular",
               "singular");
  EXPECT_FAILS(linalg_cholesky(matrix({{1, 2}, {2, 1}})), "linalg_cholesky",
               "not positive definite, at its leading minor of order 2");
  EXPECT_FAILS(linalg_cholesky(matrix({{kNan}})), "linalg_cholesky", "not positive definite");
  EXPECT_FAILS(linalg_eigh(matrix({{kInf}})), "linalg_eigh", "not finite");
  EXPECT_FAILS(linalg_svd(matrix({{1, kNan}})), "linalg_svd", "not finite");
  EXPECT_FAILS(linalg_inv(ones({2, 3})), "linalg_inv", "[2, 3]");
  EXPECT_FAILS(linalg_solve(eye(2), ones({3, 1})), "linalg_solve", "[3, 1]");
  EXPECT_TRUE(has_values(logdet(singular), {-kInf}));
  EXPECT_TRUE(has_values(det(singular), {0}));
  EXPECT_TRUE(has_values(logdet(matrix({{0, 1}, {1, 0}})), {kNan}));
  EXPECT_TRUE(has_values(linalg_inv(matrix({{1e200, 0}, {0, 1e-200}})), {1e-200, 0, 0, 1e200}, 1e-15));
}

TEST(Linalg, ANanAnywhereInAMatrixReachesItsResultsAndNoOthers) {
  const Tensor good = matrix({{1, 2, 3}, {4, 5, 6}, {7, 8, 10}});
  for (int place = 0; place < 9; ++place) {
    const Tensor bad = good.clone();
    flatten(bad)[place].fill_(kNan);
    EXPECT_TRUE(has_values(det(bad), {kNan})) << place;
    EXPECT_TRUE(has_values(linalg_solve(bad, good[0]), Values(3, kNan))) << place;
    EXPECT_TRUE(has_values(det(stack({good, bad, good})), {-3, kNan, -3}, 1e-14)) << place;
    EXPECT_TRUE(has_values(linalg_solve(stack({bad, good}), sum(good, 1)), {kNan, kNan, kNan, 1, 1, 1}, 1e-13));
  }
  EXPECT_TRUE(has_values(logdet(matrix({{kInf, kInf}, {kInf, kInf}})), {kNan}));
}

TEST(Linalg, AZeroPivotGivesAZeroDeterminantAloneOrInABatch) {
  const Tensor good = matrix({{0, 2, 0}, {1, 0, 0}, {0, 0, 3}});
  for (int column = 0; column < 3; ++column) {
    const Tensor bad = good.clone();
    select(bad, 1, column).zero_();
    EXPECT_TRUE(has_values(logdet(bad), {-kInf})) << column;
    EXPECT_TRUE(has_values(abs(det(stack({good, bad}))), {6, 0}, 1e-15)) << column;
    EXPECT_FAILS(linalg_inv(stack({good, bad})), "linalg_inv",
                 detail::concat("matrix 1 of the batch is singular: nothing is left of pivot ", column + 1));
  }
}

TEST(Linalg, ALargeBatchOfSmallMatricesIsSolvedMemberByMember) {
  const Tensor scales = arange(1, 66001, matrix(0).options());  // more than one batched call on a GPU takes
  const Tensor a = view(scales, {-1, 1, 1});
  EXPECT_TRUE(is_near(flatten(linalg_cholesky(a * a)), scales, 1e-15));
  EXPECT_TRUE(is_near(flatten(linalg_solve(a, a * a)), scales, 1e-15));
  EXPECT_FAILS(linalg_cholesky(65999 - a), "linalg_cholesky", "matrix 65998 of the batch is not positive definite");
}

TEST(Linalg, ACollinearDesignIsAlwaysRefusedAndBadScalesAreNot) {
  for (int trial = 0; trial < 20; ++trial) {
    const Tensor dummies = one_hot(randperm(150) % 30, 30).to(kFloat64);
    const Tensor x = cat({ones({150, 1}, kFloat64), dummies}, 1).to(devices().back());
    const Tensor gram = matmul(mT(x), x * randint(1, 9, {150, 1}, x.options()));
    EXPECT_FAILS(linalg_inv(gram), "linalg_inv", "singular");
    EXPECT_FAILS(linalg_cholesky(gram), "linalg_cholesky", "not positive definite");
  }
  EXPECT_FAILS(linalg_inv(matrix({{-11, -13, 0}, {-3, -3, 2}, {5, 4, -7}})), "linalg_inv", "singular");
  const Tensor place = arange(9, matrix(0).options());
  const Tensor scales = pow(10, 15 * (place % 4));
  const Tensor hilbert = outer(scales, scales) / (unsqueeze(place, 1) + place + 1);
  EXPECT_TRUE(has_values(linalg_inv(hilbert)[0][0], {81}, 1e-4));
  EXPECT_TRUE(has_values(cholesky_inverse(linalg_cholesky(hilbert))[0][0], {81}, 1e-4));
}

TEST(Linalg, SingularValuesOfDummyVariablesAreTheirCounts) {
  for (const int seed : {111, 33, 34, 76}) {
    manual_seed(seed);
    const Tensor x = one_hot(randint(16, {48}), 16).to(devices().back(), kFloat64);
    EXPECT_TRUE(is_near(square(linalg_svdvals(x)), std::get<0>(sort(sum(x, 0), 0, true)), 1e-13));
  }
}

TEST(Linalg, QrTakesAnyScale) {
  for (const double scale : {1e-170, 1e160}) {
    EXPECT_TRUE(has_values(abs(std::get<1>(linalg_qr(matrix({{3}, {4}}) * scale))), {5 * scale}, 1e-15));
  }
}

TEST(Linalg, OneTriangleOfASymmetricMatrixIsRead) {
  const Tensor a = leaf(matrix({{4, kNan}, {2, 10}}));
  EXPECT_TRUE(has_values(linalg_cholesky(a), {2, 0, 1, 3}));
  EXPECT_TRUE(has_values(gradient(linalg_cholesky(a)[1][0], a), {-0.125, 0.25, 0.25, 0}));
  EXPECT_TRUE(has_values(linalg_eigvalsh(mT(a), "U"), {7 - std::sqrt(13), 7 + std::sqrt(13)}, 1e-15));
}

TEST(Linalg, EqualValuesHaveGradients) {
  const Tensor a = leaf(matrix({{2, 0}, {0, 2}}));
  EXPECT_TRUE(has_values(gradient(linalg_eigvalsh(a), a), {1, 0, 0, 1}));
  EXPECT_TRUE(has_values(gradient(linalg_svdvals(a), a), {1, 0, 0, 1}));
  EXPECT_GRADCHECK([](In in) { return linalg_pinv(in[0]); }, {a}, {.order = 2});
  const auto [u, s, vt] = linalg_svd(a);
  EXPECT_TRUE(any(isnan(gradient(matmul(u * s, vt), a))).item<bool>());  // and not finite but wrong
}

TEST(Linalg, LeastSquaresTakesTheLeastSolution) {
  const auto [x, residuals, rank, values] = linalg_lstsq(matrix({{1, 1}, {1, 1}, {1, 1}}), matrix({1, 2, 6}));
  EXPECT_TRUE(has_values(x, {1.5, 1.5}, 1e-14));
  EXPECT_TRUE(has_values(residuals, {14}, 1e-14));
  EXPECT_EQ(rank.item<int64_t>(), 1);
  EXPECT_GRADCHECK([](In in) { return linalg_pinv(outer(in[0], in[1]), 1e-9); }, {matrix({1, 2, 3}), matrix({2, -1})});
}

Tensors polar_factors(In in) {
  const auto [u, p] = linalg_polar(in[0]);
  return {u, p};
}

TEST(Linalg, PolarFactorsHaveDerivativesAtEqualSingularValues) {
  for (const Tensor& a : {matrix({{0, -1}, {1, 0}}), matrix({{2, 0}, {0, 0}, {0, -2}}),
                          matrix({{0.6, 0.8, 0}, {0, 0, 1}}), matrix({{1, 2}, {3, -1}, {0.5, 4}})}) {
    const auto [u, p] = linalg_polar(a);
    EXPECT_TRUE(is_near(matmul(u, p), a, 1e-14) && equal(p, t(p)));
    EXPECT_TRUE(is_near(linalg_svdvals(u), ones(2, a.options()), 1e-14));
    EXPECT_GT(min(linalg_eigvalsh(p)).item<double>(), -1e-14);
    EXPECT_GRADCHECK(polar_factors, {a}, {.order = 3});
  }
}

TEST(Linalg, APolarFactorThatIsNotUniqueHasNoGradient) {
  const Tensor a = leaf(stack({matrix({{1, 0}, {0, 1e-13}}), matrix({{0.1, 0.2}, {0.3, 0.6}})}));
  const Tensor by_a = gradient(polar_factors({a})[0].select(1, 0).select(1, 1), a);
  EXPECT_TRUE(is_near(by_a[0], matrix({{0, 1}, {-1, 0}}), 1e-12));
  EXPECT_FALSE(any(isfinite(by_a[1])).item<bool>());
}

TEST(Linalg, CholeskyExReportsEachMatrixThatFails) {
  const ManyToManyFunction factor = [](In in) {
    const auto [lower, info] = linalg_cholesky_ex(in[0]);
    return Tensors{lower, info};
  };
  for (const int64_t n : {3, 12}) {
    const Tensor identity = eye(n, matrix(0).options());
    const Tensor good = identity + 0.5;
    const Tensor last = identity[n - 1] * unsqueeze(identity[n - 1], 1);
    const Tensor a = leaf(stack({good, -good, ones_like(good), good - 9 * last, where(last > 0, kNan, good)}));
    const Graph graph = record(factor, {expand(good, a.sizes())});
    for (const Tensors& found : {factor({a}), graph({a}), vmap(factor)({a})}) {
      EXPECT_TRUE(has_values(found[1], {0, 1, 2, static_cast<double>(n), static_cast<double>(n)}));
      EXPECT_EQ(found[1].dtype(), kInt32);
      EXPECT_TRUE(has_same_bits(found[0][0], linalg_cholesky(good)));
      EXPECT_TRUE(all(isnan(slice(found[0], 0, 1))).item<bool>());

      const Tensor cost = sum(square(cholesky_inverse(found[0])), {1, 2});
      const Tensor first = gradient(where(found[1] == 0, cost, 0), a);
      const Tensor wanted = gradient(square(cholesky_inverse(linalg_cholesky(a[0]))), a);
      EXPECT_TRUE(is_near(first, wanted, 1e-13));
      EXPECT_TRUE(is_near(gradient(first, a), gradient(wanted, a), 1e-13));
    }
    EXPECT_FAILS(linalg_cholesky_ex(a, false, true), "linalg_cholesky_ex", "matrix 1 of the batch");
  }
}

TEST(Linalg, CholeskyExFailsWhereCholeskyThrows) {
  for (int trial = 0; trial < 40; ++trial) {
    const Tensor x = randn({6, 5}, matrix(0).options());
    const Tensor a = matmul(x, t(x)) + (trial % 2) * 1e-9 * eye(6, x.options());
    const bool throws = fails([&] { linalg_cholesky(a); }, "linalg_cholesky", "not positive definite");
    EXPECT_EQ(throws, trial % 2 == 0);
    EXPECT_EQ(std::get<1>(linalg_cholesky_ex(a)).item<int>(), throws ? 6 : 0);
  }
}

TEST(Linalg, MatrixExpHasTheSameDerivativesInAGraph) {
  const ManyToManyFunction exponential = [](In in) { return Tensors{matrix_exp(in[0])}; };
  for (const int64_t n : {2, 7}) {
    const Tensor a = leaf(randn({3, n, n}, matrix(0).options()) * view(matrix({1e-9, 1, 5}), {3, 1, 1}));
    const Tensor weights = 1e30 * randn_like(a);  // whose size must not add squarings
    const auto orders = [&](const Tensor& y) {
      const Tensor first = gradient(y * weights, a);
      return Tensors{y, first, gradient(first * weights, a)};
    };
    const Tensors wanted = orders(matrix_exp(a));
    for (const Tensor& y : {record(exponential, {zeros_like(a)})({a})[0], vmap(exponential)({a})[0]}) {
      const Tensors got = orders(y);
      for (int k = 0; k < 9; ++k) EXPECT_TRUE(is_near(got[k / 3][k % 3], wanted[k / 3][k % 3], 1e-13)) << k;
    }
  }
}

}  // namespace
}  // namespace spool::test
