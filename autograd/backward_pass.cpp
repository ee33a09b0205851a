#include <spool/autograd/backward_pass.h>
#include <spool/core/recorder.h>
#include <spool/ops/compare.h>

namespace spool::detail {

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
    if (!leaf->grad.defined()) {
      leaf->grad = owned_gradient(std::move(g), leaf->alias);
    } else if (g.defined()) {
      accumulate(leaf->grad, std::move(g));
    }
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
