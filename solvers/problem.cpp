#include <spool/autograd/user_op.h>
#include <spool/core/observer.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/solvers/problem.h>

#include <numeric>

namespace spool {

std::ostream& operator<<(std::ostream& out, const SolverStep& step) {
  return out << step.number << ' ' << step.method << ": " << step.value << ", length " << step.length;
}

namespace detail::solvers {
namespace {

/// It has no rule for a batch, so `vmap` solves for each example in turn, with steps of its own.
class SolverOp : public RuntimeOp {
 public:
  SolverOp(const char* solver, const Shape& shape, ManyToOneFunction solve, Pullback pullback)
      : shape_(shape), solve_(std::move(solve)), pullback_(std::move(pullback)) {
    name = solver;
    kind = Kind::kOwnRule;
    is_repeatable = false;
    loses_marks = needs_host = true;
    forward_many = [](const Call& call) {
      Outputs outputs{{static_cast<const SolverOp&>(call.op).solved(tensors_of(call.inputs))}};
      outputs.chosen.resize(call.inputs.size() + 1);
      std::iota(outputs.chosen.begin(), outputs.chosen.end(), 0);
      return outputs;
    };
    gradient = [](const Context& e, const Tensor& g) { return static_cast<const SolverOp&>(e.op()).pass_back(e, g); };
  }

 private:
  Tensor solved(const Tensors& inputs) const {
    const bool is_example = tracing.general != 0;
    Tensor found;
    try {
      const Observer::Alone alone;  // to a tool this is one op, whatever its trial points were
      const ScopedValue usual(zero_rule, {});
      const OpScope own_names = OpScope::restored(nullptr);
      found = solve_(inputs).detach();
    } catch (const DomainError&) {
      if (!is_example) throw;  // as a check of values does, it waits for the real call
      return full(shape_, NAN, kFloat64);
    }
    return clone(reshape(found, shape_));
  }

  Gradients pass_back(const Context& e, const Tensor& g) const {
    Tensors inputs = e.chosen();
    const Tensor found = inputs.back();
    inputs.pop_back();
    Mask is_wanted;
    for (size_t k = 0; k < inputs.size(); ++k) is_wanted.push_back(e.needs(k));
    for (Tensor& x : inputs) x = contiguous(x);
    Gradients gradients(inputs.size());
    std::ranges::move(pullback_(inputs, found, contiguous(g), is_wanted), gradients.begin());
    return gradients;
  }

  Shape shape_;
  ManyToOneFunction solve_;
  Pullback pullback_;
};

}  // namespace

Settings::Settings(const char* solver, const SolverOptions& options, Dtype precision, int64_t default_steps)
    : name(solver),
      eps(2 * (1 - limits_of(precision).below_one)),
      least(limits_of(precision).least),
      rtol(std::max(options.rtol.value_or(1e-10), 8 * eps)),
      atol(options.atol),
      is_rtol_given(options.rtol.has_value()),
      max_steps(options.max_steps.value_or(default_steps)),
      report(options.report) {
  if (is_half(precision)) fail(name, "the function computes in ", precision, ", which has too few digits");
  if (options.rtol && !(*options.rtol > 0 && *options.rtol < 1))
    fail(name, "rtol is ", *options.rtol, ", not between 0 and 1");
  if (!(atol >= 0) || std::isinf(atol)) fail(name, "atol is ", atol, ", not finite and at least 0");
  if (max_steps < 1) fail(name, "max_steps is ", max_steps, ", not positive");
}

Settings Settings::quiet() const {
  Settings copy = *this;
  copy.report = nullptr;
  return copy;
}

void check_real(const char* solver, const char* what, const Tensor& x) {
  if (!x.defined()) fail(solver, what, " is undefined");
  if (x.dtype() != kFloat32 && x.dtype() != kFloat64)
    fail(solver, what, " has dtype ", x.dtype(), ", not float32 or float64");
}

Tensor call_solver(const char* name, const Tensors& inputs, const Shape& shape, ManyToOneFunction solve,
                   Pullback pullback) {
  return call_many(*std::make_shared<SolverOp>(name, shape, std::move(solve), std::move(pullback)), inputs)[0];
}

// Two lengths of step must agree with each other and not with the gradient, which neither noise nor curvature causes.
bool contradicts(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& seed,
                 const Tensor& gradient, double noise) try {
  const Tensor point = packed(selected(inputs, mask)).detach();
  const Tensor direction = scattered_like(point) * where(isfinite(point), where(point == 0, 1, point), 0);
  double size = 0;
  const auto at = [&](double distance) {
    Tensors moved = unpacked(point + distance * direction, inputs, mask);
    for (size_t k = 0; k < moved.size(); ++k) moved[k] = mask[k] ? moved[k] : inputs[k];
    const Tensor terms = where(seed == 0, 0, seed * f(moved));
    size = sum(abs(terms)).item<double>();
    return sum(terms).item<double>();
  };
  const auto slope = [&](double step) { return (at(step) - at(-step)) / (2 * step); };
  const Tensor terms = where(direction == 0, 0, gradient * direction);
  const double step = std::cbrt(noise) / 4;
  const double found = slope(step);
  const double gap = std::abs(found - sum(terms).item<double>());
  return gap > step * sum(abs(terms)).item<double>() + 4 * noise * size / step &&
         std::abs(slope(step / 3) - found) < gap / 4;
} catch (const DomainError&) {
  return false;
}

void refuse_moving_jump(const char* solver) {
  throw NotDifferentiable(solver,
                          "the function has a jump that moves with an input, or takes a value off the tape, so its ops "
                          "do not give the derivative; split the problem at the jump, or make that smooth");
}

std::pair<double, double> first_switch(const std::function<Vector(double)>& outcomes, double from, double to) {
  const Vector first = outcomes(from);
  const auto is_same = [&](double point) {
    return std::ranges::equal(first, outcomes(point), [](double a, double b) { return !(a < b || b < a); });
  };
  if (is_same(to)) return {to, to};
  for (int round = 0; round < 64; ++round) {
    const double middle = from + (to - from) / 2;
    if (middle == from || middle == to) break;
    (is_same(middle) ? from : to) = middle;
  }
  return {from, to};
}

}  // namespace detail::solvers
}  // namespace spool
