// What the normalisations share.
#pragma once

#include <spool/core/op.h>

namespace spool::detail {

/// A power of two that brings `spread`, or sqrt(eps) if that is more, near 1.
Tensor unit_for(const Tensor& spread, double eps);

/// Of x times `unit`, a power of two that brings its spread near 1, so that its squares stay in range. All in ops.
struct Moments {
  Tensor unit, mean, rest, centred, variance, scale;  // `rest` is what the rounded mean left in

  Moments(const Tensor& x, IntArrayRef dims, double eps);

  Tensor standardised() const;
  /// The gradient by x, from `z`, which is that, and from the gradient by it.
  Tensor gradient(const Tensor& z, const Tensor& dz, IntArrayRef dims) const;
};

/// Each of the parameters is undefined, or else floating and of that shape.
void check_norm_arguments(const char* op, const Tensor& x, double eps, std::initializer_list<Input> parameters,
                          IntArrayRef shape);

void check_running_statistics(const char* op, const Tensor& mean, const Tensor& variance, bool is_training);

/// Dense. To a GPU's kernel, an empty parameter is an absent one.
Tensor dense_or_empty(const Tensor& parameter, const Tensor& x);

}  // namespace spool::detail
