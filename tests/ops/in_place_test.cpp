#include "support/check.h"

namespace spool::test {
namespace {

TEST(InPlace, AssigningToATemporaryCopiesAndToAVariableRebinds) {
  const Tensor x = zeros({2, 2});
  x[0] = tensor({1, 2});
  x[1][1] = 5;
  x[1] *= 2;
  Tensor row = x[0];
  row = ones({2});
  EXPECT_TRUE(has_values(x, {1, 2, 0, 10}));
  EXPECT_TRUE(has_values(x.add_(row, 2).div_(2).clamp_(1.25, 5), {1.5, 2, 1.25, 5}));
}

TEST(InPlace, ASourceMayOverlapItsTarget) {
  const Tensor x = arange(50000, kFloat64);
  const Tensor expected = slice(x, 0, 1) + slice(x, 0, 0, -1);
  EXPECT_TRUE(has_same_bits(slice(x, 0, 1).add_(slice(x, 0, 0, -1)), expected));
  const Tensor m = tensor({{1, 2}, {3, 4}});
  EXPECT_TRUE(has_values(m.copy_(t(m)), {1, 3, 2, 4}));
  EXPECT_TRUE(has_values(m.sub_(m[0]), {0, 0, 1, 1}));
}

TEST(InPlace, RefusesWhatWouldLoseSomething) {
  const Tensor x = ones({3}, kInt32);
  EXPECT_FAILS(expand(x, {2, 3}).add_(1), "add_", "overlaps itself");
  EXPECT_FAILS(x.add_(ones({2, 3}, kInt32)), "add_", "[2, 3]");
  EXPECT_FAILS(x.mul_(0.5), "mul_", "int32");
  EXPECT_FAILS(x.fill_(1e12), "fill_", "does not fit");
  EXPECT_TRUE(has_values(x, {1, 1, 1}));
}

TEST(InPlace, IsAnErrorOnTheTape) {
  Tensor x = leaf(ones({3}));
  EXPECT_FAILS(x.mul_(2), "mul_", "use mul for a new tensor, or NoGradGuard");
  EXPECT_FAILS(x -= 1, "operator-=", "target needs a gradient");
  EXPECT_FAILS(zeros({3})[0] = x[0], "operator=", "source needs a gradient");
  const NoGradGuard no_grad;
  x -= 0.5;
  EXPECT_TRUE(has_values(x, {0.5, 0.5, 0.5}));
  EXPECT_TRUE(x.is_leaf() && x.requires_grad());
}

TEST(InPlace, ALossAccumulatesUnlessAnotherHandleCouldTell) {
  const Tensor x = leaf(vec({1, 2}));
  Tensor loss = zeros({}, kFloat64);
  for (int64_t i = 0; i < 2; ++i) loss += x[i] * x[i];
  loss /= 2;
  loss += x[0];
  EXPECT_TRUE(has_values(gradient(loss, x), {2, 2}));
  const Tensor other = loss;
  EXPECT_FAILS(loss += x[0], "operator+=", "use add");
  EXPECT_TRUE(other.is_same(loss));
}

TEST(CompoundAssignment, WidensATotalButNotAnActivation) {
  const Tensor term = leaf(vec({1, 2}));
  Tensor total = zeros_like(term, kFloat32);
  total += term;
  EXPECT_EQ(total.dtype(), kFloat64);
  Tensor hidden = leaf(ones({2})) * 2;
  EXPECT_EQ(*hidden.data_ptr<float>(), 2);
  hidden += ones({2}, kFloat64);
  EXPECT_EQ(hidden.dtype(), kFloat32);
}

}  // namespace
}  // namespace spool::test
