// For a function that reads values on the host. The solver calls it at each point, and the gradient is that of ordinary
// ops at the points that the solver ended with. Whatever could make that wrong becomes an error in the backward pass.
#pragma once

#include <spool/solvers/problem.h>
#include <spool/solvers/switches.h>

namespace spool::detail::solvers {

class HostFunction {
 public:
  HostFunction(const char* solver, ManyToOneFunction f, Dtype precision);
  HostFunction(const HostFunction&) = delete;
  HostFunction& operator=(const HostFunction&) = delete;

  /// `f` itself, and `f` off the tape, under watch for the two questions below.
  const Function plain, watched;

  /// Whether it has used a tensor that needs a gradient, while that is being recorded.
  bool has_parameters() const { return on_tape_.requires_grad(); }
  /// One result that did, or else an empty tensor.
  const Tensor& on_tape() const { return on_tape_; }
  /// Whether a comparison with such a tensor has changed its outcome, so that a jump may move with it.
  bool has_switched() const { return has_switched_; }

  /// Its result, and then its slope along `second_direction` for the second argument and a fixed direction for its
  /// parameters. A solver that controls the error of that, too, takes steps that suit the derivatives.
  Tensor with_tangent(Tensors arguments, const Tensor& second_direction) const;

 private:
  Tensor watch(const Tensors& arguments);

  const char* solver_;
  bool is_recording_, has_switched_ = false;
  Tensor on_tape_;
  std::optional<uint64_t> first_outcomes_;
};

/// The central differences of `f`, with a row for each element of `x`.
Tensor differences_of(const UnaryFunction& f, const Tensor& x, double eps);
/// `f`, with central differences for its derivatives by `x`, and none by anything else.
Tensor by_differences(const UnaryFunction& f, const Tensor& x, double eps);

/// `value`, with the gradient of `source`, or if that is not `trusted`, with an error in its place.
Tensor with_gradient_of(const char* solver, const Tensor& value, const Tensor& source, bool is_trusted);

}  // namespace spool::detail::solvers
