#pragma once

#include <spool/core/tensor.h>

#include <functional>

namespace spool::detail {

/// `f(x, matrices)`, for an `f` that treats each row of `x` by itself, and whose batches broadcast. The axes along
/// which `matrices` would be repeated become further rows of `x`, so neither they nor their gradient is expanded.
Tensor with_batch_as_rows(const Tensor& x, const Tensor& matrices,
                          const std::function<Tensor(const Tensor&, const Tensor&)>& f);

}  // namespace spool::detail
