// Nocedal and Wright, "Numerical Optimization", 2006: algorithm 7.4. The constants are PyTorch's, so that the two take
// the same steps.
#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/nn/utils.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/optim/lbfgs.h>
#include <spool/optim/line_search.h>
#include <spool/optim/updates.h>

#include <cmath>

namespace spool::optim {

using namespace detail;

namespace {

double inner(const Tensor& a, const Tensor& b) { return dot(a, b).item<double>(); }
double largest(const Tensor& x) { return max(abs(x)).item<double>(); }

/// The state: "move", the last one; "gradient", from before it; and rows of earlier "moves", with the "changes" that
/// they made to the gradient.
Tensor next_direction(StateDict& state, const Tensor& gradient, int64_t history_size) {
  for (auto& [name, values] : state) values = to(values, gradient.options());
  const Tensor change = gradient - state["gradient"];
  if (inner(change, state["move"]) > 1e-10) {
    state["moves"] = slice(cat({state["moves"], unsqueeze(state["move"], 0)}), 0, -history_size);
    state["changes"] = slice(cat({state["changes"], unsqueeze(change, 0)}), 0, -history_size);
  }
  const Tensors moves = unbind(state["moves"]);
  const Tensors changes = unbind(state["changes"]);
  const Tensor curvatures = sum(state["moves"] * state["changes"], 1);
  Tensors shares(moves.size());
  Tensor direction = -gradient;
  for (auto k = std::ssize(moves) - 1; k >= 0; --k) {
    shares[k] = dot(moves[k], direction) / curvatures[k];
    direction -= shares[k] * changes[k];
  }
  if (!moves.empty()) direction *= curvatures[-1] / dot(changes.back(), changes.back());
  for (int64_t k = 0; k < std::ssize(moves); ++k)
    direction += (shares[k] - dot(changes[k], direction) / curvatures[k]) * moves[k];
  return direction;
}

}  // namespace

void LBFGSOptions::check() const {
  if (std::min({max_iter(), max_eval().value_or(1), history_size()}) < 1) {
    fail("LBFGS", "max_iter, max_eval and history_size are ", max_iter(), ", ", max_eval().value_or(1), " and ",
         history_size(), ", not all positive");
  }
  check_option("LBFGS", "tolerance_grad", tolerance_grad());
  check_option("LBFGS", "tolerance_change", tolerance_change());
  const std::string search = line_search_fn().value_or("strong_wolfe");
  if (search != "strong_wolfe") fail("LBFGS", "the line search '", search, "' is not 'strong_wolfe'");
}

UpdateRule LBFGS::rule_for(const Tensor& /*values*/, StateDict& /*state*/, const OptimizerOptions& /*options*/,
                           const Rates& /*rates*/) {
  fail("LBFGS", "it does not step one parameter at a time");
}

StateDict LBFGS::blank_state(const Shape& /*shape*/, const StateDict& given) const {
  int64_t size = 0;
  for (const Tensor& parameter : parameters()) size += parameter.numel();
  const int64_t kept = given.contains("moves") ? given.at("moves").size(0) : 0;
  const Tensor rows = expand(zeros({}), {kept, size});
  const Tensor row = expand(zeros({}), size);
  return {{"move", row}, {"gradient", row}, {"moves", rows}, {"changes", rows}};
}

Tensor LBFGS::step(const LossClosure& closure) {
  if (!closure) fail("LBFGS", "a step needs a closure that computes the loss");
  if (param_groups().size() != 1) fail("LBFGS", "it takes one group of parameters, not ", param_groups().size());
  check_groups();
  const auto& options = static_cast<const LBFGSOptions&>(param_groups()[0].options());
  const NoGradGuard off_the_tape;
  int64_t evaluations_left =
      options.max_eval().value_or(options.max_iter() + std::min<int64_t>(options.max_iter() / 4, 1 << 30));
  Tensor first_loss;
  has_converged_ = false;
  const auto evaluate = [&] {
    --evaluations_left;
    const Tensor loss = (AutoGradMode(true), closure());
    if (!loss.defined() || loss.numel() != 1) fail("LBFGS", "the closure did not return one number");
    if (!first_loss.defined()) first_loss = loss;
    Tensors parts;
    parts.reserve(parameters().size());
    for (const Tensor& parameter : parameters()) {
      if (parameter.is_complex()) fail("LBFGS", "dtype ", parameter.dtype(), " is not supported");
      parts.push_back(parameter.grad().defined() ? parameter.grad() : zeros_like(parameter));
    }
    return Probe{0, loss.item<double>(), 0, to(parameters_to_vector(parts), kFloat64)};
  };

  Probe now = evaluate();
  if (!std::isfinite(now.loss)) fail("LBFGS", "the loss is ", now.loss, " at the start of a step");
  StateDict& state = state_of(0);
  for (int64_t round = 1; now.gradient.numel() > 0; ++round) {
    const double steepest = largest(now.gradient);
    if (!std::isfinite(steepest)) fail("LBFGS", "the gradient has a ", steepest, " at iteration ", round);
    has_converged_ = steepest <= options.tolerance_grad();
    if (has_converged_) break;
    const bool is_first = state.empty();
    const Tensor direction = is_first ? -now.gradient : next_direction(state, now.gradient, options.history_size());
    const double length = options.lr() * (is_first ? std::min(1.0, 1 / sum(abs(now.gradient)).item<double>()) : 1);
    const Probe start{0, now.loss, inner(now.gradient, direction), now.gradient};
    if (is_first) state["moves"] = state["changes"] = empty({0, direction.numel()}, direction.options());
    state["gradient"] = now.gradient;
    state["move"] = zeros_like(direction);
    // The slope along a quasi-Newton step is about twice what there is left to gain. Along the bare gradient it depends
    // on the units, and only a search can tell.
    const bool knows_curvature = state["moves"].size(0) > 0;
    const double rounding = (1 - limits_of(first_loss.dtype()).below_one) * std::abs(start.loss);
    const bool is_near_the_end = (knows_curvature || options.line_search_fn()) &&
                                 -start.slope <= 100 * std::max(options.tolerance_change(), rounding);
    has_converged_ = knows_curvature && start.slope > -options.tolerance_change();
    if (has_converged_) break;

    const Tensor origin = to(parameters_to_vector(parameters()), kFloat64);
    const auto go = [&](double distance) { vector_to_parameters(origin + distance * direction, parameters()); };
    const auto probe = [&](double distance) {
      go(distance);
      const Probe found = evaluate();
      return Probe{distance, found.loss, inner(found.gradient, direction), found.gradient};
    };
    const auto try_probe = [&](double distance) {
      try {
        return probe(distance);
      } catch (const DomainError&) {
        return Probe{distance, INFINITY, NAN, {}};
      }
    };
    const bool is_last = round == options.max_iter();
    try {
      if (options.line_search_fn()) {
        now = WolfeSearch{try_probe, start, 1e-9 / largest(direction)}.run(length);
      } else {
        now = is_last ? Probe{length, 0, 0, {}} : probe(length);
      }
    } catch (...) {
      go(0);  // the closure's error leaves the parameters where they last were
      throw;
    }
    go(now.length);
    state["move"] = now.length * direction;
    const bool has_stalled = largest(state["move"]) <= options.tolerance_change() ||
                             std::abs(now.loss - start.loss) < options.tolerance_change();
    has_converged_ = (has_stalled && is_near_the_end) ||
                     (now.gradient.defined() && largest(now.gradient) <= options.tolerance_grad());
    if (is_last || evaluations_left <= 0 || has_stalled) break;
  }
  return first_loss;
}

}  // namespace spool::optim
