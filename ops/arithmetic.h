// Elementwise arithmetic. Inputs broadcast, and their dtypes promote, as in PyTorch.
#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool {

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give float32.
Tensor div(const TensorOrScalar& a, const TensorOrScalar& b);
/// a + alpha b, and a - alpha b.
Tensor add(const Tensor& a, const Tensor& b, const Scalar& alpha);
Tensor sub(const Tensor& a, const Tensor& b, const Scalar& alpha);

Tensor neg(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor square(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Towards zero.
Tensor trunc(const Tensor& x);
/// Ties go to the even neighbour.
Tensor round(const Tensor& x);

/// NaN wins. Equal inputs share the gradient.
Tensor minimum(const Tensor& a, const Tensor& b);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor minimum(const Tensor& a, const Scalar& b);
Tensor maximum(const Tensor& a, const Scalar& b);
inline Tensor minimum(const Scalar& a, const Tensor& b) { return minimum(b, a); }
inline Tensor maximum(const Scalar& a, const Tensor& b) { return maximum(b, a); }
inline Tensor min(const Tensor& a, const Tensor& b) { return minimum(a, b); }
inline Tensor max(const Tensor& a, const Tensor& b) { return maximum(a, b); }
/// An element that lies on a bound keeps its gradient.
Tensor clamp(const Tensor& x, const std::optional<Scalar>& min, const std::optional<Scalar>& max = {});

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+(const Tensor& a, const TensorOrScalar& b) { return add(a, b); }
inline Tensor operator+(const Scalar& a, const Tensor& b) { return add(b, a); }
inline Tensor operator-(const Tensor& a, const TensorOrScalar& b) { return sub(a, b); }
inline Tensor operator-(const Scalar& a, const Tensor& b) { return sub(a, b); }
inline Tensor operator*(const Tensor& a, const TensorOrScalar& b) { return mul(a, b); }
inline Tensor operator*(const Scalar& a, const Tensor& b) { return mul(b, a); }
inline Tensor operator/(const Tensor& a, const TensorOrScalar& b) { return div(a, b); }
inline Tensor operator/(const Scalar& a, const Tensor& b) { return div(a, b); }

Tensor clamp_min(const Tensor& x, const Scalar& min);
Tensor clamp_max(const Tensor& x, const Scalar& max);
Tensor clamp_min(const Tensor& x, const Tensor& min);
Tensor clamp_max(const Tensor& x, const Tensor& max);
/// Either bound may be undefined.
Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max = {});

/// The floor of the exact quotient. An integer division by zero is an error.
Tensor floor_divide(const TensorOrScalar& a, const TensorOrScalar& b);
/// a - b floor_divide(a, b), which has the sign of b.
Tensor remainder(const TensorOrScalar& a, const TensorOrScalar& b);
/// The remainder that has the sign of a.
Tensor fmod(const TensorOrScalar& a, const TensorOrScalar& b);
inline Tensor operator%(const Tensor& a, const TensorOrScalar& b) { return remainder(a, b); }
inline Tensor operator%(const Scalar& a, const Tensor& b) { return remainder(a, b); }

/// By default, an infinity becomes the largest finite number of its sign.
Tensor nan_to_num(const Tensor& x, std::optional<double> nan = {}, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});

}  // namespace spool
