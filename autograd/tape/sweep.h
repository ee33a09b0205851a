#pragma once

#include <spool/core/tape.h>

#include <cstdint>
#include <vector>

namespace spool::detail {

/// The same values behind an entry that nothing else has yet: a view if `x` is on the tape, and else a new leaf.
Tensor with_own_entry(const Tensor& x);

/// Whether the tape leads from one of `outputs` to one of `inputs`.
bool reaches(const char* caller, Tensors outputs, const Tensors& inputs);

/// One pass back through the tape. All its state is its own, so threads can sweep graphs that share entries.
class Sweep {
 public:
  /// Finds the entries that `outputs` reach, down to those numbered `lowest`. `caller` is for messages.
  Sweep(const char* caller, const Tensors& outputs, uint64_t lowest);

  /// Asks for the gradient at an edge. Returns its place, or -1 if the outputs do not reach it.
  int32_t want(const Edge& edge);

  struct WantedLeaf {
    std::shared_ptr<Leaf> leaf;
    int32_t place;
  };
  /// Asks for the gradient of every leaf that the outputs reach.
  std::vector<WantedLeaf> want_leaves();

  /// How many leaves the outputs reach, with those that no handle holds any more.
  int64_t count_leaves() const;

  /// Computes the gradients that were asked for, and no others. Whether they are recorded is up to GradMode.
  /// `on_complete` is told of a leaf's place as soon as nothing more will be added there.
  void run(const Tensors& seeds, bool retain_graph, const std::function<void(int32_t)>& on_complete = nullptr);

  /// Undefined stands for zero.
  Tensor& gradient(int32_t place) { return gradients_[place]; }

 private:
  struct Node {
    Entry* entry;
    int32_t first_input;  // in sources_ and targets_
    int32_t first_place;  // in gradients_: one for each output
    int32_t users = 0;    // of a leaf: how many are still to pass it a gradient
    bool wanted = false;  // one of its own gradients was asked for
    bool passes = false;  // its inputs lead to one that was
    bool is_steep = false;
    bool has_steep_below = false;  // among the ops that its results will go through
  };

  size_t bucket_of(const Entry* entry) const;
  int32_t node_of(Entry* entry);
  int32_t place_of(const Edge& edge) const;
  void plan();
  Dtype sum_dtype(int32_t place, Dtype dtype) const;
  void sow(const Tensors& seeds, bool are_marked);
  void complete(const Node& node);
  void run_hooks(const Node& node);
  bool add_through_views(const Node& node);
  Gradients gradients_of_inputs(const Node& node);
  void pass_back(const Node& node);
  template <class Visit>
  void for_each_leaf_of(const Node& node, const Visit& visit);

  const char* caller_;
  const Tensors& outputs_;
  std::vector<Node> nodes_;
  std::vector<int32_t> buckets_;  // an open hash table of nodes by entry
  std::vector<int32_t> sources_;  // for each input of each node, its node or -1
  std::vector<int32_t> targets_;  // and the place for its gradient, or -1 if that is not needed
  std::vector<int32_t> order_;    // the nodes that pass gradients on, first to last
  std::vector<int32_t> terms_;    // for each place, how many gradients may be added there
  int32_t places_ = 0;
  bool wants_all_leaves_ = false;
  bool marks_all_ = false;  // whether the results will be read by more than this sweep
  Tensors gradients_;
};

/// total += term, in place if nobody could tell.
void accumulate(Tensor& total, Tensor term);

/// A gradient that the user may change freely: dense, and shared with no seed and no other gradient.
Tensor owned_gradient(Tensor g, const Tensor& like);

/// A seed of its dtype for each output, which is 1 where none is given.
Tensors checked_seeds(const char* caller, const Tensors& outputs, const Tensors& given);

/// A sweep that adds to the `grad()` of every leaf that it reaches.
class BackwardPass {
 public:
  /// The outputs must be on the tape, and must outlive it.
  explicit BackwardPass(const Tensors& outputs);

  std::span<const Sweep::WantedLeaf> leaves() const { return leaves_; }

  /// Without `on_complete` the leaves change only at the end, so none has after an error. With it, each gets its
  /// gradient as early as it can.
  void run(const Tensors& seeds, bool retain_graph, const std::function<void(const Leaf&)>& on_complete = nullptr);

 private:
  Sweep sweep_;
  std::vector<Sweep::WantedLeaf> leaves_;  // by place
};

}  // namespace spool::detail
