// What the solvers share: their settings, the op that holds a solve, and the guard against a jump in the function.
#pragma once

#include <spool/solvers/function.h>
#include <spool/solvers/solvers.h>

namespace spool::detail::solvers {

/// The options, with their defaults filled in for a function of that precision.
struct Settings {
  Settings(const char* solver, const SolverOptions& options, Dtype precision, int64_t default_steps);

  /// For the solves behind a derivative, which the user's report does not hear of.
  Settings quiet() const;
  void tell(const SolverStep& step) const {
    if (report) report(step);
  }

  const char* name;
  double eps, least;  // of that precision
  double rtol, atol;
  bool is_rtol_given;
  int64_t max_steps;
  std::function<void(const SolverStep&)> report;
};

/// Refuses a tensor that is undefined, or not float32 or float64.
void check_real(const char* solver, const char* what, const Tensor& x);

/// The gradients of the inputs that are wanted, from the result and its own.
using Pullback =
    std::function<Tensors(const Tensors& inputs, const Tensor& result, const Tensor& g, const Mask& is_wanted)>;

/// One op, which gives a float64 tensor of that shape on the CPU. The two functions may hold no tensor that needs a
/// gradient.
Tensor call_solver(const char* name, const Tensors& inputs, const Shape& shape, ManyToOneFunction solve,
                   Pullback pullback);

/// Whether finite differences of sum(seed f(inputs)) clearly contradict its packed gradient by the inputs in `mask`.
/// `noise` is the relative error of f.
bool contradicts(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& seed,
                 const Tensor& gradient, double noise);

/// Where a jump in the function moves with an input, the derivative has a term that no op sees.
[[noreturn]] void refuse_moving_jump(const char* solver);

/// The first change in `outcomes` between those points, as the last point before it and the first one after it. If the
/// ends have the same outcomes, `to` twice.
std::pair<double, double> first_switch(const std::function<Vector(double)>& outcomes, double from, double to);

}  // namespace spool::detail::solvers
