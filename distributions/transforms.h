// Smooth one-to-one maps from free numbers to constrained ones, so that a search or a sampler needs no bounds.
#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool::detail {
struct Bijection;

/// An end of an interval. A number is held in float64 too, and the host knows whether it is finite.
struct IntervalEnd {
  Tensor values;
  std::optional<double> number;
};
}  // namespace spool::detail

namespace spool::distributions {

/// A plain value: the classes below lose nothing when they are copied to one of these. Each acts on elements, or on the
/// last axis or two, and the axes before those are a batch.
class Transform {
 public:
  Tensor operator()(const Tensor& x) const;
  /// A value outside the range, or on its edge, is a DomainError.
  Tensor inv(const Tensor& y) const;
  /// For each element, vector or matrix. It comes from `x` alone, so it is right where `y` has rounded to the edge.
  Tensor log_abs_det_jacobian(const Tensor& x) const;
  Tensor log_abs_det_jacobian(const Tensor& x, const Tensor& /*y*/) const { return log_abs_det_jacobian(x); }

  const char* name() const;

 protected:
  explicit Transform(const detail::Bijection& bijection, bool is_packed = false)
      : bijection_(&bijection), is_packed_(is_packed) {}
  Transform(const detail::Bijection& bijection, const TensorOrScalar& low, const TensorOrScalar& high);

 private:
  friend struct detail::Bijection;

  const detail::Bijection* bijection_;
  bool is_packed_ = false;  // whether x is the rows of a triangle, joined
  std::array<detail::IntervalEnd, 2> ends_;
};

/// To the positive numbers.
struct ExpTransform : Transform {
  ExpTransform();
};

/// To the positive numbers, by log(1 + exp(x)).
struct SoftplusTransform : Transform {
  SoftplusTransform();
};

/// To (0, 1).
struct SigmoidTransform : Transform {
  SigmoidTransform();
};

/// To (low, high), by a sigmoid. The ends broadcast with x. Where one is infinite it is low + exp(x) or high - exp(x),
/// and where both are, x.
struct IntervalTransform : Transform {
  IntervalTransform(const TensorOrScalar& low, const TensorOrScalar& high);
};

/// To rising vectors: x is the first element, and then the logs of the steps.
struct OrderedTransform : Transform {
  OrderedTransform();
};

/// From K - 1 numbers to K positive ones that sum to 1. Zeros give equal shares. The Jacobian is of all but the last.
struct StickBreakingTransform : Transform {
  StickBreakingTransform();
};

/// To Cholesky factors: the lower triangle of a square matrix, with the exponential of its diagonal.
struct LowerCholeskyTransform : Transform {
  LowerCholeskyTransform() : LowerCholeskyTransform(false) {}
  /// From the D (D + 1) / 2 numbers of that triangle, row by row.
  static LowerCholeskyTransform packed() { return LowerCholeskyTransform(true); }

 private:
  explicit LowerCholeskyTransform(bool is_packed);
};

/// To L L', for that factor L. The Jacobian is of the lower triangle.
struct PositiveDefiniteTransform : Transform {
  PositiveDefiniteTransform() : PositiveDefiniteTransform(false) {}
  static PositiveDefiniteTransform packed() { return PositiveDefiniteTransform(true); }

 private:
  explicit PositiveDefiniteTransform(bool is_packed);
};

/// From D (D - 1) / 2 numbers to the Cholesky factor of a correlation matrix. The Jacobian is of the elements below the
/// diagonal.
struct CorrCholeskyTransform : Transform {
  CorrCholeskyTransform();
};

}  // namespace spool::distributions
