// These tests run on every rank of a job at once. A rank that left a test early would fall out of step, so they
// use EXPECT and not ASSERT.
#pragma once

#include <spool/distributed/distributed.h>

#include "support/check.h"

namespace spool::test {

class OnEveryRank : public ::testing::Test {
 protected:
  const distributed::World world{{.timeout = std::chrono::seconds(120)}};
  const int64_t rank = world.rank();
  const int64_t size = world.size();
  const Device device = devices().back().is_cpu() ? Device(kCPU) : world.device();
};

}  // namespace spool::test
