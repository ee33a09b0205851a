#include <spool/autograd/backward_pass.h>
#include <spool/autograd/grad.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/creation.h>

namespace spool {

using namespace detail;

Tensors autograd::grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs,
                       std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  const AutoGradMode mode(create_graph);
  const Tensors seeds = checked_seeds("grad", outputs, grad_outputs);
  if (inputs.empty()) fail("grad", "the list of inputs is empty");
  uint64_t lowest = UINT64_MAX;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Edge& edge = inputs[k].impl("grad").edge;
    if (!edge.entry) fail("grad", "input ", k, " does not require a gradient; call requires_grad_() before using it");
    lowest = std::min(lowest, edge.entry->number());
  }

  Sweep sweep("grad", outputs, lowest);
  std::vector<int32_t> places;
  for (const Tensor& input : inputs) {
    places.push_back(sweep.want(input.impl().edge));
    if (places.back() < 0 && !allow_unused) {
      fail("grad", "the outputs do not depend on input ", places.size() - 1,
           "; pass allow_unused = true if that is intended");
    }
  }
  sweep.run(seeds, retain_graph.value_or(create_graph));

  Tensors results(inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (places[k] >= 0) results[k] = sweep.gradient(places[k]);
  }
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (places[k] < 0) continue;
    sweep.gradient(places[k]) = Tensor();  // only now, since an input may be named twice
    results[k] = owned_gradient(std::move(results[k]), inputs[k]);
  }
  return results;
}

void autograd::backward(const Tensors& outputs, const Tensors& grad_outputs, std::optional<bool> retain_graph,
                        bool create_graph) {
  const AutoGradMode mode(create_graph);
  const Tensors seeds = checked_seeds("backward", outputs, grad_outputs);
  BackwardPass(outputs).run(seeds, retain_graph.value_or(create_graph));
}

Tensors detail::pull_back(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs, bool create_graph) {
  Tensors live_outputs;
  Tensors live_seeds;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].requires_grad() || !seeds[k].defined()) continue;
    live_outputs.push_back(outputs[k]);
    live_seeds.push_back(seeds[k]);
  }
  Tensors gradients(inputs.size());
  if (!live_seeds.empty() && !inputs.empty())
    gradients = autograd::grad(live_outputs, inputs, live_seeds, true, create_graph, true);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
  }
  return gradients;
}

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph) const {
  autograd::backward({*this}, {gradient}, retain_graph, create_graph);
}

}  // namespace spool
