// Points that are known by an equation, r(x, parameters) = 0, and their derivatives by the implicit function theorem.
#pragma once

#include <spool/solvers/problem.h>

namespace spool::detail::solvers {

/// `find_root` or `minimize`. The inputs are x and then the parameters.
struct ImplicitSolver {
  const char* name;
  int64_t default_steps;
  bool is_of_gradient;  // whether r is the gradient of the function, and not the function itself
  Tensor (*iterate)(const Function& f, const Tensors& inputs, const Settings& settings);

  Tensor operator()(const UnaryFunction& f, const Tensor& start, const SolverOptions& options) const;
};

/// That of a function whose result has one element, by x.
Function gradient_function(const Function& cost, const Tensors& inputs);
/// The Jacobian of `f` by x, at those inputs, and the function that multiplies a vector by it.
Tensor jacobian_at(const Function& f, const Tensors& inputs);
UnaryFunction jacobian_times(const Function& f, const Tensors& inputs, bool is_transposed);

/// Whether a step from x is within the tolerance, and whether it is so short that it may be the function's noise.
bool is_within_tolerance(const Tensor& step, const Tensor& x, const Settings& settings);
bool may_be_noise(const Tensor& step, const Tensor& x, const Settings& settings);

/// Follows the elements one by one, once the rounding of the large ones hides the progress of the small.
class Stragglers {
 public:
  /// Whether one that is not yet within the tolerance has had a shorter step at every call.
  bool are_converging(const Tensor& step, const Tensor& x, const Settings& settings);

 private:
  Tensor limits_;
};

}  // namespace spool::detail::solvers
