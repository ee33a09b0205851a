// Newton's method, damped by the natural monotonicity test, which the scale of an equation does not affect. Deuflhard,
// "Newton Methods for Nonlinear Problems", 2004, section 3.3.
#include <spool/ops/ops.h>
#include <spool/solvers/implicit.h>
#include <spool/solvers/krylov.h>

namespace spool {
namespace detail::solvers {
namespace {

class Newton {
 public:
  Newton(const Function& f, const Tensors& inputs, const Settings& settings)
      : f_(f), inputs_(inputs), settings_(settings), x_(inputs[0]), residual_(f.evaluate(inputs)) {}

  Tensor run() {
    if (!std::isfinite(largest(residual_))) give_up("the function is not finite at the start");
    bool was_bent = false;
    Stragglers stragglers;
    for (; steps_ < settings_.max_steps; ++steps_) {
      const auto [inverse, is_singular] = inverse_at(x_);
      const Tensor step = -inverse(residual_);
      if (!std::isfinite(largest(step))) give_up("the Jacobian is not finite");
      const bool is_stuck = equal(x_ + step, x_);
      if (is_stuck && (is_singular || was_bent)) give_up("the Jacobian is singular");
      if (is_stuck) return x_;
      // Next to a double root the steps are short too, but the Jacobian halves along each.
      const bool is_short = !is_singular && may_be_noise(step, x_, settings_);
      was_bent = is_short && bends_along(step);
      const bool is_linear = is_short && !was_bent;
      if (is_linear && is_within_tolerance(step, x_, settings_)) return x_ + step;
      if (advance(step, inverse, is_short)) continue;
      if (is_short && stragglers.are_converging(step, x_, settings_) && take_anyway(step, inverse)) continue;
      if (is_linear) return x_;  // what is left is the function's rounding
      if (is_short && advance(step, inverse, false)) continue;
      give_up(is_singular || was_bent ? "the Jacobian is singular" : "no step gets closer to a root");
    }
    give_up("no convergence");
  }

 private:
  [[noreturn]] void give_up(const char* why) const {
    fail_domain("find_root", why, ", after ", steps_, " steps, with a residual of ", largest(residual_), " at ",
                position_of(x_));
  }

  /// And whether the Jacobian is singular. A pseudo-inverse may still lead away from such a point.
  std::pair<UnaryFunction, bool> inverse_at(const Tensor& x) const {
    const Tensors point = replaced(inputs_, {x});
    if (x.numel() > kMostDense)
      return {inverse_of(jacobian_times(f_, point, false), false, settings_, is_hard_), false};
    const Tensor matrix = jacobian_at(f_, point);
    const auto times = [](const Tensor& inverse) { return [inverse](const Tensor& b) { return mv(inverse, b); }; };
    if (!std::isfinite(largest(matrix))) return {times(matrix * NAN), true};
    try {
      return {times(linalg_inv(matrix)), false};
    } catch (const DomainError&) {
      return {times(linalg_pinv(matrix)), true};
    }
  }

  bool bends_along(const Tensor& step) const try {
    return !(largest(inverse_at(x_ + step).first(residual_) + step) <= 0.01 * largest(step));
  } catch (const DomainError&) {
    return true;
  }

  /// Unless it leads far off.
  bool take_anyway(const Tensor& step, const UnaryFunction& inverse) try {
    const Tensor residual = f_.evaluate(replaced(inputs_, {x_ + step}));
    if (!(largest(inverse(residual)) <= std::max(largest(step), 64 * settings_.eps * largest(x_)))) return false;
    std::tie(x_, residual_) = std::pair(x_ + step, residual);
    return true;
  } catch (const DomainError&) {
    return false;
  }

  /// Takes as much of the step as shortens the next one.
  bool advance(const Tensor& step, const UnaryFunction& inverse, bool must_be_whole) {
    const double scale = largest(step);
    const auto length = norm(step / scale).item<double>();
    for (double damping = 1; !equal(x_ + damping * step, x_); damping /= 2) {
      const Tensor trial = x_ + damping * step;
      try {
        const Tensor residual = f_.evaluate(replaced(inputs_, {trial}));
        if (norm(inverse(residual) / scale).item<double>() < (1 - damping / 4) * length) {
          std::tie(x_, residual_) = std::tie(trial, residual);
          settings_.tell({steps_ + 1, "Newton", largest(residual_), damping * scale});
          return true;
        }
      } catch (const DomainError&) {  // NOLINT(bugprone-empty-catch): back away
      }
      if (must_be_whole) break;
    }
    return false;
  }

  const Function& f_;
  const Tensors& inputs_;
  const Settings& settings_;
  Tensor x_, residual_;
  int64_t steps_ = 0;
  mutable bool is_hard_ = false;
};

}  // namespace
}  // namespace detail::solvers

Tensor find_root(const UnaryFunction& f, const Tensor& start, const SolverOptions& options) {
  using namespace detail::solvers;
  const auto iterate = [](const Function& function, const Tensors& inputs, const Settings& settings) {
    return Newton(function, inputs, settings).run();
  };
  return ImplicitSolver{"find_root", 1000, false, iterate}(f, start, options);
}

}  // namespace spool
