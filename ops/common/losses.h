// The losses of single elements that are ops of their own. nn/losses.h checks their arguments, and reduces them.
#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {

/// The cross entropy of the chance `p`, which was rounded to the floating dtype `stored`.
Tensor chance_losses(const Tensor& p, const Tensor& target, Dtype stored);
/// That of sigmoid(x).
Tensor logit_losses(const Tensor& x, const Tensor& target);

/// Of float32 or float64, and a positive `delta`. It is divided by `divisor` before it can overflow.
Tensor huber(const Tensor& gap, double delta, double divisor = 1);

}  // namespace spool::detail
