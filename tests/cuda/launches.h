// Counts what the host puts on a stream. Only tests on the emulator can.
#pragma once

#include "emulator/emulator.h"
#include "support/check.h"

namespace spool::test {

inline int64_t launches_of(const std::function<void()>& work) {
  const int64_t before = emulator::launches();
  work();
  return emulator::launches() - before;
}

/// Forward, and then back.
using LaunchCounts = std::pair<int64_t, int64_t>;

inline LaunchCounts launches_of(const Tensors& leaves, const std::function<Tensor()>& f) {
  Tensor y;
  const int64_t forward = launches_of([&] { y = f(); });
  const Tensor seed = ones_like(y);
  return {forward, launches_of([&] { autograd::grad({y}, leaves, {seed}); })};
}

}  // namespace spool::test
