#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// A copy if `x` is complex, and else `x` itself.
Tensor conj(const Tensor& x);

/// Views. The real part of a real tensor is the tensor itself.
Tensor real(const Tensor& x);
Tensor imag(const Tensor& x);

/// Views between complex numbers and pairs of floats along a last axis of size 2.
Tensor view_as_real(const Tensor& x);
Tensor view_as_complex(const Tensor& x);

/// From two float32 or two float64 tensors, which broadcast.
Tensor complex(const Tensor& real, const Tensor& imag);

}  // namespace spool
