// What the solvers share: their settings, and the op that holds a solve.
#pragma once

#include <spool/solvers/function.h>
#include <spool/solvers/solvers.h>

namespace spool::detail::solvers {

/// The options, with their defaults filled in for a function of that precision.
struct Settings {
  Settings(const char* solver, const SolverOptions& options, Dtype precision, int64_t default_steps);

  /// For the solves behind a derivative by those inputs, which has their precision. The report does not hear of them.
  Settings quiet(const Tensors& inputs = {}) const;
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

}  // namespace spool::detail::solvers
