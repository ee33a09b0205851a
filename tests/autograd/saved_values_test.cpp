// What the tape saves is right in the backward pass, or else that is an error, and it is freed.
#include "support/check.h"

namespace spool::test {
namespace {

TEST(SavedValues, InSmallExposedMemoryAreCopied) {
  const Tensor w = leaf(tensor({1.0}));
  const Tensor staging = zeros({1});
  float row = 0;
  Tensor loss = zeros({});
  for (const float value : {1, 2, 3}) {
    staging.accessor<float, 1>()[0] = row = value;
    loss = loss + sum(w * staging) + 10 * sum(w * from_blob(&row, {1}));
  }
  EXPECT_TRUE(has_values(gradient(loss, w), {66}));
  float own = 3;
  const Tensor x = from_blob(&own, {1}).requires_grad_();
  EXPECT_TRUE(has_values(gradient(gradient(x * x * x, x), x), {18}));
}

TEST(SavedValues, InLargeExposedMemoryHaveEveryElementChecked) {
  const Tensor w = leaf(ones({}));
  std::vector<float> memory(401 * 403, 1);
  const Tensor whole = from_blob(memory.data(), {401, 403});
  for (const Tensor& x : {whole, whole.t(), narrow(whole, 1, 1, 402), slice(whole, 1, 0, 403, 2)}) {
    for (const size_t at : {size_t{2}, size_t{200 * 403 + 100}, memory.size() - 1}) {
      const Tensor y = sum(w * x);
      EXPECT_TRUE(has_values(gradient(y, w), {static_cast<double>(x.numel())}));
      memory[at] = -1;
      EXPECT_FAILS(y.backward(), "backward", "was changed in place afterwards");
      memory[at] = 1;
    }
  }
  const Tensor y = sum(w * narrow(whole, 1, 1, 402));
  memory[403] = 5;  // between its rows
  EXPECT_NO_THROW(y.backward());
}

TEST(SavedValues, MayBeReadButNotWrittenThroughALaterPointer) {
  const Tensor w = leaf(ones({3}));
  const Tensor x = full({3}, 2.0);
  const Tensor y = sum(w * x);
  auto* const data = x.data_ptr<float>();
  EXPECT_TRUE(has_values(gradient(y, w), {2, 2, 2}));
  data[1] = 5;
  EXPECT_FAILS(y.backward(), "backward", "was changed in place afterwards");
}

TEST(SavedValues, OfALargeViewWithGapsNoticeAWriteToTheirOwnElementsOnly) {
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    const Tensor whole = zeros({300, 2002}, dtype);
    auto* const last = static_cast<uint8_t*>(whole.data_ptr()) + (whole.numel() - 1) * whole.element_size();
    const Tensor w = leaf(ones({1}, dtype));
    const Tensor y = sum(w * t(slice(whole, 1, 0, 2002, 2)));
    *last = 1;
    EXPECT_TRUE(has_values(gradient(y, w), {0}));
    *(last - whole.element_size()) = 1;
    EXPECT_FAILS(y.backward(), "backward", "was changed in place afterwards");
  }
}

/// Whether all is freed after `use` has had a leaf.
bool frees(const std::function<void(const Tensor&)>& use) {
  bool is_freed = false;
  const auto release = [&](void* memory) {
    is_freed = true;
    delete[] static_cast<float*>(memory);
  };
  use(from_blob(new float[2]{1, 2}, {2}, release).requires_grad_());
  return is_freed;
}

TEST(SavedValues, AreFreedAfterALateRetainGradOrAHookThatHoldsItsTensor) {
  EXPECT_TRUE(frees([](const Tensor& x) {
    const Tensor h = x * x;
    const Tensor loss = sum(square(sin(h)));
    h.retain_grad();
    loss.backward({}, true, true);
  }));
  EXPECT_TRUE(frees([](const Tensor& x) {
    const Tensor h = x.view({2});
    h.register_hook([=](const Tensor& g) { return g * (h > 0); });
    sum(h).backward();
    EXPECT_FAILS(sum(h).backward(), "backward", "a hook on the result of reshape was freed");
  }));
  EXPECT_TRUE(frees([](const Tensor& x) {
    const Tensor h = x.detach().requires_grad_().view({2});  // whose leaf nobody holds
    h.register_hook([=](const Tensor& g) { return g * h; });
    sum(h).backward();
  }));
}

}  // namespace
}  // namespace spool::test
