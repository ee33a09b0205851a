// Transformations that record a function once, and run its ops in another way.
#pragma once

#include <spool/autograd/functional.h>

#include <optional>
#include <utility>

namespace spool {

struct VmapOptions {
  /// For each argument, the axis of its examples, or nothing if they all share it. By default, the first of each.
  std::vector<std::optional<int64_t>> in_dims{};
  /// Where the results get that axis.
  int64_t out_dim = 0;
};

/// `f` for each example of a batch, with the results stacked. Each call records `f` on one example, and runs those ops
/// on the whole batch. Each example draws its own random numbers.
ManyToManyFunction vmap(const ManyToManyFunction& f, const VmapOptions& options = {});
ManyToManyFunction vmap(const ManyToOneFunction& f, const VmapOptions& options = {});

/// From the carry and a slice of each of `xs`: the next carry, and what to stack.
using ScanStep = std::function<std::pair<Tensors, Tensors>(const Tensors& carry, const Tensors& x)>;

/// A loop along the first axis of `xs`, or of `length` steps. It gives the last carry and the stacked results. `step`
/// is called once, and the backward pass keeps only the carries. With `reverse` it goes from the last slice to the
/// first.
std::pair<Tensors, Tensors> scan(const ScanStep& step, const Tensors& carry, const Tensors& xs, bool reverse = false);
std::pair<Tensors, Tensors> scan(const ScanStep& step, const Tensors& carry, int64_t length);

/// `f(inputs)`, keeping none of its intermediate values: the backward pass runs the same ops again, with the same
/// random numbers. Gradients of any order reach the inputs, and the tensors that `f` closes over.
Tensor checkpoint(const ManyToOneFunction& f, const Tensors& inputs);
Tensors checkpoint(const ManyToManyFunction& f, const Tensors& inputs);

}  // namespace spool
