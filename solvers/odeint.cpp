// The solution is one op, and its gradient another. The gradient of that comes from the solution's slope along a
// direction, which solves an ODE of twice the size, and so is the first op again.
#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>
#include <spool/solvers/host.h>
#include <spool/solvers/ode.h>

namespace spool {
namespace detail::solvers {
namespace {

/// The slope of the solution, as the inputs in `mask` move along the packed `direction`.
Tensor tangent_of(const Ode& ode, const Tensors& inputs, const Mask& mask, const Tensor& direction) {
  const int64_t n = inputs[1].numel();
  const Tensor size = max(abs(direction.detach()));
  const Tensor scale = where(size > 0, size, 1);  // so that an absolute tolerance suits it
  const Tensor unit = direction / scale;
  Mask moves = mask;
  moves[1] = true;
  const auto both = [f = ode.rates, moves, n](const Tensors& in) {
    const Tensors point = replaced({in.begin(), in.end() - 1}, {in[0], slice(in[1], 0, 0, n)});
    return cat({f(point), push(f, point, moves, cat({slice(in[1], 0, n), in.back()}))});
  };
  const Tensor start = cat({inputs[1], mask[1] ? slice(unit, 0, 0, n) : zeros_like(inputs[1])});
  const Tensors all = joined(replaced(inputs, {inputs[0], start}), {slice(unit, 0, mask[1] ? n : 0)});
  const Ode doubled{ode.rates.derived(key_of("tangent", moves), both, Ode::start_of(all)), ode.settings};
  return slice(doubled.solution(all), 1, n) * scale;
}

/// `Ode::gradient` as an op, of the inputs and then g.
Tensor gradient_op(const Ode& ode, const Tensors& inputs, const Mask& mask, const Tensor& g) {
  int64_t size = 0;
  for (const Tensor& x : selected(inputs, mask)) size += x.numel();
  if (size == 0 || g.numel() == 0) return zeros({size}, kFloat64);
  const auto solve = [ode, mask](const Tensors& in) {
    return ode.gradient({in.begin(), in.end() - 1}, mask, in.back());
  };
  return call_solver("odeint", joined(inputs, {g}), {size}, solve,
                     [ode, mask](const Tensors& all, const Tensor&, const Tensor& direction, const Mask& is_wanted) {
                       const auto along = [&](const Tensors& in) {
                         return sum(in.back() * tangent_of(ode, {in.begin(), in.end() - 1}, mask, direction));
                       };
                       return unpacked(pull(along, all, is_wanted, ones({}, kFloat64)), all, is_wanted);
                     });
}

Tensors pass_back(const Ode& ode, const Tensors& inputs, const Tensor& ys, const Tensor& g, const Mask& is_wanted) {
  Mask mask = is_wanted;
  mask[0] = false;
  mask[1] = is_wanted[0] || is_wanted[1];
  Tensors gradients = unpacked(gradient_op(ode, inputs, mask, g), inputs, mask);
  if (!is_wanted[0]) return gradients;
  // A later time moves its own row along the rates. A later start moves all the others, as y0 less its rates would.
  const Tensor seeds = cat({unsqueeze(g[0] - gradients[1], 0), slice(g, 0, 1)});
  gradients[0] = sum(seeds * ode.rates.map(replaced(inputs, {inputs[0], ys})), 1);
  return gradients;
}

void check_times(const Vector& times) {
  for (size_t i = 0; i < times.size(); ++i) {
    if (!std::isfinite(times[i])) fail_domain("odeint", "time ", i, " is ", times[i]);
    if (i > 0 && (times.back() < times[0] ? times[i] > times[i - 1] : times[i] < times[i - 1]))
      fail_domain("odeint", "the times must rise or fall, but time ", i, " is ", times[i], ", after ", times[i - 1]);
  }
}

}  // namespace

Tensor Ode::solution(const Tensors& inputs) const {
  return call_solver(
      "odeint", inputs, {inputs[0].numel(), inputs[1].numel()}, [*this](const Tensors& in) { return solve(in); },
      [ode = Ode{rates, settings.quiet(inputs)}](const Tensors& in, const Tensor& ys, const Tensor& g,
                                                 const Mask& is_wanted) {
        return pass_back(ode, in, ys, g, is_wanted);
      });
}

Tensor Ode::solve(const Tensors& inputs) const {
  const Vector times = inputs[0].to_vector<double>();
  const int64_t n = inputs[1].numel();
  check_times(times);
  if (n == 0) return empty({std::ssize(times), 0}, kFloat64);
  return view(tensor(states_at(system(inputs), settings, inputs[1].to_vector<double>(), times), kFloat64), {-1, n});
}

Tensors Ode::start_of(const Tensors& inputs) { return replaced(inputs, {inputs[0].detach()[0]}); }

System Ode::system(const Tensors& inputs) const {
  const Tensors start = start_of(inputs);
  // Each is planned when it is first needed, which for the Jacobian is seldom.
  const auto part = [start](std::function<Function()> make) {
    return [start, make = std::move(make), made = std::shared_ptr<Evaluator>()](double t, const double* y,
                                                                                double* result) mutable {
      if (made == nullptr) made = std::make_shared<Evaluator>(make(), start);
      (*made)(&t, y, result);
    };
  };
  const auto jacobian = [f = rates, start, eps = settings.eps] {
    const auto exact = [f](const Tensors& in) { return jacobian_by(f, in, 1); };
    const auto differenced = [f, eps](const Tensors& in) {
      return t(differences_of([&](const Tensor& y) { return f.evaluate(replaced(in, {in[0], y})); }, in[1], eps));
    };
    return f.program() != nullptr ? f.derived("jacobian", exact, start) : Function(differenced, f.precision());
  };
  System found{part([f = rates] { return f; }), part(jacobian), inputs[1].numel(), 1};
  if (reads_first_argument(rates)) found.longest_step = largest(inputs[0][-1] - inputs[0][0]) / 128;
  found.switches = Switches::of(rates, start);
  return found;
}

}  // namespace detail::solvers

Tensor odeint(const Rates& rates, const Tensor& y0, const Tensor& times, const SolverOptions& options) {
  using namespace detail;
  using namespace detail::solvers;
  constexpr int64_t kDefaultSteps = 10'000'000;
  if (!rates) fail("odeint", "the function is empty");
  check_real("odeint", "y0", y0);
  if (!times.defined() || times.dim() != 1 || times.numel() == 0 || times.is_complex())
    fail("odeint", "the times must be a vector of one real number or more, but are ",
         times.defined() ? describe(type_of(times)) : "undefined");
  OutputType type = type_of(y0);
  Dtype precision = y0.dtype();
  const auto of_flat = [&](const Tensors& in) {
    const Tensor result = rates(in[0].to(type.device, type.dtype), shaped(in[1], type));
    check_real("odeint", "the result of the rates", result);
    if (result.sizes() != y0.sizes() && (result.numel() != 1 || y0.numel() != 1))
      fail("odeint", "the rates have shape ", result.sizes(), ", but y has shape ", y0.sizes());
    if (result.dtype() == kFloat32) precision = kFloat32;
    return flat(result);
  };
  const Tensor all_times = flat(times);
  Tensors inputs = Ode::start_of({all_times, flat(y0)});
  const std::optional<Function> recorded = Function::try_to_record("odeint", of_flat, inputs);
  if (!recorded) of_flat({inputs[0], inputs[1].detach()});  // for its precision
  inputs[0] = all_times;
  const Settings settings("odeint", options, recorded ? recorded->precision() : precision, kDefaultSteps);
  const Tensor rows =
      recorded ? Ode{*recorded, settings}.solution(inputs) : solve_on_host(of_flat, inputs, settings, precision);
  check_rank("odeint", type.shape.size() + 1);
  type.shape.insert(0, times.numel());
  return shaped(rows, type);
}

}  // namespace spool
