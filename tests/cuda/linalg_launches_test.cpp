// That a batch of small matrices takes no more calls than a few of them.
#include "emulator/emulator.h"
#include "support/check.h"

namespace spool::test {
namespace {

/// For `op` and its gradient, on that many positive definite 3 x 3 matrices.
int64_t launches_of(const std::function<Tensor(const Tensor&)>& op, int64_t members) {
  const Tensor root = randn({members, 3, 3}, kFloat64);
  const Tensor a = leaf((matmul(root, mT(root)) + eye(3, kFloat64)).cuda());
  const int64_t before = emulator::launches();
  sum(op(a)).backward();
  return emulator::launches() - before;
}

TEST(LinalgLaunches, DoNotGrowWithTheBatch) {
  const auto expect_at_most = [](int64_t most, const std::function<Tensor(const Tensor&)>& op) {
    const int64_t count = launches_of(op, 100);
    EXPECT_LE(count, most);
    EXPECT_EQ(count, launches_of(op, 2));
  };
  expect_at_most(0, [](const Tensor& a) { return linalg_cholesky(a); });
  expect_at_most(0, [](const Tensor& a) { return linalg_solve(a, a.detach()); });
  expect_at_most(0, [](const Tensor& a) { return linalg_solve_triangular(a, a.detach(), false); });
  expect_at_most(0, [](const Tensor& a) { return logdet(a); });
}

}  // namespace
}  // namespace spool::test
