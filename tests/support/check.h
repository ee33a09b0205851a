// What all the tests share.
#pragma once

#include <spool/autograd/plan/held.h>
#include <spool/spool.h>

#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace spool::test {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Values = std::vector<double>;
using Sizes = std::vector<int64_t>;

/// The devices that this build and machine have. With the argument --gpu-only, just a GPU, which must be there.
std::vector<Device> devices();

class GpuTest : public ::testing::Test {
  void SetUp() override {
    if (devices().back().is_cpu()) GTEST_SKIP() << "there is no GPU";
  }
};

/// In row-major order; a complex number gives two.
Values values_of(const Tensor& x);

/// A fresh leaf that needs a gradient.
Tensor leaf(const Tensor& values);
Tensor vec(const Values& values, Dtype dtype = kFloat64);

/// The gradient of the sum of `y`, itself on the tape.
Tensor gradient(const Tensor& y, const Tensor& x);

/// The same values, with gaps between them and the axes in reverse order in memory.
Tensor scattered(const Tensor& x);

/// Within a relative tolerance. Zeros, infinities and NaNs must match exactly.
::testing::AssertionResult has_values(const Tensor& x, const Values& expected, double tolerance = 0);

/// No element differs by more than `tolerance` times the largest magnitude in `expected`, or times 1.
::testing::AssertionResult is_near(const Tensor& x, const Tensor& expected, double tolerance);

::testing::AssertionResult has_same_bits(const Tensor& x, const Tensor& expected);

/// Whether `call` throws an Error whose message opens with `culprit` and a colon, and contains `detail`.
::testing::AssertionResult fails(const std::function<void()>& call, std::string_view culprit, std::string_view detail);

#define EXPECT_FAILS(statement, culprit, detail) \
  EXPECT_TRUE(::spool::test::fails([&] { (void)(statement); }, culprit, detail))

/// Sets the number of threads for a scope.
class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int before_ = get_num_threads();
};

/// For a scope, `capture` holds back kernels on the CPU from that many elements up, so that tests can stay small.
class HoldFrom {
 public:
  explicit HoldFrom(int64_t elements) : before_(detail::least_held_elements.exchange(elements)) {}
  ~HoldFrom() { detail::least_held_elements = before_; }
  HoldFrom(const HoldFrom&) = delete;
  HoldFrom& operator=(const HoldFrom&) = delete;

 private:
  int64_t before_;
};

}  // namespace spool::test
