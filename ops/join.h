#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// Joins along an axis that exists. The dtypes promote.
Tensor cat(const Tensors& tensors, int64_t dim = 0);

/// Joins tensors of one shape along a new axis.
Tensor stack(const Tensors& tensors, int64_t dim = 0);

}  // namespace spool
