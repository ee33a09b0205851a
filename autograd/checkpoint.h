#pragma once

#include <spool/core/tensor.h>

#include <functional>

namespace spool {

/// `f(inputs)`, keeping none of its intermediate values: the backward pass calls `f` again, with the same random
/// numbers. Gradients of any order reach the inputs, and the tensors that `f` closes over.
///
/// `f` is copied, and what it refers to must last until the backward pass.
Tensor checkpoint(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs);
Tensors checkpoint(const std::function<Tensors(const Tensors&)>& f, const Tensors& inputs);

}  // namespace spool
