#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {

/// The determinants of square float64 matrices, with first and second derivatives that need no inverse.
Tensor det_by_cofactors(const Tensor& a);

/// The gradient of those.
Tensor cofactors(const Tensor& a);

}  // namespace spool::detail
