// Random tensors. One generator serves the process; a seed gives the same numbers for any thread count.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// Restarts the generator. Its seed at the start of a program is 0.
void manual_seed(uint64_t seed);

/// The generator's seed and its place in the sequence, as two int64 on the CPU. They serve every device.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);

/// Uniform in [0, 1).
Tensor rand(IntArrayRef sizes, const TensorOptions& options = {});
Tensor rand_like(const Tensor& x, const TensorOptions& options = {});

/// Normal, with mean 0 and variance 1.
Tensor randn(IntArrayRef sizes, const TensorOptions& options = {});
Tensor randn_like(const Tensor& x, const TensorOptions& options = {});

/// Uniform integers below `high`; int64 by default.
Tensor randint(int64_t high, IntArrayRef sizes, const TensorOptions& options = {});
Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const TensorOptions& options = {});

/// 0 to n - 1 in a random order; int64 by default.
Tensor randperm(int64_t n, const TensorOptions& options = {});

}  // namespace spool
