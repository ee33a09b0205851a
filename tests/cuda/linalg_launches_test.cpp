// That a batch of small matrices takes no more calls than a few of them.
#include "launches.h"

namespace spool::test {
namespace {

/// For `op` and its gradient, on that many positive definite 3 x 3 matrices.
int64_t launches_for(const std::function<Tensor(const Tensor&)>& op, int64_t members) {
  const Tensor root = randn({members, 3, 3}, kFloat64);
  const Tensor a = leaf((matmul(root, mT(root)) + eye(3, kFloat64)).cuda());
  return launches_of([&] { sum(op(a)).backward(); });
}

TEST(LinalgLaunches, DoNotGrowWithTheBatch) {
  const auto expect_at_most = [](int64_t most, const std::function<Tensor(const Tensor&)>& op) {
    const int64_t count = launches_for(op, 100);
    EXPECT_LE(count, most);
    EXPECT_EQ(count, launches_for(op, 2));
  };
  expect_at_most(94, [](const Tensor& a) { return linalg_cholesky(a); });
  expect_at_most(60, [](const Tensor& a) { return linalg_solve(a, a.detach()); });
  expect_at_most(49, [](const Tensor& a) { return linalg_solve_triangular(a, a.detach(), false); });
  expect_at_most(69, [](const Tensor& a) { return logdet(a); });
}

}  // namespace
}  // namespace spool::test
