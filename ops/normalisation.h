// A weight or a bias may be undefined.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// Standardises over the last axes, whose sizes are `normalized_shape`, and then scales and shifts.
Tensor layer_norm(const Tensor& x, IntArrayRef normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5, bool cudnn_enable = true);

/// The same for each channel of [N, C, ...], over all the other axes. While training it uses the batch's statistics,
/// and moves the running ones, if there are any, towards those in place. Else it uses the running ones.
Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_var, bool training, double momentum = 0.1, double eps = 1e-5,
                  bool cudnn_enabled = true);

}  // namespace spool
