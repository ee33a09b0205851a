// Where random numbers come from. One op takes a key, which is a place in the generator's sequence, and a draw is a
// plain function of its key. So whatever keeps the key can draw the same numbers again.
#pragma once

#include <spool/core/op.h>

namespace spool::detail {

/// Moves this thread's generator on by `count` numbers, and returns where it was.
RandomKey reserve_draws(int64_t count);
RandomKey generator_state();
void set_generator_state(RandomKey state);
/// Gives this process other numbers from every seed of its own generator. Stream 0 is the one that it starts with.
void set_random_stream(uint64_t stream);

/// The keys that an op of Kind::kKeys would give if it were called `steps` times, along a new first axis.
Tensor keys_for_steps(const Attributes& attributes, const Shape& shape, int64_t steps);

/// Numbers from a kernel that takes a Drawing. `parameters` have that shape.
Tensor draw(KernelId kernel, const Shape& shape, const TensorOptions& options, const Drawing& drawing = {},
            const Tensors& parameters = {});

/// `randperm`, which leaves the generator alone.
Tensor permutation_at(RandomKey key, int64_t n);

// The samplers behind the distributions. They take and give float64, with a draw for each element.

/// The logs of Gamma(a, 1) draws. The gradient is that of the quantile that each one is (Figurnov, Mohamed and Mnih,
/// "Implicit reparameterization gradients", 2018), to the precision of `dtype`.
Tensor draw_log_gamma(const Tensor& a, Dtype dtype);

Tensor draw_poisson(const Tensor& rate);
/// `p` is at most 1/2, and has the shape of `count`.
Tensor draw_binomial(const Tensor& count, const Tensor& p);

}  // namespace spool::detail
