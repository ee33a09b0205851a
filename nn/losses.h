// Losses, with LibTorch's arguments. A weight may be undefined. The 16-bit floats are computed in float32.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// What becomes of the elements' losses.
namespace Reduction {                     // NOLINT(readability-identifier-naming): LibTorch's names
enum Kind : int64_t { None, Mean, Sum };  // NOLINT(readability-identifier-naming)
}

// The input and the target broadcast.
Tensor mse_loss(const Tensor& input, const Tensor& target, int64_t reduction = Reduction::Mean);
Tensor l1_loss(const Tensor& input, const Tensor& target, int64_t reduction = Reduction::Mean);
/// Squared within `delta` of the target, and linear beyond. The second is that over `beta`.
Tensor huber_loss(const Tensor& input, const Tensor& target, int64_t reduction = Reduction::Mean, double delta = 1);
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, int64_t reduction = Reduction::Mean, double beta = 1);
/// target (log(target) - input), for an input of log probabilities.
Tensor kl_div(const Tensor& input, const Tensor& target, int64_t reduction = Reduction::Mean, bool log_target = false);

/// The target has the input's shape. A logarithm is at least -100, and a probability outside [0, 1] gives NaN.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                            int64_t reduction = Reduction::Mean);
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                                        const Tensor& pos_weight = {}, int64_t reduction = Reduction::Mean);

/// Of log probabilities of shape [C] or [N, C, ...], and labels with that shape less the C. `weight` is for the
/// classes, and the mean is weighted by it. A label that is neither `ignore_index` nor a class is an error.
Tensor nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                int64_t reduction = Reduction::Mean, int64_t ignore_index = -100);

/// The same of logits. The target may also be probabilities, with the input's shape.
Tensor cross_entropy_loss(const Tensor& input, const Tensor& target, const Tensor& weight = {},
                          int64_t reduction = Reduction::Mean, int64_t ignore_index = -100, double label_smoothing = 0);

}  // namespace spool
