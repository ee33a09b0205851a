// The gradient by a parameter is the integral of the integrand's gradient, with panels of its own. That by an end is
// the integrand there, by Leibniz's rule.
#include <spool/core/grad_mode.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/solvers/host.h>
#include <spool/solvers/quadrature.h>

namespace spool {
namespace detail::solvers {
namespace {

/// An end, and a weight of 1 for it. One that is infinite becomes a harmless point, with no weight.
Tensors at_end(const Tensors& inputs, size_t end) {
  const Tensor is_finite = isfinite(inputs[end]);
  const Tensor inside = point_between(inputs[0].detach(), inputs[1].detach());
  return replaced(inputs, {where(is_finite, inputs[end], inside), to(is_finite, kFloat64)});
}

struct Integral {
  Function integrand;
  int64_t size;
  Settings settings;

  Tensor solve(const Tensors& inputs) const { return quadrature(integrand, inputs, size, settings); }

  /// As one op, whose value comes from `solve`, or from a function that guards that.
  Tensor operator()(const Tensors& inputs, ManyToOneFunction guarded = nullptr) const {
    if (!guarded) guarded = [*this](const Tensors& in) { return solve(in); };
    return call_solver("integrate", inputs, {size}, guarded,
                       [self = Integral{integrand, size, settings.quiet(inputs)}](
                           const Tensors& in, const Tensor&, const Tensor& g, const Mask& is_wanted) {
                         return self.pass_back(in, g, is_wanted);
                       });
  }

  Tensors pass_back(const Tensors& inputs, const Tensor& g, const Mask& is_wanted) const {
    Mask mask = is_wanted;
    mask[0] = mask[1] = false;
    Tensors gradients = std::ranges::count(mask, true) > 0 ? by_parameters(inputs, g, mask) : Tensors(mask.size());
    for (const size_t end : {0, 1}) {
      if (is_wanted[end])
        gradients[end] = pull(integrand, at_end(inputs, end), only(1, mask.size()), end == 0 ? -g : g);
    }
    return gradients;
  }

  Tensors by_parameters(const Tensors& inputs, const Tensor& g, const Mask& mask) const {
    const auto body = [f = integrand, mask](const Tensors& in) {
      return pull(f, {in.begin(), in.end() - 1}, mask, in.back());
    };
    const Tensors all = joined(inputs, {g});
    const Tensor inside = point_between(inputs[0].detach(), inputs[1].detach());
    Integral gradient{integrand.derived(key_of("pull", mask), body, replaced(all, {inside, inside})), 0, settings};
    for (const Tensor& x : selected(inputs, mask)) gradient.size += x.numel();
    const auto guarded = [*this, gradient, mask](const Tensors& in) { return checked_gradient(gradient, in, mask); };
    return unpacked(gradient(all, guarded), inputs, mask);
  }

  Tensor checked_gradient(Integral gradient, const Tensors& all, const Mask& mask) const {
    const Tensors inputs(all.begin(), all.end() - 1);
    Tensor found;
    try {
      found = gradient.solve(all);
    } catch (const DomainError&) {  // a slope that is zero but for rounding has no digits of its own to converge to
      const double scale = largest(all.back() * solve(inputs)) / std::max(largest(packed(selected(inputs, mask))), 1.0);
      gradient.settings.atol += 1e3 * settings.eps * scale;
      found = gradient.solve(all);
    }
    const auto again = [&](const Tensors& moved) { return solve(moved); };
    if (largest(all.back()) > 0 && may_jump(integrand, mask) &&
        contradicts(again, inputs, mask, all.back(), found, settings.rtol))
      refuse_moving_jump("integrate");
    return found;
  }
};

/// The panels are chosen for the integrand and one of its slopes, and are then summed again on the tape.
Tensor integrate_on_host(HostFunction& f, const Tensors& ends, int64_t size, const Settings& settings) {
  Tensor value = quadrature(f.watched, ends, size, settings);
  const bool has_ends = GradMode::is_enabled() && (ends[0].requires_grad() || ends[1].requires_grad());
  if ((!has_ends && !f.has_parameters()) || size == 0) return value;
  Tensor total = zeros_like(value);
  bool is_trusted = !f.has_switched();
  try {
    if (f.has_parameters()) {
      const auto both = [&](const Tensors& in) { return f.with_tangent(in, zeros_like(in[1])); };
      Nodes nodes;
      const Tensor found = quadrature(Function(both, f.plain.precision()), ends, 2 * size, settings.quiet(), &nodes);
      const auto rows = [&](const Vector& values) { return view(tensor(values, kFloat64), {-1, ends[0].numel()}); };
      const Tensor terms = f.plain.map({rows(nodes.points), rows(nodes.weights)});
      total = sum(where(isfinite(terms), terms, 0), 0);
      // What was extrapolated is not on the tape.
      is_trusted =
          is_trusted &&
          all(abs(total - value) <= 1e3 * settings.rtol * sum(abs(nan_to_num(terms, 0, 0, 0)), 0)).item<bool>();
    }
    for (const size_t end : {0, 1}) {  // a panel of length zero gives an end its derivatives
      if (!ends[end].requires_grad()) continue;
      const Tensors there = at_end(ends, end);
      const Tensor length = there[0] - there[0].detach();
      const auto [nodes, weights] = panel_rule();
      const Tensor x = there[0].detach() + outer(nodes, length);
      const Tensor base = expand(there[1], x.sizes());  // since a weight of zero hides its point
      const Tensor terms = f.plain.map({x, base + outer(weights, length)}) - f.plain.map({x, base});
      total = total + (end == 0 ? -1 : 1) * sum(terms, 0);
    }
  } catch (const Error&) {  // the value stands, and the error waits for a gradient
    is_trusted = false;
  }
  return with_gradient_of("integrate", value, is_trusted ? total : packed({ends[0], ends[1], f.on_tape()}), is_trusted);
}

}  // namespace
}  // namespace detail::solvers

Tensor integrate(const UnaryFunction& f, const TensorOrScalar& a, const TensorOrScalar& b,
                 const SolverOptions& options) {
  using namespace detail;
  using namespace detail::solvers;
  constexpr int64_t kDefaultPanels = 4000;
  if (!f) fail("integrate", "the function is empty");
  OutputType type{{}, a.is_number() && b.is_number() ? kFloat64 : kFloat32, kCPU};
  for (const TensorOrScalar* end : {&a, &b}) {
    if (end->is_number()) continue;
    check_real("integrate", "an end", end->tensor());
    type.shape = broadcast_shapes("integrate", type.shape, end->tensor().sizes());
    type.dtype = promote_types(type.dtype, end->tensor().dtype());
    if (!end->tensor().is_cpu()) type.device = end->tensor().device();
  }
  const auto spread_out = [&](const TensorOrScalar& end) {
    return flat(expand(end.is_number() ? full({}, end.number(), kFloat64) : end.tensor(), type.shape));
  };
  const Tensors ends{spread_out(a), spread_out(b)};

  OutputType result;
  const auto weighted = [&](const Tensors& in) {
    const Tensor values = f(shaped(in[0], type));
    check_real("integrate", "the function's result", values);
    result = type_of(values);
    result.shape = broadcast_shapes("integrate", type.shape, result.shape);
    const Tensor weights = view(in[1], type.shape);
    return flat(weights * where(weights != 0, values.to(kCPU, kFloat64), 0));
  };
  const Tensor inside = point_between(ends[0].detach(), ends[1].detach());
  Tensors inputs{inside, ones_like(inside)};
  const std::optional<Function> recorded = Function::try_to_record("integrate", weighted, inputs);
  if (!recorded) weighted(inputs);  // for its result's type
  const Dtype precision = recorded ? recorded->precision() : result.dtype == kFloat32 ? kFloat32 : type.dtype;
  const Settings settings("integrate", options, precision, kDefaultPanels);
  const int64_t size = checked_numel("integrate", result.shape);
  if (recorded) return shaped(Integral{*recorded, size, settings}(replaced(inputs, ends)), result);
  HostFunction on_host("integrate", weighted, precision);
  return shaped(integrate_on_host(on_host, ends, size, settings), result);
}

}  // namespace spool
