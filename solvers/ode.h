// An initial-value problem. Its inputs are the times, y0 and the parameters, and those of its rates are t, y and the
// parameters. So one mask serves for both.
#pragma once

#include <spool/solvers/stepper.h>

namespace spool::detail::solvers {

struct Ode {
  Function rates;
  Settings settings;

  /// A row for each time, as one op.
  Tensor solution(const Tensors& inputs) const;
  /// The same, off the tape.
  Tensor solve(const Tensors& inputs) const;

  /// The inputs of the rates at the start.
  static Tensors start_of(const Tensors& inputs);
  /// The Jacobian and the switches come from these rates, and so does the system unless its own are put in.
  System system(const Tensors& inputs) const;

  /// The packed gradient of sum(g solution) by the inputs in `mask`, which leaves out the times. It is off the tape.
  Tensor gradient(const Tensors& inputs, const Mask& mask, const Tensor& g) const;
};

/// For rates that read values on the host.
Tensor solve_on_host(const ManyToOneFunction& rates, const Tensors& inputs, const Settings& settings, Dtype precision);

}  // namespace spool::detail::solvers
