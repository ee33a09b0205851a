// Derivatives of a function at a point. Each comes for a function of one tensor, and for one of several.
//
// A result that does not depend on an input gives zeros. Results are on the tape if anything that they depend on
// needs a gradient, so these nest, and can be trained through; use NoGradGuard where that is not wanted.
#pragma once

#include <spool/core/tensor.h>

#include <functional>

namespace spool {

using UnaryFunction = std::function<Tensor(const Tensor&)>;
using ManyToOneFunction = std::function<Tensor(const Tensors&)>;
using ManyToManyFunction = std::function<Tensors(const Tensors&)>;

/// v' J: the gradient for each input, given a seed `v` of the shape of each output.
Tensor vjp(const UnaryFunction& f, const Tensor& x, const Tensor& v);
Tensors vjp(const ManyToOneFunction& f, const Tensors& xs, const Tensor& v);
Tensors vjp(const ManyToManyFunction& f, const Tensors& xs, const Tensors& vs);

/// J v: how each output moves as the inputs move along `v`. It differentiates the backward pass.
Tensor jvp(const UnaryFunction& f, const Tensor& x, const Tensor& v);
Tensor jvp(const ManyToOneFunction& f, const Tensors& xs, const Tensors& vs);
Tensors jvp(const ManyToManyFunction& f, const Tensors& xs, const Tensors& vs);

/// H v, for a function that gives one real number.
Tensor hvp(const UnaryFunction& f, const Tensor& x, const Tensor& v);
Tensors hvp(const ManyToOneFunction& f, const Tensors& xs, const Tensors& vs);

/// With the axes of the output and then those of the input; for several, `[output][input]`. It takes one pass for
/// each row or for each column, whichever are fewer. Real tensors only.
Tensor jacobian(const UnaryFunction& f, const Tensor& x);
Tensors jacobian(const ManyToOneFunction& f, const Tensors& xs);
std::vector<Tensors> jacobian(const ManyToManyFunction& f, const Tensors& xs);

/// For a function that gives one real number; for several inputs, `[input][input]`. Real tensors only.
Tensor hessian(const UnaryFunction& f, const Tensor& x);
std::vector<Tensors> hessian(const ManyToOneFunction& f, const Tensors& xs);

namespace detail {

/// The same function, of and to lists. `op` names the caller if it is empty.
ManyToManyFunction of_lists(const char* op, const UnaryFunction& f);
ManyToManyFunction of_lists(const char* op, const ManyToOneFunction& f);

}  // namespace detail
}  // namespace spool
