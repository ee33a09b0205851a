#include <spool/backends/math/philox.h>

#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

TEST(Creation, DefaultDtypesFollowTheArguments) {
  EXPECT_EQ(tensor({1, 2}).dtype(), kInt64);
  EXPECT_EQ(tensor({1, 2.5}).dtype(), kFloat32);
  EXPECT_EQ(tensor({true}).dtype(), kBool);
  EXPECT_EQ(full({2}, 7).dtype(), kInt64);
  EXPECT_EQ(arange(0.0, 2).dtype(), kFloat32);
  EXPECT_EQ(zeros_like(ones({2}, kUInt8)).dtype(), kUInt8);
  EXPECT_TRUE(ones({2}, dtype(kFloat64).requires_grad(true)).requires_grad());
}

TEST(Creation, Values) {
  EXPECT_EQ(tensor({{1}, {2}}).sizes(), (Shape{2, 1}));
  EXPECT_EQ(tensor(2.5).sizes(), Shape{});
  EXPECT_TRUE(has_values(arange(5, 0, -2), {5, 3, 1}));
  EXPECT_TRUE(has_values(linspace(0.1, 0.7, 3, kFloat64), {0.1, 0.4, 0.7}, 2e-16));
  EXPECT_TRUE(has_values(linspace(2, 3, 1), {2}));
  EXPECT_TRUE(has_values(eye(2, 3), {1, 0, 0, 0, 1, 0}));
  EXPECT_EQ(full({}, INT64_MAX - 1).item<int64_t>(), INT64_MAX - 1);
}

TEST(Creation, RefusesBadSizesAndWorksAfterwards) {
  EXPECT_FAILS(zeros({2, -1}), "zeros", "negative");
  EXPECT_FAILS(ones({1LL << 40, 1LL << 40}), "ones", "past the limit");
  EXPECT_FAILS(empty({1LL << 56}), "empty", "out of memory");
  EXPECT_FAILS(ones(Sizes(11, 1)), "ones", "rank 11");
  EXPECT_FAILS(arange(0, 5, 0), "arange", "steps of 0");
  EXPECT_FAILS(tensor({{1, 2}, {3}}), "tensor", "[2] and [1]");
  EXPECT_TRUE(has_values(ones({2}), {1, 1}));
}

TEST(Creation, FromBlobBorrowsOrOwns) {
  std::array<float, 6> data{0, 1, 2, 3, 4, 5};
  from_blob(data.data(), {2, 2}, {1, 3}).add_(10);
  EXPECT_EQ(data, (std::array<float, 6>{10, 11, 2, 13, 14, 5}));
  int deleted = 0;
  Tensor part = from_blob(data.data(), {6}, [&](void*) { ++deleted; })[2];
  EXPECT_EQ(deleted, 0);
  part = Tensor();
  EXPECT_EQ(deleted, 1);
  EXPECT_FAILS(from_blob(nullptr, {2}), "from_blob", "null");
}

TEST(Random, PhiloxGivesItsKnownAnswer) {
  const detail::math::RandomBlock block = detail::math::philox(0, 0);
  EXPECT_EQ(block.wide(0), 0xe169c58d6627e8d5);
  EXPECT_EQ(block.wide(1), 0x9b00dbd8bc57ac4c);
}

TEST(Random, ASeedGivesTheSameNumbersOnAnyNumberOfThreads) {
  const auto draw = [](uint64_t seed, int threads) {
    const ThreadCount count(threads);
    manual_seed(seed);
    return cat({rand({30001}), randn({30001}, kFloat64), randint(9, {3001}), randperm(3001)});
  };
  EXPECT_TRUE(has_same_bits(draw(5, 1), draw(5, 3)));
  EXPECT_FALSE(equal(draw(5, 1), draw(6, 1)));
  EXPECT_FALSE(equal(rand({4}), rand({4})));
}

TEST(Random, Moments) {
  constexpr int64_t kCount = 400000;  // so that each bound is about five standard errors
  const auto average = [](const Tensor& x) { return mean(x, kFloat64).item<double>(); };
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64}) {
    const Tensor u = rand({kCount}, dtype).to(kFloat64);
    EXPECT_TRUE(min(u).item<double>() >= 0 && max(u).item<double>() < 1);
    EXPECT_NEAR(average(u), 0.5, dtype == kBFloat16 ? 0.005 : 0.0025);
    const Tensor z = randn({kCount}, dtype).to(kFloat64);
    EXPECT_NEAR(average(z), 0, 0.008);
    EXPECT_NEAR(average(z * z), 1, 0.012);
    EXPECT_NEAR(average(pow(z, 4)), 3, 0.08);
    EXPECT_NEAR(average(slice(z, 0, 1) * slice(z, 0, 0, -1)), 0, 0.008);
  }
  EXPECT_TRUE(is_near(mean(one_hot(randint(-2, 3, {kCount}) + 2).to(kFloat64), 0), full({5}, 0.2), 0.0032));
}

TEST(Random, RandpermIsAFairShuffle) {
  EXPECT_TRUE(has_values(sum(one_hot(randperm(50)), 0), Values(50, 1)));
  Tensor counts = zeros({3, 3});
  for (int trial = 0; trial < 3000; ++trial) counts += one_hot(randperm(3), 3);
  EXPECT_TRUE(is_near(counts / 3000, full({3, 3}, 1.0 / 3), 0.04));
}

}  // namespace
}  // namespace spool::test
