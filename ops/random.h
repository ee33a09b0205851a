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

namespace detail {

/// Gives this process other numbers from every seed. Stream 0 is the one that it starts with.
void set_random_stream(uint64_t stream);

/// For a scope, notes where in the generator's sequence this thread draws; or draws from those places again, and
/// leaves the generator alone. Other threads may draw meanwhile.
class RandomLog {
 public:
  struct Draw {
    uint64_t seed, counter;
  };

  RandomLog(std::vector<Draw>& draws, bool replays);
  ~RandomLog();
  RandomLog(const RandomLog&) = delete;
  RandomLog& operator=(const RandomLog&) = delete;

  static Draw next(int64_t count);
  static bool is_replaying();

 private:
  static Draw next(RandomLog* log, int64_t count);

  std::vector<Draw>& draws_;
  bool replays_;
  size_t position_ = 0;
  RandomLog* outer_;
};

}  // namespace detail
}  // namespace spool
