#pragma once

#include <spool/autograd/sweep.h>

namespace spool::detail {

/// A sweep that adds to the `grad()` of every leaf that it reaches.
class BackwardPass {
 public:
  /// The outputs must be on the tape, and must outlive it.
  explicit BackwardPass(const Tensors& outputs);

  std::span<const Sweep::WantedLeaf> leaves() const { return leaves_; }

  /// Where that 0-d bool is false, the pass adds zeros whatever it computes.
  void keep_only_if(Tensor condition) { condition_ = std::move(condition); }

  /// Without `on_complete` the leaves change only at the end, so none has after an error. With it, each gets its
  /// gradient as early as it can.
  void run(const Tensors& seeds, bool retain_graph, const std::function<void(const Leaf&)>& on_complete = nullptr);

 private:
  Tensor condition_;
  Sweep sweep_;
  std::vector<Sweep::WantedLeaf> leaves_;  // by place
};

}  // namespace spool::detail
