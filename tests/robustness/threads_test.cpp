// Threads, and tensors that outlive what made them. These also run under ThreadSanitizer.
#include "support/check.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

namespace spool::test {
namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int k = 0; k < count; ++k) threads.emplace_back(work, k);
}

/// The weights after a few steps, from the same start, with tensors large enough to be shared out.
Tensor trained_weights(bool is_captured) {
  const auto waves = [](int64_t rows, int64_t columns) {
    return reshape(sin(arange(rows * columns)), {rows, columns}) / 8;
  };
  const Tensors weights{leaf(waves(96, 40)), leaf(waves(10, 96))};
  optim::Adam adam(weights, 0.01);
  std::function<Tensors(const Tensors&)> step = [&](const Tensors& in) {
    adam.zero_grad();
    const Tensor hidden = layer_norm(gelu(linear(in[0], weights[0])), {96});
    mean(lgamma(softplus(linear(cumprod(1 + hidden / 9, 1), weights[1])))).backward();
    adam.step();
    return Tensors{};
  };
  if (is_captured) step = capture(step);
  for (int k = 0; k < 4; ++k) step({waves(500, 40) + k});
  return parameters_to_vector(weights);
}

TEST(Threads, WholeStepsGiveTheSameBitsOnAnyNumber) {
  const HoldFrom most(4096);
  const auto on = [](int count, bool is_captured) { return ThreadCount(count), trained_weights(is_captured); };
  const Tensor alone = on(1, false);
  for (const int count : {2, 3}) {
    for (const bool is_captured : {false, true}) EXPECT_TRUE(has_same_bits(on(count, is_captured), alone));
  }
}

TEST(Threads, EachMayTrainItsOwnModel) {
  const ThreadCount count(2);
  Tensors weights(4);
  on_threads(4, [&](int k) { weights[k] = trained_weights(k % 2 == 1); });
  for (const Tensor& each : weights) EXPECT_TRUE(has_same_bits(each, trained_weights(false)));
}

TEST(Threads, MayShareParameters) {
  const Tensor w = leaf(ones({20000}));
  on_threads(4, [&](int /*k*/) {
    for (int step = 0; step < 50; ++step) sum(w * w).backward();
  });
  EXPECT_TRUE(has_values(w.grad(), Values(20000, 400)));
}

TEST(Threads, MaySweepOneRetainedGraphAtOnce) {
  const Tensor x = leaf(ones({100}));
  const Tensor y = sum(square(x * 3));
  on_threads(4, [&](int /*k*/) {
    for (int step = 0; step < 20; ++step)
      EXPECT_TRUE(has_values(autograd::grad({y}, {x}, {}, true)[0], Values(100, 18)));
  });
}

TEST(Threads, DrawNumbersOfTheirOwn) {
  Tensors draws(4);
  on_threads(4, [&](int k) { draws[k] = rand({100}, kFloat64); });
  const Tensor sorted = std::get<0>(sort(cat(draws)));
  EXPECT_TRUE(all(slice(sorted, 0, 1) > slice(sorted, 0, 0, -1)).item<bool>());
}

TEST(Threads, AGraphOutlivesTheThreadsThatMadeIt) {
  const Tensor x = leaf(vec({3}));
  Tensor y = x;
  for (int turn = 0; turn < 2; ++turn) {
    on_threads(1, [&](int /*k*/) {
      static thread_local Tensor early;  // destroyed after the thread's cache of memory
      early = y = y * y + y;
    });
    y = y * 2;
  }
  EXPECT_TRUE(has_values(gradient(y, x), {2 * 49 * 2 * 7}));
}

/// `work` ends with _exit, since a leak checker takes what the parent's other threads held for lost.
int status_of_child(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    work();
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Process, MayForkAfterUse) {
  const ThreadCount count(2);
  const Tensor weights = trained_weights(true);
  EXPECT_EQ(status_of_child([&] { _exit(equal(trained_weights(true), weights) ? 0 : 1); }), 0);
}

TEST(Process, AGraphMayBeSweptAfterMain) {
  const auto work = [] {
    static Tensor x, y;
    static const CapturedFunction step =
        capture([](const Tensors& /*none*/) { return sum(x * x).backward(), Tensors{}; });
    std::atexit([] {
      y.backward();
      step({});
      _exit(has_values(sum(x.grad()), {800000}) ? 0 : 1);
    });
    x = leaf(ones({200000}));
    for (int k = 0; k < 3; ++k) step({});
    x.grad().zero_();
    y = sum(x * x);
    std::exit(1);
  };
  EXPECT_EQ(status_of_child(work), 0);
}

}  // namespace
}  // namespace spool::test
