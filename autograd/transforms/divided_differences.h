// Divided differences f[x_i, ..., x_j] of a function, which keep their digits where the points are close or equal.
#pragma once

#include <spool/autograd/functional.h>

namespace spool::detail {

/// For each k up to `order`, f[x_i0, ..., x_ik] for every tuple of indices, in row-major order along the first axis.
///
/// The points rise along their first axis, and the other axes are a batch. `f` is elementwise, takes any length of the
/// first axis, and has relative errors of about `rounding`. Gradients reach what it closes over, and not the points.
Tensors divided_differences(const UnaryFunction& f, const Tensor& points, int order, double rounding);

}  // namespace spool::detail
