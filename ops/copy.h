#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// A dense copy.
Tensor clone(const Tensor& x);

/// `x` itself if it is dense and row-major, and else a copy that is.
Tensor contiguous(const Tensor& x);

/// `x` itself if it has that dtype and device already. A complex number cast to a real one loses its imaginary part.
Tensor to(const Tensor& x, const TensorOptions& options);

/// A copy, with the order along those axes reversed.
Tensor flip(const Tensor& x, IntArrayRef dims);

namespace detail {

/// A 16-bit float as float32, in which the steps of a formula neither overflow nor round; else `x` itself.
inline Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? to(x, kFloat32) : x; }

/// Undoes that, for a result of `widened(x)`.
inline Tensor narrowed(const Tensor& result, const Tensor& x) {
  return is_half(x.dtype()) ? to(result, x.dtype()) : result;
}

/// Broadcasts, converts and crosses devices. The two must not overlap.
void copy_elements(const char* op, const View& to, const View& from);

/// `to`, in place, for leaves with their gradients and hooks. Graphs that were recorded before no longer reach them.
/// After an error, none has moved.
void move_leaves(const Tensors& leaves, const std::vector<TensorOptions>& targets);
/// That for one leaf. Its views keep the old elements.
void replace_elements(const Tensor& tensor, const Tensor& values, const Tensor& gradient);

}  // namespace detail
}  // namespace spool
