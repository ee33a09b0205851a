// What the losses refuse. The op table has their values.
#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

TEST(Losses, RefuseAColumnAgainstAVector) {
  const Tensor column = rand({3, 1});
  EXPECT_FAILS(mse_loss(column, ones({3})), "mse_loss", "[3, 1] and a target of shape [3] broadcast to [3, 3]");
  EXPECT_FAILS(kl_div(ones({3}), column), "kl_div", "broadcast to [3, 3]");
  EXPECT_FAILS(binary_cross_entropy(column, column, ones({3})), "binary_cross_entropy", "a weight of shape [3]");
  EXPECT_FAILS(binary_cross_entropy_with_logits(column, column, {}, ones({3})), "binary_cross_entropy_with_logits",
               "a pos_weight of shape [3]");
  EXPECT_TRUE(has_values(l1_loss(ones({2, 3}), full({3}, 3.0)), {2}));
}

TEST(Losses, RefuseABinaryTargetOutsideZeroToOne) {
  const Tensor pixels = tensor({0, 255}, kUInt8);
  EXPECT_FAILS(binary_cross_entropy(rand({2}), pixels), "binary_cross_entropy", "the target has 255");
  EXPECT_FAILS(binary_cross_entropy_with_logits(rand({2}), -ones({2})), "binary_cross_entropy_with_logits", "has -1");
}

TEST(Losses, RefuseToIgnoreAClassOfProbabilities) {
  EXPECT_FAILS(cross_entropy_loss(eye(2), eye(2), {}, kMean, 1), "cross_entropy_loss", "ignore_index is 1");
}

TEST(Losses, ASaturatedSigmoidHasTheSlopeOfItsRoundedValue) {
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Tensor z = leaf(linspace(4, 40, 73).to(dtype));
    const Tensor p = sigmoid(z);
    const Tensor slope = gradient(binary_cross_entropy(p, zeros_like(z), {}, Reduction::Sum), z);
    EXPECT_TRUE(is_near(slope, where(p < 1, p, 0), 0.01)) << dtype;  // at 1 the loss is cut off, and so is flat
  }
}

TEST(Losses, ASaturatedSoftmaxHasTheSlopeOfItsRoundedValue) {
  const Tensor z = leaf(linspace(8, 16, 33));
  const Tensor p = select(softmax(stack({z, zeros_like(z)}, 1), 1), 1, 0);
  EXPECT_TRUE(is_near(gradient(binary_cross_entropy(p, zeros_like(z), {}, Reduction::Sum), z), p, 1e-5));
}

TEST(Losses, ALogitKeepsTheDigitsOfItsSlopes) {
  const Tensor x = leaf(vec({50, -50, kInf, -kInf, kInf}));
  const Tensor losses = binary_cross_entropy_with_logits(x, vec({1, 0, 1, 1, kNan}), {}, {}, Reduction::None);
  const double tiny = std::exp(-50.0);
  EXPECT_TRUE(has_values(losses, {tiny, tiny, 0, kInf, kNan}, 1e-15));
  EXPECT_TRUE(has_values(gradient(losses, x), {-tiny, tiny, 0, -1, kNan}, 1e-15));
  EXPECT_TRUE(has_values(gradient(gradient(losses, x), x), {tiny, tiny, 0, 0, 0}, 1e-15));
}

}  // namespace
}  // namespace spool::test
