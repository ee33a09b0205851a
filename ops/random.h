// Random tensors. A seed gives the same numbers for any thread count.
#pragma once

#include <spool/core/tensor.h>

#include <memory>

namespace spool {

namespace detail {
struct RandomSequence;
}

/// A sequence of random numbers of its own, for every device. Copies share their place in it; `clone()` does not.
class Generator {
 public:
  explicit Generator(uint64_t seed);

  void set_current_seed(uint64_t seed) const;
  void manual_seed(uint64_t seed) const { set_current_seed(seed); }
  uint64_t current_seed() const;
  /// As for `get_rng_state`.
  Tensor get_state() const;
  void set_state(const Tensor& state) const;
  Generator clone() const;

  /// So that it can be a part of a checkpoint.
  StateDict state_dict() const { return {{"state", get_state()}}; }
  void load_state_dict(const StateDict& state) const;

 private:
  friend class GeneratorGuard;
  std::shared_ptr<detail::RandomSequence> sequence_;
};

/// For a scope, this thread draws from `generator` in place of the process's own: in dropout, layers' first values,
/// distributions and all else. With none, nothing changes.
class GeneratorGuard {
 public:
  explicit GeneratorGuard(const std::optional<Generator>& generator);
  ~GeneratorGuard();
  GeneratorGuard(const GeneratorGuard&) = delete;
  GeneratorGuard& operator=(const GeneratorGuard&) = delete;

 private:
  friend struct detail::RandomSequence;
  std::shared_ptr<detail::RandomSequence> sequence_;
  const GeneratorGuard* outer_;
  bool is_in_graph_;  // whether it ends with a function that is being recorded
};

/// Restarts the generator: the process's, whose seed at the start of a program is 0, or that of a GeneratorGuard.
void manual_seed(uint64_t seed);

/// The generator's seed and its place in the sequence, as two int64 on the CPU. They serve every device.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);

/// Uniform in [0, 1).
Tensor rand(IntArrayRef sizes, const TensorOptions& options = {});
Tensor rand(IntArrayRef sizes, const Generator& generator, const TensorOptions& options = {});
Tensor rand_like(const Tensor& x, const TensorOptions& options = {});
Tensor rand_like(const Tensor& x, const Generator& generator, const TensorOptions& options = {});

/// Normal, with mean 0 and variance 1.
Tensor randn(IntArrayRef sizes, const TensorOptions& options = {});
Tensor randn(IntArrayRef sizes, const Generator& generator, const TensorOptions& options = {});
Tensor randn_like(const Tensor& x, const TensorOptions& options = {});
Tensor randn_like(const Tensor& x, const Generator& generator, const TensorOptions& options = {});

/// Uniform integers below `high`; int64 by default.
Tensor randint(int64_t high, IntArrayRef sizes, const TensorOptions& options = {});
Tensor randint(int64_t high, IntArrayRef sizes, const Generator& generator, const TensorOptions& options = {});
Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const TensorOptions& options = {});
Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const Generator& generator,
               const TensorOptions& options = {});

/// 0 to n - 1 in a random order; int64 by default.
Tensor randperm(int64_t n, const TensorOptions& options = {});
Tensor randperm(int64_t n, const Generator& generator, const TensorOptions& options = {});

/// 1 with those chances and else 0, in their dtype. The host waits to check them.
Tensor bernoulli(const Tensor& p, const std::optional<Generator>& generator = {});
/// With the shape, dtype and device of `x`.
Tensor bernoulli(const Tensor& x, double p, const std::optional<Generator>& generator = {});

/// The two broadcast. As in LibTorch, no gradient reaches them; `distributions::Normal::rsample` gives one.
Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& deviation = 1.0,
              const std::optional<Generator>& generator = {});
Tensor normal(double mean, double deviation, IntArrayRef sizes, const std::optional<Generator>& generator = {},
              const TensorOptions& options = {});

/// See sort.h.
Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement,
                   const std::optional<Generator>& generator);

}  // namespace spool
