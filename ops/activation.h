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

/// x tanh(softplus(x)).
Tensor mish(const Tensor& x);
Tensor log_sigmoid(const Tensor& x);

/// scale x where x > 0, and else scale alpha expm1(input_scale x).
Tensor elu(const Tensor& x, const Scalar& alpha = 1, const Scalar& scale = 1, const Scalar& input_scale = 1);
Tensor selu(const Tensor& x);
/// leaky_relu, with one slope, or one for each channel of [N, C, ...].
Tensor prelu(const Tensor& x, const Tensor& weight);

/// As clamp, but an element that lies on a bound has no gradient.
Tensor hardtanh(const Tensor& x, const Scalar& min = -1, const Scalar& max = 1);
Tensor relu6(const Tensor& x);
/// relu6(x + 3) / 6, and x times that.
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);

/// The first half of that axis, times the sigmoid of the second.
Tensor glu(const Tensor& x, int64_t dim = -1);

/// While training, zeroes each element with the chance p, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p = 0.5, bool train = true);

}  // namespace spool
