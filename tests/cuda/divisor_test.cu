#include <spool/backends/cuda/kernels/layout.h>

#include "support/kernel.h"

#include <random>

namespace spool::test {
namespace {

struct Division {
  detail::gpu::Divisor by;
  int64_t divisor, number, quotient, remainder;
};

__global__ void divide(Division* all) {
  Division& one = all[blockIdx.x * blockDim.x + threadIdx.x];
  const auto [quotient, remainder] = one.by.divide(one.number);
  one.quotient = quotient;
  one.remainder = remainder;
}

using GpuDivisor = KernelTest;

TEST_F(GpuDivisor, DividesAnyIndex) {
  std::mt19937_64 random;
  const auto below = [&](int bits) { return static_cast<int64_t>(random() >> (64 - bits)); };
  std::vector<Division> divisions;
  for (int trial = 0; trial < 80 * 256; ++trial) {
    const int64_t divisor = below(1 + trial % 58) + 1;
    const int64_t number = trial % 3 == 0 ? INT64_MAX / divisor * divisor - trial % 2 : below(1 + trial % 63);
    divisions.push_back({detail::gpu::Divisor(divisor), divisor, number, 0, 0});
  }
  for (const auto& [by, divisor, number, quotient, remainder] : run_kernel(divide, 80, 256, divisions)) {
    ASSERT_EQ(std::pair(quotient, remainder), std::pair(number / divisor, number % divisor))
        << number << " / " << divisor;
  }
}

}  // namespace
}  // namespace spool::test
