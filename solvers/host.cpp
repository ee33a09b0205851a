#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/ops.h>
#include <spool/solvers/host.h>

namespace spool::detail::solvers {
namespace {

/// Sums the outcomes of the comparisons with tensors on the tape.
struct Comparisons : Observer {
  void on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) override {
    proceed();
    if (std::ranges::none_of(call.inputs, [](const Input& x) { return x->defined() && x->requires_grad(); })) return;
    for (const Tensor& output : outputs) {
      if (output.defined() && is_integral(output.dtype())) hash = 31 * hash + sum(output).item<int64_t>();
    }
  }

  uint64_t hash = 0;
};

Tensors off_tape(Tensors tensors) {
  for (Tensor& x : tensors) x = x.detach();
  return tensors;
}

}  // namespace

HostFunction::HostFunction(const char* solver, ManyToOneFunction f, Dtype precision)
    : plain(std::move(f), precision),
      watched([this](const Tensors& arguments) { return watch(arguments); }, precision),
      solver_(solver),
      is_recording_(GradMode::is_enabled()),
      on_tape_(empty({0})) {}

Tensor HostFunction::watch(const Tensors& arguments) {
  const AutoGradMode on_the_tape(true);  // it may take gradients of its own
  const Comparisons seen;
  const Tensor result = plain(off_tape(arguments));
  if (!first_outcomes_) first_outcomes_ = seen.hash;
  has_switched_ = has_switched_ || (is_recording_ && seen.hash != first_outcomes_);
  if (is_recording_ && result.requires_grad()) on_tape_ = result;
  return result.detach();
}

Tensor HostFunction::with_tangent(Tensors arguments, const Tensor& second_direction) const {
  const Function local = Function::record(solver_, plain, arguments, true);
  Mask moves{false, true};
  Tensors directions{second_direction};
  for (const Tensor& x : std::span(arguments).subspan(2)) {
    if (moves.emplace_back(x.requires_grad())) directions.push_back(scattered_like(x));
  }
  return cat({local(arguments), push(local, arguments, moves, packed(directions))});
}

Tensor differences_of(const UnaryFunction& f, const Tensor& x, double eps) {
  Tensors rows;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const double size = std::abs(x[i].item<double>());
    const double step = std::cbrt(eps) * std::max(size, 0.01);
    const Tensor move = step * to(arange(x.numel()) == i, kFloat64);
    rows.push_back((f(x + move) - f(x - move)) / (2 * step));
  }
  return stack(rows);
}

Tensor by_differences(const UnaryFunction& f, const Tensor& x, double eps) {
  const UnaryFunction slopes = [f, eps](const Tensor& at) { return differences_of(f, at, eps); };
  Tensor value = f(x.detach()).detach();
  if (!GradMode::is_enabled() || !x.requires_grad()) return value;
  return call_solver(
      "differences", {x, value}, value.sizes(), [](const Tensors& in) { return in[1]; },
      [slopes, eps](const Tensors& in, const Tensor&, const Tensor& g, const Mask&) {
        return Tensors{mv(view(by_differences(slopes, in[0], eps), {in[0].numel(), -1}), flat(g))};
      });
}

Tensor with_gradient_of(const char* solver, const Tensor& value, const Tensor& source, bool is_trusted) {
  return call_solver(
      solver, {source, value.detach()}, value.sizes(), [](const Tensors& in) { return in[1]; },
      [=](const Tensors&, const Tensor&, const Tensor& g, const Mask&) {
        if (!is_trusted) refuse_moving_jump(solver);
        return Tensors{g};
      });
}

}  // namespace spool::detail::solvers
