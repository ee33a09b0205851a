#pragma once

#include <spool/core/tensor.h>

#include <limits>
#include <string_view>

namespace spool {

Tensor relu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);

/// log(1 + exp(beta x)) / beta, or just x where beta x > threshold. No threshold is needed to avoid overflow.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = std::numeric_limits<double>::infinity());

Tensor leaky_relu(const Tensor& x, const Scalar& negative_slope = 0.01);
/// x sigmoid(x).
Tensor silu(const Tensor& x);
/// x ndtr(x). `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, std::string_view approximate = "none");

/// While training, zeroes each element with the chance p, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p = 0.5, bool train = true);

}  // namespace spool
