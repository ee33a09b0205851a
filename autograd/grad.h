#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool::autograd {

/// The gradients of `outputs` with respect to `inputs`, which need not be leaves. No `grad()` is changed.
///
/// `grad_outputs` holds a seed of its shape for each output; a real output of one element needs none.
/// Saved values are freed on the way unless `retain_graph`, which defaults to `create_graph`. With `create_graph`
/// the results are on the tape. An input that the outputs do not use is an error, or with `allow_unused` undefined.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs = {},
             std::optional<bool> retain_graph = {}, bool create_graph = false, bool allow_unused = false);

/// Adds the gradients of `outputs` to `grad()` of every leaf that they use. After an error, none has changed.
void backward(const Tensors& outputs, const Tensors& grad_outputs = {}, std::optional<bool> retain_graph = {},
              bool create_graph = false);

}  // namespace spool::autograd

namespace spool::detail {

/// As `grad`, but it keeps the graph, passes over outputs that are off the tape or have no seed, and gives zeros for
/// an input that the rest do not use.
Tensors pull_back(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs, bool create_graph);

}  // namespace spool::detail
