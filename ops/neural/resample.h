// The ways into the kernels that pooling, upsampling and the padding of images share.
#pragma once

#include <spool/core/resampling.h>
#include <spool/core/tensor.h>

namespace spool::detail {

/// The kernel adds up a window in the dtype that it computes in, so it should be no longer than this along an axis.
inline constexpr int64_t kLongestMean = 64;

/// Whether `resampled` suits x. If not, the caller composes its result.
bool can_resample(const Tensor& x, int64_t axes);

/// `x` with its last one or two axes mapped to those of `shape`. With one, `map.down` is not used.
Tensor resampled(const Tensor& x, int64_t axes, const Shape& shape, Resampling map);

/// The greatest of each window of a batch of images, and its index within the image, as int32.
std::pair<Tensor, Tensor> window_winners(const Tensor& images, const Window& window, const Shape& shape);

}  // namespace spool::detail
