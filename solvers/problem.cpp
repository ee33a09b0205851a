#include <spool/core/observer.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/solvers/problem.h>

#include <cfloat>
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

Settings Settings::quiet(const Tensors& inputs) const {
  const auto is_coarse = [](const Tensor& x) { return x.requires_grad() && x.dtype() != kFloat64; };
  const Dtype precision = eps > DBL_EPSILON || std::ranges::any_of(inputs, is_coarse) ? kFloat32 : kFloat64;
  return {name, {is_rtol_given ? std::optional(rtol) : std::nullopt, atol, max_steps}, precision, max_steps};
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

}  // namespace detail::solvers
}  // namespace spool
