// The kernels' own code for short rows and small matrices, against their general code.
#include "support/check.h"

namespace spool::test {
namespace {

/// A matrix past the limit of the small kernels, with `a` in its corner and ones on the rest of its diagonal.
Tensor padded(const Tensor& a) {
  const int64_t n = a.size(-1);
  Tensor large = expand(eye(12, kFloat64), {a.size(0), a.size(1), 12, 12}).clone();
  narrow(narrow(large, -1, 0, n), -2, 0, n).copy_(a);
  return large;
}

TEST(SmallMatrices, GiveWhatLargeOnesDo) {
  manual_seed(1);
  for (int64_t n = 1; n <= 9; ++n) {
    const auto corner = [n](const Tensor& x) { return narrow(narrow(x, -1, 0, n), -2, 0, n); };
    const Tensor a = permute(randn({n, 3, n, 2}, kFloat64), {3, 1, 2, 0});
    const Tensor positive = matmul(a, mT(a)) + eye(n, kFloat64);
    const Tensor sides = randn({12, 12}, kFloat64);
    EXPECT_TRUE(is_near(linalg_inv(a), corner(linalg_inv(padded(a))), 1e-9)) << n;
    EXPECT_TRUE(is_near(linalg_det(a), linalg_det(padded(a)), 1e-11)) << n;
    EXPECT_TRUE(is_near(linalg_cholesky(tril(positive)), corner(linalg_cholesky(padded(positive))), 1e-12)) << n;
    for (const bool upper : {false, true}) {
      EXPECT_TRUE(is_near(linalg_solve_triangular(positive, corner(sides), upper),
                          corner(linalg_solve_triangular(padded(positive), sides, upper)), 1e-12));
    }
  }
}

TEST(SmallMatrices, NameTheMemberOfABatchThatFails) {
  const Tensor many = expand(eye(3, kFloat64), {5000, 3, 3}).clone();
  many[4321][1][1] = 0;
  EXPECT_FAILS(linalg_cholesky(many), "linalg_cholesky",
               "4321 of the batch is not positive definite, at its leading minor of order 2");
  EXPECT_FAILS(linalg_inv(many), "linalg_inv", "4321 of the batch is singular: nothing is left of pivot 2");
  EXPECT_FAILS(linalg_solve_triangular(many, ones({3, 1}, kFloat64), true), "linalg_solve_triangular", "matrix 4321");
}

TEST(ShortRows, SumsAndProductsAreExactOnWholeNumbers) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    for (int64_t width = 1; width <= 50; ++width) {
      const Tensor x = randint(-9, 9, {37, width});
      const Tensor reals = x.to(dtype);
      for (const Tensor& laid_out : {reals, reals.t().contiguous().t()}) {
        EXPECT_TRUE(equal(sum(laid_out, 1), sum(x, 1).to(dtype))) << width;
        EXPECT_TRUE(equal(matmul(laid_out, reals[0]), matmul(x, x[0]).to(dtype))) << width;
        EXPECT_TRUE(equal(matmul(select(reals, 1, 0), laid_out), matmul(select(x, 1, 0), x).to(dtype))) << width;
      }
    }
  }
}

TEST(ShortRows, ASumThatOverflowsOnlyOnTheWayIsRight) {
  for (const int64_t rows : {1, 100}) {
    const Tensor x = expand(vec({0x1p1023, 0x1p1023, -0x1p1023}), {rows, 3});
    EXPECT_TRUE(has_values(sum(x, 1), Values(rows, 0x1p1023)));
  }
}

TEST(ShortRows, BroadcastsReachEveryElement) {
  for (const Dtype dtype : {kInt32, kInt64, kFloat32, kFloat64}) {
    for (const int64_t width : {3, 8, 10, 17, 32}) {
      const Tensor a = randint(-8000000, 9, {1500, width}).to(dtype);
      const Tensor b = randint(-8000000, 9, {3, 1, width}).to(dtype);
      const Tensor c = randint(-8000000, 9, {3, 1500, 1}).to(dtype);
      const Tensor found = a - b - c;
      for (int64_t j = 0; j < width; ++j)
        EXPECT_TRUE(equal(select(found, 2, j), select(a, 1, j) - select(b, 2, j) - squeeze(c, 2))) << width;
    }
  }
}

TEST(ScanZeros, AreTheSameAlongRowsAndDownColumns) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Tensor choices = vec({0, 0, 0, 1, -2, 1e308, nan});
  for (int round = 0; round < 40; ++round) {
    const ScanOptions options{.exclusive = round % 2 == 0, .reverse = round % 4 < 2};
    const Tensor x = randint(3, {20, 1 + round % 11}).to(kFloat64);
    const Tensor seed = reshape(index_select(choices, 0, randint(round < 20 ? 5 : 7, {x.numel()})), x.sizes());
    const auto slopes = [&](const Tensor& values, const Tensor& g, int64_t axis) {
      const Tensor v = leaf(values.contiguous());
      const Tensor y = round % 3 == 0 ? cumsum(sqrt(v), axis, options) : sqrt(cumprod(sqrt(v), axis, options));
      return autograd::grad({y}, {v}, {g.contiguous()})[0];
    };
    const Tensor rows = slopes(x, seed, 1);
    const Tensor columns = slopes(x.t(), seed.t(), 0).t();
    EXPECT_TRUE(all((rows == columns) | (isnan(rows) & isnan(columns))).item<bool>()) << rows << columns;
  }
}

}  // namespace
}  // namespace spool::test
