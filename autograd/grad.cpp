#include <spool/autograd/grad.h>
#include <spool/autograd/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/core/recorder.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>

namespace spool {

using namespace detail;

namespace {

Tensors checked_seeds(const char* caller, const Tensors& outputs, const Tensors& given) {
  if (outputs.empty()) fail(caller, "the list of outputs is empty");
  if (!given.empty() && given.size() != outputs.size())
    fail(caller, given.size(), " seeds for ", outputs.size(), " outputs");
  Tensors seeds;
  for (size_t k = 0; k < outputs.size(); ++k) {
    const Tensor& output = outputs[k];
    const View& view = output.impl(caller).view;
    tell_recorder(&Recorder::on_used, output);
    if (!output.requires_grad()) {
      fail(caller, "output ", k,
           " is not on the tape: nothing that it depends on has requires_grad, or it was computed under NoGradGuard");
    }
    if (given.empty() || !given[k].defined()) {
      if (view.numel != 1 || is_complex(view.dtype)) {
        fail(caller, "output ", k, " is ", view.dtype, " ", view.sizes,
             ", not one real number, so it needs a seed gradient");
      }
      seeds.push_back(ones_like(output));
      continue;
    }
    if (given[k].sizes() != view.sizes || (given[k].is_complex() && !is_complex(view.dtype)) ||
        given[k].device() != view.device) {
      fail(caller, "the seed for output ", k, " is ", given[k].dtype(), " ", given[k].sizes(), " on ",
           given[k].device(), ", but the output is ", view.dtype, " ", view.sizes, " on ", view.device);
    }
    seeds.push_back(to(given[k], view.dtype));
  }
  return seeds;
}

/// A gradient that the user may change freely: dense, and shared with no seed and no other gradient.
Tensor owned_gradient(Tensor g, const Tensor& like) {
  if (!g.defined()) return zeros_like(like);
  if (!GradMode::is_enabled() && g.requires_grad()) g = g.detach();
  if (!is_sole_owner(g) || !g.is_contiguous()) return clone(g);
  return g;
}

}  // namespace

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
  Sweep sweep("backward", outputs, 0);
  const std::vector<Sweep::WantedLeaf> leaves = sweep.want_leaves();
  for (const auto& [leaf, place] : leaves) {
    const std::lock_guard lock(leaf->mutex);
    tell_recorder(&Recorder::on_gradient, *leaf, false);
    const Tensor& old = leaf->grad;
    const Tensor& x = leaf->alias;
    if (old.defined() && (old.sizes() != x.sizes() || old.dtype() != x.dtype() || old.device() != x.device())) {
      fail("backward", "a leaf that is ", x.dtype(), " ", x.sizes(), " on ", x.device(),
           " was given a gradient that is ", old.dtype(), " ", old.sizes(), " on ", old.device());
    }
  }
  sweep.run(seeds, retain_graph.value_or(create_graph));

  for (const auto& [leaf, place] : leaves) {
    Tensor g = std::move(sweep.gradient(place));
    const std::lock_guard lock(leaf->mutex);
    if (!leaf->grad.defined()) {
      leaf->grad = owned_gradient(std::move(g), leaf->alias);
    } else if (g.defined()) {
      accumulate(leaf->grad, std::move(g));
    }
  }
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
