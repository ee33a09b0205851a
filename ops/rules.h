// What many ops share: type promotion, the shape rule of elementwise ops, and scalars as operands.
#pragma once

#include <spool/core/op.h>
#include <spool/core/tape.h>

namespace spool::detail {

/// What a C++ number of that dtype counts as: the default dtype, or the complex one that goes with it, or an integer.
Dtype default_of_kind(Dtype dtype);

/// As in PyTorch: a 0-d tensor, and then a scalar, counts only if its kind of number is higher than the others'.
/// But a 0-d float64 tensor widens float32, since it is often one element of a float64 vector.
Dtype result_dtype(Inputs inputs);

Shape broadcast_shape(const Call& call);

/// The inputs broadcast, and their dtypes promote.
Result elementwise(const Call& call);
/// The same, but integers give the default dtype.
Result floating_elementwise(const Call& call);
/// The same, but the result is bool.
Result predicate(const Call& call);

/// `value` as a 0-d operand to go with `other`, on the CPU wherever that is.
/// `op` names the caller if `other` is undefined.
Tensor number(const char* op, const Scalar& value, const Tensor& other);

/// Refuses a number that would wrap, saturate or lose its imaginary part in `dtype`.
void check_fits(const char* op, const Scalar& value, Dtype dtype);

struct Limits {
  double least, below_one, most;  // the least is normal
};

/// Of a floating dtype.
Limits limits_of(Dtype dtype);

/// `compute()` if the gradient of that input is needed.
template <class Compute>
Tensor if_needed(const Context& e, size_t input, const Compute& compute) {
  return e.needs(input) ? compute() : Tensor();
}

/// For an op that only broadcasts or casts: the sweep undoes both.
inline Gradients pass_through(const Context& /*e*/, const Tensor& g) { return {g}; }

/// For an op that is flat wherever it has a slope.
inline Gradients zero_gradient(const Context& e, const Tensor& /*g*/) { return Gradients(e.input_count()); }

}  // namespace spool::detail
