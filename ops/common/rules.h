// What many ops share: type promotion, the shape rule of elementwise ops, and scalars as operands.
#pragma once

#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/core/op.h>
#include <spool/core/tape.h>
#include <spool/ops/copy.h>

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
Tensor number(const char* op, const Scalar& value, Dtype other);

/// `x` as a tensor: itself, or the number as an operand to go with `other`.
Tensor beside(const char* op, const TensorOrScalar& x, const TensorOrScalar& other);

inline Tensor call_binary(const Op& op, const TensorOrScalar& a, const TensorOrScalar& b) {
  if (a.is_number()) return call_op(op, {beside(op.name, a, b), beside(op.name, b, a)});
  if (b.is_number()) return call_op(op, {a.tensor(), number(op.name, b.number(), a.tensor())});
  return call_op(op, {a.tensor(), b.tensor()});
}

/// Refuses a number that would wrap, saturate or lose its imaginary part in `dtype`.
void check_fits(const char* op, const Scalar& value, Dtype dtype);

struct Limits {
  double least, below_one, most;  // the least is normal
};

/// Of a floating dtype.
Limits limits_of(Dtype dtype);

using GradientFunction = Gradients (*)(const Context& e, const Tensor& g);
using Arg = const Tensor&;

constexpr Op elementwise_op(const char* name, KernelId kernel, Result (*result)(const Call&),
                            Saves saves = Saves::kNothing, GradientFunction gradient = nullptr) {
  return {.name = name,
          .kind = Kind::kElementwise,
          .result = result,
          .kernel = kernel,
          .saves = saves,
          .gradient = gradient};
}

/// A function of one real or complex number, whose gradient is `Rule(x, g)`.
template <class Rule>
constexpr Op unary(const char* name, KernelId kernel, Rule /*rule*/) {
  return elementwise_op(name, kernel, floating_elementwise, Saves::kInputs,
                        [](const Context& e, Arg g) -> Gradients { return {Rule{}(e.input(0), g)}; });
}

/// The same, with `Rule(y, g)` of the result y.
template <class Rule>
constexpr Op unary_by_output(const char* name, KernelId kernel, Rule /*rule*/) {
  return elementwise_op(name, kernel, floating_elementwise, Saves::kOutput,
                        [](const Context& e, Arg g) -> Gradients { return {Rule{}(e.output(), g)}; });
}

/// See Op::is_steep.
constexpr Op steep(Op op) {
  op.is_steep = true;
  return op;
}

/// Whether a gradient function may launch a fused kernel that has no gradient, and that no graph could hold.
inline bool takes_fused_gradient() { return !GradMode::is_enabled() && !tracing.sees_ops; }

/// `compute()` if the gradient of that input is needed.
template <class Compute>
Tensor if_needed(const Context& e, size_t input, const Compute& compute) {
  return e.needs(input) ? compute() : Tensor();
}

/// For an op that only broadcasts or casts: the sweep undoes both.
inline Gradients pass_through(const Context& /*e*/, const Tensor& g) { return {g}; }

/// For an op that is flat wherever it has a slope.
inline Gradients zero_gradient(const Context& e, const Tensor& /*g*/) { return Gradients(e.input_count()); }

/// `formula(x)` of a real number, in float32 or float64, and rounded once. Integers give the default dtype.
template <class Formula>
Tensor in_floats(const char* name, const Tensor& x, const Formula& formula) {
  const OpScope scope(name);
  if (x.is_complex()) fail(name, "dtype ", x.dtype(), " is not supported");
  const Dtype dtype = is_integral(x.dtype()) ? get_default_dtype() : x.dtype();
  return formula(x.to(compute_dtype(dtype))).to(dtype);
}

/// `formula(x, a, b)`, with 16-bit floats computed in float32 and rounded once.
template <class Formula>
Tensor rounded_once(const Tensor& x, const Tensor& a, const Tensor& b, const Formula& formula) {
  const Dtype dtype = result_dtype(std::array<Input, 3>{x, a, b});
  const Tensor result = formula(widened(x), widened(a), widened(b));
  return is_half(dtype) && !result.is_complex() ? result.to(dtype) : result;
}

/// The arguments in float64, and the dtype that they promote to. A number keeps all its digits, and has no say in that.
std::pair<Tensors, Dtype> as_doubles(const char* op, std::initializer_list<TensorOrScalar> arguments);

/// `compute(arguments in float64, dtype)`, rounded to that dtype.
template <class Compute>
Tensor in_double(const char* name, std::initializer_list<TensorOrScalar> arguments, const Compute& compute) {
  const OpScope scope(name);
  const auto [wide, dtype] = as_doubles(name, arguments);
  return compute(wide, dtype).to(dtype);
}

}  // namespace spool::detail
