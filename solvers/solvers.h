// Roots, minima, ODEs and integrals. Each result is differentiable to any order, in the tensor arguments and in what
// the function closes over. A problem that cannot be solved is a DomainError, which says how far the solver got.
#pragma once

#include <spool/autograd/functional.h>

#include <iosfwd>
#include <optional>

namespace spool {

/// One iteration of `find_root` or `minimize`, one step of `odeint`, or one panel of `integrate`.
struct SolverStep {
  int64_t number;
  const char* method;
  double value;   // the largest residual; the cost; the time that was reached; or the panel's largest integral
  double length;  // of the step, or of the panel
};

std::ostream& operator<<(std::ostream& out, const SolverStep& step);

struct SolverOptions {
  /// Relative to each element. By default, enough for about 8 digits in float64 and 5 in float32.
  std::optional<double> rtol{};
  /// An error below this does not count.
  double atol = 0;
  std::optional<int64_t> max_steps{};
  /// Called after each step. A graph keeps a copy of it.
  std::function<void(const SolverStep&)> report{};
};

/// An x of the shape of `start` where `f(x)`, which has as many elements, is zero.
Tensor find_root(const UnaryFunction& f, const Tensor& start, const SolverOptions& options = {});

/// A local minimum of `cost`, which gives one real number.
Tensor minimize(const UnaryFunction& cost, const Tensor& start, const SolverOptions& options = {});

/// dy/dt, from a 0-d t and from y.
using Rates = std::function<Tensor(const Tensor& t, const Tensor& y)>;

/// The y at each of `times`, along a new first axis, where y is `y0` at the first. The times may rise or fall.
Tensor odeint(const Rates& rates, const Tensor& y0, const Tensor& times, const SolverOptions& options = {});

/// The integral of `f` from `a` to `b`, which broadcast and may be infinite. `f` is elementwise: it gets an x of the
/// shape of the ends, and may broadcast that to a larger one.
Tensor integrate(const UnaryFunction& f, const TensorOrScalar& a, const TensorOrScalar& b,
                 const SolverOptions& options = {});

}  // namespace spool
