#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// start + weight (end - start), exact at both ends. All three broadcast.
Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrScalar& weight);

/// Which gradients lerp_grad is to compute.
struct LerpNeeds {
  bool start = true;
  bool end = true;
  bool weight = true;
};

/// Each has the shape of its input, or is undefined if it was not needed.
struct LerpGradients {
  Tensor start, end, weight;
};

/// The gradients of lerp, given `g` of the shape of its result, in one pass that also sums over broadcast axes.
LerpGradients lerp_grad(const Tensor& start, const Tensor& end, const TensorOrScalar& weight, const Tensor& g,
                        LerpNeeds needs = {});

}  // namespace spool
