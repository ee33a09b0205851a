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

TEST(InPlace, ALeafIsWrittenOnlyOffTheTape) {
  Tensor x = leaf(ones({3}));
  EXPECT_FAILS(x.mul_(2), "mul_", "leaf");
  EXPECT_FAILS(x -= 1, "operator-=", "leaf");
  EXPECT_FAILS(x[0] = 1, "operator=", "leaf");
  EXPECT_FAILS(x.view({3, 1}).relu_(), "relu_", "leaf");
  EXPECT_FAILS(x.unsqueeze_(0), "unsqueeze_", "leaf");
  const NoGradGuard no_grad;
  x -= 0.5;
  x.square_();
  EXPECT_TRUE(has_values(x, {0.25, 0.25, 0.25}));
  EXPECT_TRUE(x.is_leaf() && x.requires_grad());
}

TEST(InPlace, ALossAccumulatesForAllItsHandles) {
  const Tensor x = leaf(vec({1, 2}));
  Tensor loss = zeros({}, kFloat64);
  for (int64_t i = 0; i < 2; ++i) loss += x[i] * x[i];
  loss /= 2;
  const Tensor other = loss;
  loss += x[0];
  EXPECT_TRUE(has_values(gradient(other, x), {2, 2}));
}

TEST(InPlace, EveryFormGivesWhatItsFunctionDoes) {
  const Tensor x = leaf(vec({0.25, 0.5}));
  const Tensor other = x * 2 + 1;
  const auto check = [&](const Tensor& expected, const std::function<void(const Tensor&)>& write) {
    const Tensor alone = x * 1;
    const Tensor whole = stack({x, x});
    write(alone);
    write(whole[1]);
    for (const Tensor& y : {alone, whole[1]}) {
      EXPECT_TRUE(has_same_bits(y, expected.to(kFloat64)));
      if (expected.requires_grad() && isfinite(expected).all().item<bool>()) {
        EXPECT_TRUE(is_near(gradient(y, x), gradient(expected, x), 1e-15));
      }
    }
  };
#define SPOOL_UNARY(f) check(x.f(), [](const Tensor& y) { y.f##_(); });
#define SPOOL_BINARY(f) check(x.f(other), [&](const Tensor& y) { y.f##_(other); });
  SPOOL_ELEMENTWISE_METHODS(SPOOL_UNARY, SPOOL_BINARY)
#undef SPOOL_UNARY
#undef SPOOL_BINARY
  check(x * x, [](const Tensor& y) { y.mul_(y); });
  check(x / other, [&](const Tensor& y) { y.div_(other); });
  check(lerp(x, other, x), [&](const Tensor& y) { y.lerp_(other, y); });
  check(x + other * x * 2, [&](const Tensor& y) { y.addcmul_(other, x, 2); });
  check(x + other / x, [&](const Tensor& y) { y.addcdiv_(other, x); });
  check(silu(x), [](const Tensor& y) { in_place(y, [](const Tensor& z) { return silu(z); }); });
}

TEST(InPlace, AResultThatWasSavedOnlyForSpeedMayBeWritten) {
  const Tensor x = leaf(vec({4}));
  EXPECT_TRUE(has_values(gradient((8 / x).mul_(2), x), {-1}));
  EXPECT_TRUE(has_values(gradient(pow(x, 1.5).add_(1), x), {3}, 1e-15));
}

TEST(InPlace, ChangesOfLayoutAndDetachingReachEveryHandle) {
  const Tensor x = leaf(vec({1, 2}));
  const Tensor y = x * 3;
  const Tensor same = y;  // NOLINT(performance-unnecessary-copy-initialization): a second handle
  const Tensor first = y[0];
  y.unsqueeze_(0).t_();
  EXPECT_EQ(same.sizes(), Shape({2, 1}));
  y[0] *= x[1];
  EXPECT_TRUE(has_values(gradient(first, x), {6, 3}));
  const Tensor squares = y.squeeze_() * y;
  y.detach_();
  EXPECT_FALSE(same.requires_grad());
  EXPECT_TRUE(has_values(gradient(gradient(squares[1], x), x), {0, 18}));  // what was saved stays on the tape
}

TEST(Spellings, OfLibTorchCompile) {
  const Tensor x = tensor({1.5, 2.5}, kF32).to("cpu");
  EXPECT_EQ(x[0].item().toFloat(), 1.5F);
  EXPECT_EQ(x[1].item().toInt(), 2);
  EXPECT_FAILS((x * 1e12)[0].item().toInt(), "toInt", "does not fit");
  EXPECT_EQ(x.to(ones({}, kF64)).dtype(), kFloat64);
  EXPECT_EQ(stack({x, x}).t().to_vector<double>(), Values({1.5, 1.5, 2.5, 2.5}));
  EXPECT_EQ((x > 2).to_vector<bool>(), std::vector({false, true}));
  EXPECT_FAILS(x.to_vector<int>(), "to_vector", "float32");
  EXPECT_TRUE(has_values(clamp(x, std::nullopt, x * 0 + 2), {1.5, 2}));
  EXPECT_EQ(log_softmax(x, 0, kF64).dtype(), kFloat64);
  SPOOL_CHECK(autograd::GradMode::is_enabled());
  EXPECT_THROW(SPOOL_CHECK(x.dim() == 2, "the shape is ", x.sizes()), Error);
  EXPECT_EQ(str("step-", 3), "step-3");
  const Tensor w = leaf(x);
  const InferenceMode guard;
  EXPECT_FALSE((w * 2).requires_grad());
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
