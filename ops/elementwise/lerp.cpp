#include <spool/ops/arithmetic.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/lerp.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

constexpr Op kLerp{
    .name = "lerp",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kLerp,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      if (zero_rule.is_marked && e.is_constant(2)) {  // a weight of 0 or 1 is then a selection
        return {if_needed(e, 0, [&] { return chain_constant(g, 1 - e.input(2)); }),
                if_needed(e, 1, [&] { return chain_constant(g, e.input(2)); }), Tensor()};
      }
      auto [start, end, weight] =
          lerp_grad(e.input(0), e.input(1), e.input(2), g, {e.needs(0), e.needs(1), e.needs(2)});
      return {std::move(start), std::move(end), std::move(weight)};
    },
};

void add_to(Tensor& total, const Tensor& term) { total = total.defined() ? total + term : term; }

Gradients lerp_grad_gradient(const Context& e, const Tensor& /*first*/) {
  const Tensor& weight = e.input(2);
  const Tensor& g = e.input(3);
  Gradients result(4);
  if (const Tensor& gg = e.gradient(0); gg.defined()) {
    if (e.needs(2)) add_to(result[2], chain_neg(chain_gradients(g, gg)));
    if (e.needs(3)) add_to(result[3], chain(gg, conj(1 - weight)));
  }
  if (const Tensor& gg = e.gradient(1); gg.defined()) {
    if (e.needs(2)) add_to(result[2], chain_gradients(g, gg));
    if (e.needs(3)) add_to(result[3], chain(gg, conj(weight)));
  }
  if (const Tensor& gg = e.gradient(2); gg.defined()) {
    if (e.needs(0) || e.needs(1)) result[1] = chain_gradients(g, gg);
    if (e.needs(0)) result[0] = chain_neg(result[1]);
    if (e.needs(3)) add_to(result[3], chain(gg, conj(e.input(1) - e.input(0))));
  }
  if (result[3].defined()) result[3] = expand(result[3], g.sizes());
  return result;
}

struct Wanted {
  std::array<Word<bool>, 3> gradients;
};

Outputs lerp_grad_forward(const Call& call) {
  const Shape shape = broadcast_shape({call.op, call.inputs.first(3), call.attributes});
  const View& g = call.view(3);
  if (g.sizes != shape) fail("lerp_grad", "the gradient has shape ", g.sizes, ", but lerp's result has shape ", shape);
  const auto wants = [&](size_t i) { return bool{call.as<Wanted>().gradients[i]}; };
  Tensors outputs(3);
  if (!wants(0) && !wants(1) && !wants(2)) return {outputs};

  const Dtype dtype = result_dtype(call.inputs);
  std::array<const View*, 3> targets{};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!wants(i)) continue;
    const View& input = call.view(i);
    outputs[i] =
        allocate_tensor("lerp_grad", input.sizes, is_integral(input.dtype) ? dtype : input.dtype, call.device());
    targets[i] = view_of(outputs[i]);
  }
  // An input that no wanted gradient depends on is not read: `g` stands in for it.
  const auto read_if = [&](bool used, size_t input) { return used ? &call.view(input) : &g; };
  const std::array sources{read_if(wants(2), 0), read_if(wants(2), 1), read_if(wants(0) || wants(1), 2), &g};
  launch(KernelId::kLerpGrad, dtype, {"lerp_grad", targets, sources, {}});
  return {std::move(outputs)};
}

/// An input that the examples share is repeated if its gradient is wanted, or that would be their sum.
Tensors lerp_grad_batch(const Batch& batch) {
  const Shape shape = batch.shape_of(3);
  Tensors inputs;
  for (size_t i = 0; i < 3; ++i) {
    Shape own = batch.shape_of(i);
    while (own.rank() < shape.rank()) own.insert(0, 1);
    const bool is_spread = i == 0 || batch.call.as<Wanted>().gradients[i];
    const Tensor input = batch.aligned(i, shape.rank());
    inputs.push_back(is_spread ? expand(to(input, batch.call.device()), batch.of(own)) : input);
  }
  inputs.push_back(batch.whole(3));
  return batch.again(inputs);
}

constexpr Op kLerpGrad{
    .name = "lerp_grad",
    .kind = Kind::kOwnRule,
    .forward_many = lerp_grad_forward,
    .saves = Saves::kInputs,
    .gradient = lerp_grad_gradient,
    .batch = lerp_grad_batch,
};

/// A scalar weight, in the precision of the wider end.
Tensor weight_of(const char* op, const TensorOrScalar& weight, const Tensor& start, const Tensor& end) {
  return beside(op, weight, start.impl(op).view.dtype > end.impl(op).view.dtype ? start : end);
}

}  // namespace

OpList detail::lerp_ops() { return {&kLerp, &kLerpGrad}; }

Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrScalar& weight) {
  return call_op(kLerp, {start, end, weight_of("lerp", weight, start, end)});
}

LerpGradients lerp_grad(const Tensor& start, const Tensor& end, const TensorOrScalar& weight, const Tensor& g,
                        LerpNeeds needs) {
  const Tensor weights = weight_of("lerp_grad", weight, start, end);
  const std::array<Input, 4> inputs{start, end, weights, g};
  Tensors outputs = call_many({kLerpGrad, inputs, Wanted{{needs.start, needs.end, needs.weight}}});
  return {std::move(outputs[0]), std::move(outputs[1]), std::move(outputs[2])};
}

}  // namespace spool
