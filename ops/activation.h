#pragma once

#include <spool/core/tensor.h>

#include <limits>

namespace spool {

Tensor relu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);

/// log(1 + exp(beta x)) / beta, or just x where beta x > threshold. No threshold is needed to avoid overflow.
Tensor softplus(const Tensor& x, double beta = 1, double threshold = std::numeric_limits<double>::infinity());

}  // namespace spool
