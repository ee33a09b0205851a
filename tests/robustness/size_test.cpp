// Deep graphs, long runs and large tensors. bench/growth.cpp times them.
#include "support/check.h"

#include <malloc.h>
#include <pthread.h>

namespace spool::test {
namespace {

/// What the process holds, less what Spool would give back.
double bytes_in_use() {
  empty_cache();
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

void on_a_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{256} << 10);
  pthread_t thread{};
  const auto run = [](void* function) -> void* { return (*static_cast<std::function<void()>*>(function))(), nullptr; };
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Size, AGraphAMillionOpsDeepIsSmallAndNeedsLittleStack) {
  constexpr int kOps = 1000000;
  static const Tensor one = ones({1, 1});
  using Link = Tensor (*)(const Tensor&);
  for (const Link link : std::initializer_list<Link>{
           [](const Tensor& y) { return y + 1; }, [](const Tensor& y) { return y * -1; },
           [](const Tensor& y) { return y / -1; }, [](const Tensor& y) { return y * one; },
           [](const Tensor& y) { return transpose(y, 0, 1); }, [](const Tensor& y) { return slice(y, 0, 0, 1); }}) {
    on_a_small_stack([&] {
      const Tensor x = leaf(one);
      const double before = bytes_in_use();
      Tensor y = x;
      for (int k = 0; k < kOps; ++k) y = link(y);
      EXPECT_LT((bytes_in_use() - before) / kOps, 300);
      y.backward({}, true);
      EXPECT_TRUE(has_values(x.grad(), {1}));
    });
  }
}

TEST(Size, MemoryStaysFlatOverALongRun) {
  const nn::Sequential model(nn::Linear(8, 16), nn::Tanh(), nn::Linear(16, 1));
  optim::Adam adam(model.parameters());
  const auto train = [&](const Tensor& x, bool create_graph) {
    adam.zero_grad();
    mean(square(model(x))).backward({}, create_graph, create_graph);
    adam.step();
    return Tensors{};
  };
  const CapturedFunction captured = capture([&](const Tensors& in) { return train(in[0], false); });
  const std::vector<std::function<void(int)>> steps{[&](int /*k*/) {
                                                      train(randn({4, 8}), false);
                                                    },
                                                    [&](int /*k*/) {
                                                      model(randn({4, 8}));
                                                    },
                                                    [&](int /*k*/) {
                                                      train(randn({4, 8}), true);
                                                    },
                                                    [&](int k) {
                                                      train(randn({k % 997 + 1, 8}), false);
                                                    },
                                                    [&](int k) {
                                                      captured({randn({k % 3 + 1, 8})});
                                                    }};
  for (const auto& step : steps) {
    for (int k = 0; k < 1000; ++k) step(k);
    const double before = bytes_in_use();
    for (int k = 0; k < 3000; ++k) step(k);
    EXPECT_LT(bytes_in_use() - before, 30000) << &step - steps.data();
  }
}

TEST(Size, ATensorMayHaveMoreThanTwoBillionElements) {
  constexpr int64_t kRows = (int64_t{1} << 21) + 1;
  const Tensor x = ones({kRows, 1024}, kUInt8);
  x[-1][-1] = 3;
  EXPECT_EQ(sum(x).item<int64_t>(), x.numel() + 2);
  EXPECT_EQ(argmax(x).item<int64_t>(), x.numel() - 1);
  EXPECT_EQ(sum(x, 0)[-1].item<int64_t>(), kRows + 2);
  EXPECT_EQ(flatten(x.add_(1)).index({tensor({x.numel() - 1})}).item<int>(), 4);
}

}  // namespace
}  // namespace spool::test
