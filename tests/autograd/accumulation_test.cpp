// How gradients add up: within a pass, across passes, and in tensors that the user holds.
#include "support/check.h"

namespace spool::test {
namespace {

TEST(Accumulation, Of16BitGradientsWithinAPassIsInFloat32) {
  for (const Dtype dtype : {kBFloat16, kFloat16}) {
    const Tensor w = leaf(ones({2}, dtype));
    const Tensor h = w * 1;
    h.register_hook([&](const Tensor& g) { EXPECT_EQ(g.dtype(), dtype); });
    Tensors uses;
    for (int k = 0; k < 2048; ++k) uses.insert(uses.end(), {h * 1, narrow(h, 0, 1, 1)});
    const Tensor total = sum(cat(uses));
    EXPECT_TRUE(has_same_bits(gradient(total, w), tensor({2048, 4096}, dtype)));
    EXPECT_TRUE(has_same_bits(autograd::grad({total}, {w})[0], tensor({2048, 4096}, dtype)));
  }
}

TEST(Accumulation, Of16BitGradientsAcrossPassesIsInFloat32) {
  const HoldFrom all(0);
  const Tensor w = leaf(ones({1}, kBFloat16));
  const CapturedFunction pass = capture([&](const Tensors& /*in*/) {
    sum(w * 1).backward();
    return Tensors{};
  });
  for (int k = 0; k < 512; ++k) k < 300 ? sum(w * 1).backward() : (void)pass({});
  EXPECT_TRUE(has_values(w.grad(), {512}));
  EXPECT_GT(pass.statistics().replays, 200) << pass.statistics().reason;
  w.grad().fill_(7);
  sum(w * 1).backward();
  EXPECT_TRUE(has_values(w.grad(), {8}));
}

TEST(Accumulation, GoesIntoAGradientThatTheUserSetOrWroteTo) {
  const Tensor w = leaf(tensor({3.0}));
  const auto pass = [&] { sum(w * w).backward(); };
  pass();
  const Tensor kept = w.grad();
  pass();
  EXPECT_TRUE(has_values(kept, {6}));
  const Tensor cleared = w.grad().zero_();
  pass(), pass();
  EXPECT_TRUE(has_values(cleared, {12}));
  const Tensor flat = ones({3});
  w.mutable_grad() = narrow(flat, 0, 1, 1);
  pass();
  EXPECT_TRUE(has_values(flat, {1, 7, 1}));
}

}  // namespace
}  // namespace spool::test
