#include <spool/io/eigen.h>

#include "support/check.h"

namespace spool::test {
namespace {

TEST(EigenViews, ShareATensorsElementsInAnyLayout) {
  const Tensor x = arange(6, kFloat64).reshape({2, 3});
  EXPECT_EQ(io::as_eigen<const double>(x.t())(2, 1), 5);
  EXPECT_EQ(io::as_eigen<const double>(x[1].expand({4, 3})).sum(), 48);
  io::as_eigen<double>(select(x, 1, 0)) = Eigen::Vector2d(7, 8);
  io::as_eigen<double>(x[0][1]) = io::as_eigen<double>(x[1][2]);
  EXPECT_TRUE(has_values(x, {7, 5, 2, 8, 4, 5}));
  const auto kept = io::as_eigen<const double>(full({300}, 2, kFloat64));
  const Tensor other = zeros({300}, kFloat64);
  EXPECT_EQ(kept.sum(), 600);
}

TEST(EigenViews, ShareAMatrixsElements) {
  Eigen::MatrixXf m{{1, 2, 3}, {4, 5, 6}};
  EXPECT_TRUE(has_values(io::from_eigen(m), {1, 2, 3, 4, 5, 6}));
  EXPECT_TRUE(has_values(io::from_eigen(m.transpose()), {1, 4, 2, 5, 3, 6}));
  io::from_eigen(m.row(1)).mul_(tensor({1, 10, 100}));
  EXPECT_TRUE(has_values(io::from_eigen(m.rightCols(2)), {2, 3, 50, 600}));
  const Tensor doubled = io::from_eigen((m + m).eval());
  const Tensor through = io::from_eigen(io::as_eigen<float>(full({1}, 3.0)));
  const Tensor other = io::from_eigen((-m).eval()) + zeros({1});
  EXPECT_TRUE(has_values(doubled[0], {2, 4, 6}) && has_values(through, {3}));
  const float* data = m.data();
  const Tensor taken = io::from_eigen(std::move(m));
  EXPECT_EQ(taken.data_ptr(), data);
  EXPECT_TRUE(has_values(io::from_eigen(Eigen::Vector2cd(1, 2)), {1, 0, 2, 0}));
}

TEST(EigenViews, RefuseWhatCannotBeShared) {
  EXPECT_FAILS(io::as_eigen<double>(ones({2})), "as_eigen", "float32");
  EXPECT_FAILS(io::as_eigen<float>(ones({1, 2, 3})), "as_eigen", "[1, 2, 3]");
  const Tensor x = leaf(ones({2}));
  EXPECT_FAILS(io::as_eigen<float>(x), "as_eigen", "const");
  const Tensor y = sum(x * x);
  {
    const NoGradGuard no_grad;
    io::as_eigen<float>(x).setZero();
  }
  y.backward();
  EXPECT_TRUE(has_values(x.grad(), {2, 2}));  // of the values that y was made of
}

}  // namespace
}  // namespace spool::test
