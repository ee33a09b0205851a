#include <spool/autograd/grad.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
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
    const Edge& edge = inputs[k].edge("grad");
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

namespace spool::detail {
namespace {

/// Adds to the float32 sum behind a 16-bit gradient. Where that is no longer the sum's rounding, somebody has changed
/// it, and the sum follows.
void add_to_wide_sum(Leaf& leaf, const Tensor& g) {
  const NoGradGuard off_the_tape;
  if (!leaf.wide_sum.defined()) {
    leaf.wide_sum = zeros_like(g, kFloat32);
  }
  leaf.wide_sum.copy_(where(to(leaf.wide_sum, g.dtype()) == leaf.grad, leaf.wide_sum, leaf.grad)).add_(g);
}

void add_to_grad(Leaf& leaf, Tensor g) {
  if (!leaf.grad.defined()) {
    leaf.set_grad(owned_gradient(std::move(g), leaf.alias));
    if (leaf.wide_sum.defined()) leaf.wide_sum.zero_();
    return;
  }
  if (!g.defined()) return;
  const bool is_narrow = is_half(g.dtype());
  if (is_narrow) add_to_wide_sum(leaf, g);
  const bool is_expanded = std::count(leaf.grad.strides().begin(), leaf.grad.strides().end(), 0) > 0;
  if (leaf.is_grad_users() && !g.requires_grad() && !leaf.grad.requires_grad() && !is_expanded) {
    is_narrow ? leaf.grad.copy_(leaf.wide_sum) : leaf.grad.add_(g);
    return;
  }
  accumulate(leaf.grad, std::move(g));
  if (is_narrow) leaf.grad.detach().copy_(leaf.wide_sum);
  leaf.set_grad(leaf.grad);
}

}  // namespace

BackwardPass::BackwardPass(const Tensors& outputs) : sweep_("backward", outputs, 0), leaves_(sweep_.want_leaves()) {
  tell_side_effect("backward", kUseFunctionalGradients);
  for (const auto& [leaf, place] : leaves_) {
    const std::lock_guard lock(leaf->mutex);
    const Tensor& old = leaf->grad;
    const Tensor& x = leaf->alias;
    if (old.defined() && (old.sizes() != x.sizes() || old.dtype() != x.dtype() || old.device() != x.device())) {
      fail("backward", "a leaf that is ", x.dtype(), " ", x.sizes(), " on ", x.device(),
           " was given a gradient that is ", old.dtype(), " ", old.sizes(), " on ", old.device());
    }
  }
}

void BackwardPass::run(const Tensors& seeds, bool retain_graph, const std::function<void(const Leaf&)>& on_complete) {
  const auto deliver = [&](Sweep::WantedLeaf& wanted) {
    const std::shared_ptr<Leaf> leaf = std::move(wanted.leaf);
    if (leaf == nullptr) return;
    Tensor g = std::move(sweep_.gradient(wanted.place));
    std::unique_lock lock(leaf->mutex);
    add_to_grad(*leaf, std::move(g));
    lock.unlock();
    if (on_complete) on_complete(*leaf);
  };
  const std::function<void(int32_t)> deliver_early = [&](int32_t place) {
    const auto is_before = [&](const Sweep::WantedLeaf& each) { return each.place < place; };
    deliver(*std::partition_point(leaves_.begin(), leaves_.end(), is_before));
  };
  sweep_.run(seeds, retain_graph, on_complete ? deliver_early : nullptr);
  for (Sweep::WantedLeaf& wanted : leaves_) deliver(wanted);
}

}  // namespace spool::detail
