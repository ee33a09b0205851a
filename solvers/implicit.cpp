// If r(x, p) = 0, then dx/dp = -J^-1 dr/dp, where J is dr/dx. So the gradient by p is -u' dr/dp, where J' u = g.
// That u is itself a point that is known by an equation, which gives the higher derivatives.
#include <spool/autograd/graph/tracer.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>
#include <spool/solvers/host.h>
#include <spool/solvers/implicit.h>
#include <spool/solvers/krylov.h>

namespace spool::detail::solvers {
namespace {

/// Of (u, the inputs of `f`, g): J' u - g.
Function transposed(const Function& f, const Tensors& all) {
  const auto body = [f](const Tensors& in) {
    const Tensors inputs(in.begin() + 1, in.end() - 1);
    return pull(f, inputs, only(0, inputs.size()), in[0]) - in.back();
  };
  return f.derived("transposed", body, all);
}

struct Equation {
  Function f;
  bool is_of_gradient, is_symmetric;
  Settings settings;

  Tensor solution(const Tensors& inputs, ManyToOneFunction solve) const {
    return call_solver(settings.name, inputs, inputs[0].sizes(), std::move(solve),
                       [*this](const Tensors& in, const Tensor& x, const Tensor& g, Mask is_wanted) {
                         return pass_back(replaced(in, {x}), g, std::move(is_wanted));
                       });
  }

  Tensors pass_back(const Tensors& point, const Tensor& g, Mask is_wanted) const {
    is_wanted[0] = false;  // the start plays no part
    if (std::ranges::count(is_wanted, true) == 0 || g.numel() == 0) return {};
    const Function residual = is_of_gradient ? gradient_function(f, point) : f;
    return unpacked(pull(residual, point, is_wanted, -solve_transposed(residual, point, g)), point, is_wanted);
  }

  Tensor solve_transposed(const Function& residual, const Tensors& point, const Tensor& g) const {
    if (g.numel() <= kMostDense) {
      const Tensor matrix = t(jacobian_by(residual, point, 0));
      const OpScope scope(settings.name);
      return linalg_solve(matrix, g);
    }
    const Tensors inputs = joined(joined({zeros_like(g)}, point), {g});
    const Equation linear{transposed(residual, inputs), false, is_symmetric, settings};
    return linear.solution(inputs, [linear, residual](const Tensors& in) {
      const UnaryFunction times = jacobian_times(residual, {in.begin() + 1, in.end() - 1}, true);
      bool is_hard = false;
      return inverse_of(times, linear.is_symmetric, linear.settings, is_hard)(in.back());
    });
  }
};

/// It iterates on the function's own derivatives if differences bear those out, and else on differences.
Tensor solve_on_host(const ImplicitSolver& solver, HostFunction& f, const Tensor& start, const Settings& settings) {
  const auto is_sound = [&](const Tensor& x) {
    const NoGradGuard off_the_tape;
    const Tensor seed = scattered_like(f.watched({x}));
    return !contradicts(f.watched, {x}, {true}, seed, pull(f.plain, {x}, {true}, seed), settings.eps);
  };
  const auto iterate = [&](const Function& function) {
    const NoGradGuard off_the_tape;
    return solver.iterate(function, {start.detach()}, settings);
  };
  Tensor x;
  try {
    if (is_sound(start)) x = iterate(f.plain);
  } catch (const DomainError&) {
    if (start.numel() > kMostDense) throw;
  }
  const bool is_trusted = x.defined() && is_sound(x);
  const UnaryFunction alone = [&](const Tensor& at) { return f.watched({at}); };
  if (!is_trusted)
    x = iterate(
        Function([&](const Tensors& in) { return by_differences(alone, in[0], settings.eps); }, f.plain.precision()));
  if (!GradMode::is_enabled()) return x;
  const Tensor there = f.plain({x});
  if (!there.requires_grad() && !start.requires_grad()) return x;
  try {
    Tensors inputs{x};
    const Function local = Function::record(solver.name, f.plain, inputs, true);
    const Equation equation{local, solver.is_of_gradient, solver.is_of_gradient, settings.quiet()};
    if (is_trusted) return equation.solution(replaced(inputs, {start}), [x](const Tensors&) { return x; });
  } catch (const NotRecordable&) {  // NOLINT(bugprone-empty-catch): it took a pointer to x
  }
  return with_gradient_of(solver.name, x, cat({there, start}), false);
}

}  // namespace

Tensor ImplicitSolver::operator()(const UnaryFunction& f, const Tensor& start, const SolverOptions& options) const {
  if (!f) fail(name, "the function is empty");
  check_real(name, "the start", start);
  Dtype precision = start.dtype();
  const auto of_flat = [&, type = type_of(start)](const Tensors& in) {
    const Tensor result = f(shaped(in[0], type));
    check_real(name, "the function's result", result);
    if (result.numel() != (is_of_gradient ? 1 : start.numel()))
      fail(name, "the function gives shape ", result.sizes(), " for a start of shape ", start.sizes(),
           is_of_gradient ? ", not one number" : ", not a number for each unknown");
    if (result.dtype() == kFloat32) precision = kFloat32;
    return flat(result);
  };
  Tensors inputs{flat(start)};
  const std::optional<Function> recorded = Function::try_to_record(name, of_flat, inputs);
  if (!recorded) {
    of_flat({inputs[0].detach()});  // for its precision
    HostFunction on_host(name, of_flat, precision);
    return shaped(solve_on_host(*this, on_host, inputs[0], {name, options, precision, default_steps}), type_of(start));
  }
  const Settings settings(name, options, recorded->precision(), default_steps);
  const auto solve = [function = *recorded, settings, run = iterate](const Tensors& in) {
    return in[0].numel() > 0 ? run(function, in, settings) : in[0];
  };
  const Equation equation{*recorded, is_of_gradient, is_of_gradient, settings.quiet()};
  return shaped(equation.solution(inputs, solve), type_of(start));
}

Function gradient_function(const Function& cost, const Tensors& inputs) {
  const auto body = [cost](const Tensors& in) { return pull(cost, in, only(0, in.size()), ones({1}, kFloat64)); };
  return cost.derived("gradient", body, inputs);
}

Tensor jacobian_at(const Function& f, const Tensors& inputs) {
  return f
      .derived(
          "jacobian", [f](const Tensors& in) { return jacobian_by(f, in, 0); }, inputs)
      .evaluate(inputs);
}

UnaryFunction jacobian_times(const Function& f, const Tensors& inputs, bool is_transposed) {
  const auto body = [f, is_transposed](const Tensors& in) {
    const Tensors point(in.begin() + 1, in.end());
    return (is_transposed ? pull : push)(f, point, only(0, point.size()), in[0]);
  };
  const Tensors all = joined({inputs[0]}, inputs);
  const Function product = f.derived(is_transposed ? "pull" : "push", body, all);
  return [product, all](const Tensor& v) { return product.evaluate(replaced(all, {v})); };
}

bool is_within_tolerance(const Tensor& step, const Tensor& x, const Settings& settings) {
  return all(abs(step) <= settings.atol + settings.rtol * abs(x)).item<bool>();
}

bool Stragglers::are_converging(const Tensor& step, const Tensor& x, const Settings& settings) {
  Tensor is_open = abs(step) > settings.atol + settings.rtol * abs(x);
  if (limits_.defined()) is_open = is_open & (abs(step) < limits_);
  limits_ = where(is_open, 0.9 * abs(step), 0);
  return any(is_open).item<bool>();
}

bool may_be_noise(const Tensor& step, const Tensor& x, const Settings& settings) {
  return largest(step) <= std::max(settings.atol, std::pow(settings.rtol, 0.6) * std::max(largest(x), 1.0));
}

}  // namespace spool::detail::solvers
