// The factorisations on hard matrices, at orders on both sides of those where the method changes.
#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using NamedMatrices = std::vector<std::pair<std::string, Tensor>>;

double largest(const Tensor& x) { return max(abs(x)).item<double>(); }
double off_orthonormal(const Tensor& q) { return largest(matmul(mT(q), q) - eye(q.size(-1), kFloat64)); }
Tensor random_basis(int64_t n) { return std::get<0>(linalg_qr(randn({n, n}, kFloat64))); }

Tensor tridiagonal(const Tensor& middle, const Tensor& beside) {
  const Tensor above = diag(slice(beside, 0, 1), 1);
  return diag(middle) + above + t(above);
}

/// Their norms are near 1, or else 0.
NamedMatrices hard_symmetric_matrices(int64_t n) {
  const Tensor place = arange(n, kFloat64);
  const Tensor one = ones_like(place);
  const Tensor basis = random_basis(n);
  const auto with_values = [&](const Tensor& values) {
    const Tensor a = matmul(basis * values, t(basis));
    return (a + t(a)) / 2;
  };
  const Tensor grades = pow(10, -200 * place / n);
  return {{"random", with_values(rand({n}, kFloat64) * 2 - 1)},
          {"zero", zeros({n, n}, kFloat64)},
          {"equal", with_values(one)},
          {"three values", with_values(place % 3 - 1)},
          {"clustered", with_values(1 + place * 1e-15)},
          {"geometric", with_values(pow(10, -18 * place / n))},
          {"rank one", outer(one, one) / n},
          {"graded down", with_values(place / n) * outer(grades, grades)},
          {"graded up", with_values(place / n) * flip(outer(grades, grades), {0, 1})},
          {"second differences", tridiagonal(one / 2, one / -4)},
          {"no diagonal", tridiagonal(0 * one, one / 2)},
          {"Wilkinson's", tridiagonal(abs(place - (n - 1) / 2.0), one) / n},
          {"glued", tridiagonal(abs(place % 21 - 10), where(place % 21 == 0, 1e-12, one)) / 10}};
}

NamedMatrices hard_matrices(int64_t n) {
  const Tensor place = arange(n, kFloat64);
  const Tensor random = randn({n, n}, kFloat64) / std::sqrt(n);
  NamedMatrices all = hard_symmetric_matrices(n);
  all.insert(all.end(), {{"dummies", one_hot(randint(n, {3 * n}), n).to(kFloat64) / 2},
                         {"tall", randn({2 * n + 1, n}, kFloat64) / std::sqrt(2 * n)},
                         {"shift", diag(ones({n - 1}, kFloat64), 1)},
                         {"zero rows", random * unsqueeze(place % 2, 1)},
                         {"graded columns", random * pow(10, -320 * place / n)},
                         {"triangle", triu(ones({n, n}, kFloat64)) / n}});
  return all;
}

constexpr double kRounding = 2e-14;

TEST(Factorisations, EighOfHardMatrices) {
  for (const int64_t n : {2, 5, 31, 67, 130}) {
    for (const auto& [name, a] : hard_symmetric_matrices(n)) {
      SCOPED_TRACE(detail::concat(name, " of order ", n));
      const auto [values, vectors] = linalg_eigh(a);
      EXPECT_LT(off_orthonormal(vectors), kRounding);
      EXPECT_LT(largest(matmul(a, vectors) - vectors * values), kRounding);
      EXPECT_TRUE(equal(values, std::get<0>(sort(values))));
      EXPECT_TRUE(has_same_bits(linalg_eigvalsh(a), values));
    }
  }
}

TEST(Factorisations, SvdAndQrOfHardMatrices) {
  for (const int64_t n : {2, 7, 16, 17, 67}) {
    for (const auto& [name, a] : hard_matrices(n)) {
      SCOPED_TRACE(detail::concat(name, " of order ", n));
      const auto [u, s, vt] = linalg_svd(a, false);
      EXPECT_LT(off_orthonormal(u) + off_orthonormal(vt), kRounding);
      EXPECT_LT(largest(matmul(u * s, vt) - a), kRounding);
      EXPECT_TRUE(equal(s, std::get<0>(sort(abs(s), 0, true))));
      EXPECT_TRUE(has_same_bits(linalg_svdvals(a), s));
      const auto [q, r] = linalg_qr(a);
      EXPECT_LT(off_orthonormal(q) + largest(matmul(q, r) - a), kRounding);
    }
  }
}

TEST(Factorisations, ValuesTakeAnyScale) {
  const Tensor a = round(64 * hard_symmetric_matrices(40)[0].second);
  for (const double scale : {0x1p1015, 0x1p-1015}) {
    EXPECT_TRUE(is_near(linalg_eigvalsh(a * scale) / scale, linalg_eigvalsh(a), 1e-15));
    EXPECT_TRUE(is_near(linalg_svdvals(a * scale) / scale, linalg_svdvals(a), 1e-15));
  }
  const Tensor grades = pow(10, -7 * arange(40, kFloat64));
  EXPECT_TRUE(equal(linalg_svdvals(diag(-grades)), grades));
  EXPECT_TRUE(equal(linalg_eigvalsh(diag(-grades)), -grades));
}

TEST(Factorisations, AFewSmallColumnsKeepTheirSingularValues) {
  const Tensor sizes = pow(10, -4 * arange(8, kFloat64));
  const Tensor a = random_basis(8) * index_select(sizes, 0, randperm(8));
  EXPECT_LT(largest(linalg_svdvals(a) / sizes - 1), kRounding);
}

TEST(Factorisations, SystemsOfAnyLayoutAreSolved) {
  for (const auto& [n, k] : {std::pair{9, 1}, {17, 37}, {40, 0}, {75, 70}, {150, 3}}) {
    const Tensor a = random_basis(n) * (1 + rand({n}, kFloat64));
    const Tensor b = randn({2, k, n}, kFloat64).mT();
    const Tensor gram = matmul(a, t(a));
    const Tensor lower = linalg_cholesky(where(triu(ones_like(a), 1) > 0, kNan, gram));
    EXPECT_TRUE(equal(lower, tril(lower)) && is_near(matmul(lower, t(lower)), gram, kRounding));
    const Tensor padded = where(lower == 0, kNan, lower);
    for (const Tensor& each : {a, t(a), select(stack({a, a}, -1), -1, 0), stack({a, gram})})
      EXPECT_TRUE(is_near(matmul(each, linalg_solve(each, b)), b, 1e-12));
    EXPECT_TRUE(is_near(matmul(lower, linalg_solve_triangular(padded, b, false)), b, 1e-12));
    EXPECT_TRUE(is_near(matmul(t(lower), linalg_solve_triangular(t(padded), b, true)), b, 1e-12));
    EXPECT_TRUE(is_near(std::get<1>(slogdet(a)), sum(log(diagonal(lower))), 1e-13));
    EXPECT_EQ(std::get<0>(slogdet(flip(gram, 0))).item<double>(), n / 2 % 2 == 0 ? 1 : -1);
  }
}

TEST(Factorisations, LargerMatricesAreRefusedAsSmallOnesAre) {
  const Tensor good = eye(50, kFloat64) + 0.5;
  const auto with = [&](int64_t row, int64_t column, double value) {
    Tensor a = good.clone();
    a[row][column].fill_(value);
    return a;
  };
  EXPECT_FAILS(linalg_cholesky(with(40, 40, 0)), "linalg_cholesky", "leading minor of order 41");
  EXPECT_FAILS(linalg_solve_triangular(with(40, 40, 0), good, true), "linalg_solve_triangular", "in row 41");
  EXPECT_FAILS(linalg_inv(good * (arange(50) != 20)), "linalg_inv", "nothing is left of pivot 21");
  EXPECT_TRUE(has_values(logdet(good * (arange(50) != 20)), {-kInf}));
  EXPECT_TRUE(all(isnan(linalg_solve(with(3, 45, kNan), good[0]))).item<bool>());
  EXPECT_TRUE(has_values(logdet(with(45, 3, kNan)), {kNan}));
  for (const double bad : {kNan, kInf}) {
    EXPECT_FAILS(linalg_cholesky(with(35, 2, bad)), "linalg_cholesky", "leading minor of order 36");
    EXPECT_FAILS(linalg_eigvalsh(with(35, 2, bad)), "linalg_eigvalsh", "not finite");
    EXPECT_FAILS(linalg_svdvals(with(35, 2, bad)), "linalg_svdvals", "not finite");
    EXPECT_TRUE(any(isnan(std::get<0>(linalg_qr(with(35, 2, bad))))).item<bool>());
  }
}

TEST(Factorisations, TheBitsDoNotDependOnTheThreads) {
  const Tensor a = randn({230, 230}, kFloat64);
  const Tensor tall = randn({2100, 33}, kFloat64);
  const Tensor gram = matmul(a, t(a));
  const int threads = get_num_threads();
  const auto results_on = [&](int count) {
    set_num_threads(count);
    return Tensors{linalg_inv(a), linalg_cholesky(gram), std::get<1>(linalg_eigh(gram)), linalg_pinv(a),
                   linalg_pinv(tall)};
  };
  const Tensors alone = results_on(1);
  const Tensors shared = results_on(3);
  set_num_threads(threads);
  for (size_t k = 0; k < alone.size(); ++k) EXPECT_TRUE(has_same_bits(alone[k], shared[k])) << k;
  EXPECT_TRUE(is_near(alone[3], alone[0], 1e-9));
  EXPECT_LT(off_orthonormal(alone[2]), kRounding);
  EXPECT_LT(largest(matmul(alone[4], tall) - eye(33, kFloat64)), kRounding);
}

}  // namespace
}  // namespace spool::test
