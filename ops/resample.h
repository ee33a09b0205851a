// Images of [N, C, ...] at another size, larger or smaller. A single number serves both axes.
#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool {

// A scale, where one is given, says how far apart the samples lie, in place of the ratio of the sizes. An axis that
// keeps its size is copied.

/// Element i is a copy of element floor(i / scale).
Tensor upsample_nearest1d(const Tensor& x, IntArrayRef output_size, std::optional<double> scale = {});
Tensor upsample_nearest2d(const Tensor& x, IntArrayRef output_size, std::optional<double> scale_h = {},
                          std::optional<double> scale_w = {});

/// With `align_corners`, the centres of the outermost pixels stay in place, and the scales do not count.
/// Else their outer edges do.
Tensor upsample_linear1d(const Tensor& x, IntArrayRef output_size, bool align_corners,
                         std::optional<double> scale = {});
Tensor upsample_bilinear2d(const Tensor& x, IntArrayRef output_size, bool align_corners,
                           std::optional<double> scale_h = {}, std::optional<double> scale_w = {});

/// Samples [N, C, H, W] at the points (x, y) of [N, H', W', 2], or a volume at points (x, y, z). The edges are at
/// -1 and 1. The interpolation is 0 for linear, 1 for nearest or 2 for cubic. Beyond the edges, the padding is 0 for
/// zeros, 1 for the border or 2 for a reflection. A point that is not finite gives NaN.
Tensor grid_sampler(const Tensor& x, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                    bool align_corners);

}  // namespace spool
