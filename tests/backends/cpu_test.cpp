// The kernels cut their work in many ways by shape and layout. These seeded sweeps go through those ways.
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/walk.h>

#include "support/check.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <cstdlib>
#include <numeric>

namespace spool::test {
namespace {

int64_t pick(const Sizes& choices) { return choices[randint(std::ssize(choices), {}).item<size_t>()]; }

Sizes random_sizes() {
  Sizes sizes(pick({1, 2, 2, 3, 3, 4}));
  int64_t room = 60000;
  for (int64_t& size : sizes) room /= size = std::min(room, pick({1, 2, 3, 5, 8, 17, 64, 70, 300, 1100, 20000}));
  return sizes;
}

/// Small integers, whose sums are exact in any order, with the axes in a random order in memory.
Tensor random_layout(const Sizes& sizes, Dtype dtype) {
  const Tensor order = randperm(std::ssize(sizes));
  Sizes stored(sizes.size());
  const Sizes axes(order.data_ptr<int64_t>(), order.data_ptr<int64_t>() + order.numel());
  for (size_t axis = 0; axis < sizes.size(); ++axis) stored[axes[axis]] = sizes[axis];
  const Tensor x = permute(randint(-9, 10, stored, dtype), axes);
  return pick({0, 0, 1}) == 1 ? scattered(x) : x;
}

/// Read element by element, without any kernel.
Values read_directly(const Tensor& x) {
  Values values(x.numel());
  for (int64_t i = 0; i < x.numel(); ++i) {
    int64_t offset = 0;
    for (int64_t axis = x.dim() - 1, rest = i; axis >= 0; rest /= x.sizes()[axis--]) {
      offset += rest % x.sizes()[axis] * x.strides()[axis];
    }
    values[i] = x.dtype() == kFloat32 ? x.data_ptr<float>()[offset] : x.data_ptr<double>()[offset];
  }
  return values;
}

Dtype either_float() { return pick({0, 1}) == 0 ? kFloat32 : kFloat64; }

TEST(Kernels, CopiesAndElementwiseOpsFollowAnyLayout) {
  for (int trial = 0; trial < 150; ++trial) {
    const Sizes sizes = random_sizes();
    Sizes fewer = sizes;
    for (int64_t& size : fewer) size = pick({1, size, size});
    const Tensor a = random_layout(sizes, either_float());
    const Tensor b = random_layout(fewer, either_float());
    Values expected = read_directly(a);
    ASSERT_TRUE(has_values(a, expected)) << trial;
    const Values other = read_directly(expand(b, sizes));
    for (size_t i = 0; i < expected.size(); ++i) expected[i] -= other[i];
    for (const Device device : devices()) ASSERT_TRUE(has_values(a.to(device) - b.to(device), expected)) << trial;
    ASSERT_EQ(read_directly(a.sub_(b)), expected) << trial;
  }
}

TEST(Kernels, ReductionsFollowAnyAxesAndLayout) {
  for (int trial = 0; trial < 200; ++trial) {
    const Sizes sizes = random_sizes();
    const Tensor x = random_layout(sizes, either_float());
    Sizes reduced;
    Sizes order;
    for (int64_t axis = 0; axis < x.dim(); ++axis) (pick({0, 1}) == 0 ? order : reduced).push_back(axis);
    if (reduced.empty()) std::swap(order, reduced);
    order.insert(order.end(), reduced.begin(), reduced.end());
    const Values flat = read_directly(permute(x, order));
    int64_t length = 1;
    for (const int64_t axis : reduced) length *= sizes[axis];
    Values sums;
    Values greatest;
    Values positions;
    for (auto row = flat.begin(); row != flat.end(); row += length) {
      sums.push_back(std::accumulate(row, row + length, 0.0));
      greatest.push_back(*std::max_element(row, row + length));
      positions.push_back(static_cast<double>(std::min_element(row, row + length) - row));
    }
    for (const Device device : devices()) {
      ASSERT_TRUE(has_values(sum(x.to(device), reduced), sums)) << trial;
      ASSERT_TRUE(has_values(sum(x.to(device, kInt32), reduced), sums)) << trial;
      ASSERT_TRUE(has_values(amax(x.to(device), reduced), greatest)) << trial;
      ASSERT_TRUE(reduced.size() > 1 || has_values(argmin(x.to(device), reduced[0]), positions)) << trial;
    }
  }
}

TEST(Kernels, LongSumsKeepTheirDigits) {
  EXPECT_TRUE(has_values(sum(expand(full({}, 0.1), {30000000})), {3e6}, 1e-7));
  EXPECT_TRUE(has_values(sum(full({1000000, 3}, 0.1, kFloat64), 0), Values(3, 1e5), 1e-14));
  EXPECT_TRUE(has_values(sum(ones({5000}, kBFloat16)), {4992}));  // 5000, rounded once
}

TEST(Kernels, MatrixProductsOfAnyShapeAndLayout) {
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t m = pick({1, 2, 5, 13, 50, 131, 2100});
    const int64_t n = m > 1000 ? pick({1, 3, 30}) : pick({1, 2, 7, 24, 49, 170, 1600});
    const int64_t k = std::min(pick({1, 3, 16, 100, 300, 2500, 9000}), 1500000 / (m * n));
    const Dtype dtype = either_float();
    const Tensor a = random_layout({m, k}, dtype);
    const Tensor b = random_layout({k, n}, dtype);
    const Tensor exact = sum(unsqueeze(a, 2) * b, 1);
    for (const Device device : devices()) ASSERT_TRUE(is_near(matmul(a.to(device), b.to(device)), exact, 0)) << trial;

    const Tensor inexact = a / 7;
    const auto on_threads = [&](int count) {
      const ThreadCount threads(count);
      return matmul(inexact, b);
    };
    for (const int count : {2, 3, 8}) {
      ASSERT_TRUE(has_same_bits(on_threads(count), on_threads(1))) << m << " " << n << " " << k << " " << count;
    }
  }
}

TEST(Walk, FindsElementsOnBothSidesOf32Bits) {
  for (const int64_t width : {int64_t{7}, (int64_t{1} << 32) - 1, (int64_t{1} << 32) + 3}) {
    detail::Walk walk;
    walk.push_back({int64_t{1} << 31, {1, 0}});
    walk.push_back({width, {0, 1}});
    for (const int64_t index : {int64_t{5}, (int64_t{1} << 32) - 1, int64_t{1} << 32, (int64_t{3} << 32) + 1}) {
      EXPECT_EQ(walk.offsets(index), (detail::Strides{index / width, index % width})) << width << " " << index;
    }
  }
}

TEST(ThreadPool, RunsEachPieceOnceEvenWhenNested) {
  const ThreadCount threads(4);
  std::vector<std::atomic<int>> runs(600);
  for (int round = 0; round < 50; ++round) {
    detail::cpu::parallel_for(
        30, [&](int64_t outer) { detail::cpu::parallel_for(20, [&](int64_t inner) { ++runs[outer * 20 + inner]; }); });
  }
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 50), 600);
  EXPECT_FAILS(set_num_threads(0), "set_num_threads", "0 is not");
}

TEST(ThreadPool, WakesTheWorkersThatAJobNeeds) {
  const ThreadCount many(6);
  for (int round = 0; round < 200; ++round) {
    const int64_t pieces = 2 + round % 5;
    std::barrier together(pieces);  // so each piece must have a thread of its own
    std::atomic<int64_t> done = 0;
    detail::cpu::parallel_for(pieces, [&](int64_t /*piece*/) {
      together.arrive_and_wait();
      ++done;
    });
    ASSERT_EQ(done, pieces);
  }
}

TEST(InstructionSet, IsTheOneExpected) {
  const char* expected = std::getenv("SPOOL_TEST_EXPECTED_CPU");
  if (expected == nullptr) GTEST_SKIP() << "this run uses " << cpu_instruction_set();
  EXPECT_STREQ(cpu_instruction_set(), expected);
}

}  // namespace
}  // namespace spool::test
