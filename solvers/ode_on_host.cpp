// The steps are chosen for the solution and one of its slopes, and are then taken again in ordinary ops, on the tape.
#include <spool/autograd/grad.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>
#include <spool/solvers/host.h>
#include <spool/solvers/ode.h>

namespace spool::detail::solvers {
namespace {

Tensor explicit_step(const Function& f, const Tensor& t, const Tensor& y, const Tensor& h) {
  Tensors stages;
  Tensor state = y;
  for (size_t row = 1; row <= kStepStage; ++row) {
    stages.push_back(f({t + kDormandPrince.nodes[row - 1] * h, state}));
    const double* weights = kDormandPrince.weights[row].data();
    state = y + h * matmul(tensor(Vector(weights, weights + row), kFloat64), stack(stages));
  }
  return state;
}

Tensor implicit_step(const Function& f, const Piece& piece, const Tensor& y) {
  const auto& [nodes, weights] = radau_tableau();
  Tensors guesses;
  Tensors rows;
  Vector state(piece.coefficients.size() / Piece::kTerms);
  for (size_t k = 0; k < 3; ++k) {
    piece.at_fraction(nodes[k], state.data());
    guesses.push_back(select(view(tensor(state, kFloat64), {-1, 2}), 1, 0));
    rows.push_back(tensor(Vector(weights[k].begin(), weights[k].end()), kFloat64));
  }
  const Tensor times = piece.start + piece.length * tensor(Vector(nodes.begin(), nodes.end()), kFloat64);
  const Tensor matrix = piece.length * stack(rows);
  const auto defect = [&](const Tensor& stages) { return stages - y - matmul(matrix, f.map({times, stages})); };
  return find_root(defect, stack(guesses), {.rtol = f.precision() == kFloat64 ? 1e-10 : 1e-6})[2];
}

Tensor replay(const HostFunction& f, const Ode& ode, const Tensors& inputs) {
  const int64_t n = inputs[1].numel();
  const Vector times = inputs[0].to_vector<double>();
  const Tensor start = flat(stack({inputs[1].detach(), scattered_like(inputs[1])}, 1));
  const auto both = [&](const Tensors& in) {
    const Tensor columns = contiguous(t(view(in[1], {n, 2})));
    return flat(t(view(f.with_tangent({in[0], columns[0]}, columns[1]), {2, n})));
  };
  System system = ode.system(inputs);
  system.rates = Ode{Function(both, f.plain.precision()), ode.settings}.system({inputs[0], start}).rates;
  system.widen(2);

  // A step of length zero, but on the tape, gives a time its derivatives.
  const Tensor fixed = inputs[0].detach();
  const auto follow = [&](const Tensor& from, const Tensor& y, const Tensor& to) {
    return inputs[0].requires_grad() ? explicit_step(f.plain, from, y, to - from) : y;
  };
  Tensor y = follow(inputs[0][0], inputs[1], fixed[0]);
  Vector state = start.to_vector<double>();
  Stepper stepper(std::move(system), ode.settings, state, times[0], times.back());
  stepper.on_step = [&](const Piece& piece) {
    y = piece.is_stiff ? implicit_step(f.plain, piece, y)
                       : explicit_step(f.plain, full({}, piece.start, kFloat64), y, full({}, piece.length, kFloat64));
  };
  Tensors rows{inputs[1]};
  for (int64_t i = 1; i < std::ssize(times); ++i) {
    stepper.advance(times[i], state.data());
    rows.push_back(follow(fixed[i], y, inputs[0][i]));
  }
  return stack(rows);
}

}  // namespace

Tensor solve_on_host(const ManyToOneFunction& rates, const Tensors& inputs, const Settings& settings, Dtype precision) {
  HostFunction f("odeint", rates, precision);
  Tensor value = Ode{f.watched, settings}.solve(inputs);
  const bool has_arguments = GradMode::is_enabled() && (inputs[0].requires_grad() || inputs[1].requires_grad());
  if ((!has_arguments && !f.has_parameters()) || value.numel() == 0) return value;
  const Ode ode{f.watched, settings.quiet()};
  try {
    // The slope by y0 shows whether the rates read y as a number, or jump where it passes a level.
    const Tensor start = with_own_entry(inputs[1]);
    const Tensor rows = replay(f, ode, {inputs[0], start});
    const Tensor seed = scattered_like(rows);
    const Tensor slope = pull_back({rows}, {seed}, {start}, false)[0];
    const auto again = [&](const Tensors& moved) { return ode.solve(moved); };
    const bool is_trusted = !f.has_switched() && !contradicts(again, inputs, {false, true}, seed, slope, settings.rtol);
    return with_gradient_of("odeint", value, rows, is_trusted);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the value stands, and the error waits for a gradient
  }
  return with_gradient_of("odeint", value, packed({inputs[0], inputs[1], f.on_tape()}), false);
}

}  // namespace spool::detail::solvers
