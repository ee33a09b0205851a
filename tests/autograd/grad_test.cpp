#include "support/check.h"

#include <thread>

namespace spool::test {
namespace {

TEST(Backward, AccumulatesIntoLeavesThatShareNothing) {
  const Tensor a = leaf(vec({1, 2}));
  const Tensor b = leaf(vec({3, 4}, kFloat32));
  const Tensor c = leaf(vec({5, 6}));
  EXPECT_FALSE(a.grad().defined());
  const Tensor seed = vec({1, 10});
  (a + b + c).backward(seed);
  sum(a * b).backward();
  EXPECT_TRUE(has_values(a.grad(), {4, 14}));
  EXPECT_TRUE(has_same_bits(b.grad(), vec({2, 12}, kFloat32)));
  EXPECT_TRUE(has_values(c.grad().mul_(2), {2, 20}));
  EXPECT_TRUE(has_values(seed, {1, 10}));
}

TEST(Backward, ASecondPassNeedsTheGraphRetained) {
  const Tensor x = leaf(vec({3}));
  const Tensor y = x * x;
  y.backward({}, true);
  y.backward();
  EXPECT_FAILS(y.backward(), "backward", "retain_graph");
  EXPECT_TRUE(has_values(x.grad(), {12}));
  (x * x).backward();
  EXPECT_TRUE(has_values(x.grad(), {18}));
}

TEST(Backward, ASavedValueThatChangedIsAnError) {
  const Tensor x = leaf(vec({1, 2}));
  const Tensor factor = vec({3, 4});
  const Tensor y = sum(x * factor);
  const Tensor z = exp(x);
  factor[0] = 9;
  z.detach().zero_();
  EXPECT_FAILS(y.backward(), "backward", "that mul saved was changed in place");
  EXPECT_FAILS(sum(z).backward(), "backward", "that exp saved");
  EXPECT_FALSE(x.grad().defined());
}

TEST(Backward, RefusesBadOutputsAndSeeds) {
  const Tensor x = leaf(ones({2}));
  EXPECT_FAILS((x * 2).backward(), "backward", "needs a seed");
  EXPECT_FAILS((x * 2).backward(ones({3})), "backward", "[3]");
  EXPECT_FAILS(ones({}).backward(), "backward", "not on the tape");
  EXPECT_FAILS(arange(3).requires_grad_(), "requires_grad_", "int64");
  EXPECT_FAILS((x * 2).requires_grad_(false), "requires_grad_", "detach");
}

TEST(Backward, AFrozenLeafGetsNoGradient) {
  const Tensor a = leaf(vec({2}));
  const Tensor b = leaf(vec({3}));
  b.requires_grad_(false);
  (a * b).backward();
  EXPECT_FALSE(b.grad().defined());
  b.requires_grad_();
  (a * b).backward();
  EXPECT_TRUE(has_values(cat({a.grad(), b.grad()}), {6, 2}));
}

TEST(Backward, CreateGraphLeavesNoCycle) {
  double value = 3;
  bool freed = false;
  {
    const Tensor x = from_blob(
                         &value, {}, [&](void*) { freed = true; }, kFloat64)
                         .requires_grad_();
    (x * x * x).backward({}, true, true);
    EXPECT_TRUE(has_values(gradient(x.grad(), x), {18}));
  }
  EXPECT_TRUE(freed);
}

TEST(Grad, TakesSeveralOutputsAndInnerInputs) {
  const Tensor x = leaf(vec({2}));
  const Tensor inner = x * x;
  const Tensors found = autograd::grad({inner * 3, inner}, {inner, x, x}, {vec({10}), vec({1})});
  EXPECT_TRUE(has_values(cat(found), {31, 124, 124}));
  EXPECT_FALSE(x.grad().defined());
  EXPECT_FALSE(found[1].requires_grad());
}

TEST(Grad, AnUnusedInputMustBeAllowed) {
  const Tensor x = leaf(vec({2}));
  const Tensor unused = leaf(vec({1}));
  const Tensor y = x * x;
  EXPECT_FAILS(autograd::grad({y}, {x, unused}), "grad", "input 1");
  EXPECT_FAILS(autograd::grad({y}, {ones({1})}), "grad", "does not require");
  EXPECT_FALSE(autograd::grad({y}, {x, unused}, {}, false, false, true)[1].defined());
}

TEST(Grad, LeavesOtherBranchesAlone) {
  const Tensor a = leaf(vec({2}));
  const Tensor b = leaf(vec({0}));
  const Tensor y = a * a + exp(b);
  EXPECT_TRUE(has_values(autograd::grad({y}, {a})[0], {4}));
  EXPECT_TRUE(has_values(autograd::grad({y}, {b})[0], {1}));
}

TEST(Grad, ReachesAnyOrder) {
  const Tensor x = leaf(vec({0}));
  Tensor y = x * exp(2 * x);
  for (int order = 1; order <= 8; ++order) {
    y = gradient(y, x);
    EXPECT_TRUE(has_values(y, {order * std::exp2(order - 1)})) << order;
  }
}

TEST(GradMode, NestsAndBelongsToItsThread) {
  const Tensor x = leaf(ones({1}));
  {
    const NoGradGuard no_grad;
    EXPECT_FALSE((x * 2).requires_grad());
    std::thread([&] { EXPECT_TRUE((x * 2).requires_grad()); }).join();
  }
  EXPECT_TRUE((x * 2).requires_grad());
}

TEST(Hooks, SeeTheWholeGradientAndMayReplaceIt) {
  const Tensor x = leaf(vec({1, 2}));
  const Tensor y = x * 3;
  std::vector<Values> seen;
  y.register_hook([&](const Tensor& g) { seen.push_back(values_of(g)); });
  const unsigned doubling = y.register_hook([](const Tensor& g) { return g * 2; });
  x.register_hook([](const Tensor& g) { return clamp(g, {}, 50); });
  const Tensor loss = sum(y * y + y);
  loss.backward({}, true);
  EXPECT_EQ(seen, (std::vector<Values>{{7, 13}}));
  EXPECT_TRUE(has_values(x.grad(), {42, 50}));
  y.remove_hook(doubling);
  EXPECT_TRUE(has_values(autograd::grad({loss}, {x}, {}, true)[0], {21, 39}));
  EXPECT_FAILS(y.remove_hook(doubling), "remove_hook", "no hook 1");
  EXPECT_FAILS(ones({1}).register_hook([](const Tensor&) {}), "register_hook", "does not require a gradient");
  EXPECT_FAILS(y.register_hook(std::function<void(Tensor)>()), "register_hook", "empty");
  y.register_hook([](const Tensor& g) { return sum(g); });
  EXPECT_FAILS(loss.backward(), "backward", "gradient of shape [2] on cpu, and returned float64 []");
}

TEST(Hooks, OneThatWritesInPlaceHarmsNoOtherGradient) {
  const Tensor a = leaf(vec({1, 2}));
  const Tensor b = leaf(vec({1, 2}));
  a.register_hook([](const Tensor& g) { g.zero_(); });
  const Tensor seed = vec({5, 6});
  (a + b).backward(seed);
  EXPECT_TRUE(has_values(cat({a.grad(), b.grad(), seed}), {0, 0, 5, 6, 5, 6}));
}

TEST(Hooks, RetainGradFillsTheGradientOfAResult) {
  const Tensor x = leaf(vec({1, 2}));
  const Tensor y = x * 3;
  y.retain_grad();
  x.retain_grad();
  const Tensor loss = sum(y * y);
  loss.backward({}, true);
  loss.backward();
  EXPECT_FALSE(y.is_leaf());
  EXPECT_TRUE(has_values(y.grad(), {12, 24}));
  EXPECT_TRUE(has_values(x.grad(), {36, 72}));
}

}  // namespace
}  // namespace spool::test
