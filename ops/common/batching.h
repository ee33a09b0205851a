// How an op runs on a batch of examples, for `vmap`. A batched tensor has the examples along its first axis.
#pragma once

#include <spool/core/op.h>

namespace spool::detail {

/// A call as it was recorded for one example, some of whose inputs now hold a batch.
struct Batch {
  const Call& call;
  const std::vector<bool>& is_batched;  // for each input
  int64_t size;

  bool has(size_t input) const { return is_batched[input]; }
  /// That of one example.
  Shape shape_of(size_t input) const;
  /// `shape`, with the examples in front.
  Shape of(Shape shape) const;

  /// The input as a batch. One that the examples share is repeated, by a view.
  Tensor whole(size_t input) const;
  Tensors wholes() const;
  /// The input, so that it broadcasts against batches of examples with `rank` axes.
  Tensor aligned(size_t input, int64_t rank) const;
  /// `whole`, with the examples joined to its own first axis.
  Tensor folded(size_t input) const;

  /// The same op on other inputs.
  Tensors again(const Tensors& inputs, const Attributes& attributes, const Shape& shape) const;
  Tensors again(const Tensors& inputs) const { return again(inputs, call.attributes, of(*call.shape)); }
  /// The same on `wholes`. It borrows the batches, so an op that takes over the memory of a sum still can.
  Tensors on_wholes(const Attributes& attributes) const;
};

/// The op's outputs for the batch, by its own rule or that of its kind. The caller reshapes and casts them to fit.
Tensors run_batched(const Batch& batch);

}  // namespace spool::detail
