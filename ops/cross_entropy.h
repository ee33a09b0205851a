#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {

/// cross_entropy_loss of integer labels as one op, or undefined where no kernel suits. The arguments have been checked.
Tensor fused_cross_entropy(const Tensor& logits, int64_t axis, const Tensor& labels, const Tensor& weight,
                           int64_t reduction, int64_t ignore_index, double smoothing);

}  // namespace spool::detail
