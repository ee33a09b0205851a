#include <spool/autograd/backward_pass.h>
#include <spool/core/grad_mode.h>
#include <spool/core/recorder.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>

namespace spool::detail {
namespace {

/// Adds to the float32 sum behind a 16-bit gradient. Where that is no longer the sum's rounding, somebody has changed
/// it, and the sum follows.
void add_to_wide_sum(Leaf& leaf, const Tensor& g) {
  const NoGradGuard off_the_tape;
  if (!leaf.wide_sum.defined()) {
    const Recorder::Pause once;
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
  for (const auto& [leaf, place] : leaves_) {
    const std::lock_guard lock(leaf->mutex);
    tell_recorder(&Recorder::on_gradient, *leaf, false);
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
    if (g.defined() && condition_.defined()) g = where(condition_, g, 0);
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
