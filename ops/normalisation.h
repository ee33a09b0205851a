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

/// The same for each example of [N, C, ...] and each of `groups` runs of its channels. The parameters are by channel.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5, bool cudnn_enabled = true);

/// With `use_input_stats`, a group for each channel, and the running statistics, if there are any, move towards the
/// mean of the examples' own. Else it is batch_norm with the running ones.
Tensor instance_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                     const Tensor& running_mean = {}, const Tensor& running_var = {}, bool use_input_stats = true,
                     double momentum = 0.1, double eps = 1e-5, bool cudnn_enabled = true);

/// weight x / sqrt(mean(x^2) + eps), over the last axes. By default eps is float32's, or float64's for that dtype.
Tensor rms_norm(const Tensor& x, IntArrayRef normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

}  // namespace spool
