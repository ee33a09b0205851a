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

}  // namespace
}  // namespace spool::test
