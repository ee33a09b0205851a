#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// The mean of the squared differences. The two broadcast.
Tensor mse_loss(const Tensor& input, const Tensor& target);

/// The mean cross entropy of logits of shape [C] or [N, C, ...].
///
/// `target` holds either class labels, with that shape less the C, or probabilities with that shape. A label of
/// -100 is left out of the mean, as in LibTorch; any other label outside 0 to C - 1 is an error.
Tensor cross_entropy_loss(const Tensor& input, const Tensor& target);

}  // namespace spool
