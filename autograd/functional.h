// Derivatives of a function at a point. Each comes for a function of one tensor, and for one of several.
//
// A result that does not depend on an input gives zeros. Results are on the tape if anything that they depend on
// needs a gradient, so these nest, and can be trained through; use NoGradGuard where that is not wanted.
#pragma once

#include <spool/core/tensor.h>

#include <concepts>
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

/// `cost`, which gives one real number, as a function that gives that and then its gradient by each input.
ManyToManyFunction value_and_grad(const ManyToOneFunction& cost);

namespace detail {

/// The same function, of and to lists. `op` names the caller if it is empty.
ManyToManyFunction of_lists(const char* op, const UnaryFunction& f);
ManyToManyFunction of_lists(const char* op, const ManyToOneFunction& f);

/// `[output][input]`.
std::vector<Tensors> jacobian_blocks(const ManyToManyFunction& f, const Tensors& xs);
std::vector<Tensors> hessian_blocks(const ManyToOneFunction& f, const Tensors& xs);

}  // namespace detail

// The point's type chooses among these, so `f` may be a generic lambda. They take real tensors only.

/// With the axes of the output and then those of the input; for several, `[output][input]`. It goes by rows or by
/// columns, whichever are fewer, and finds many of them in each pass.
template <class F, std::same_as<Tensor> X>
Tensor jacobian(const F& f, const X& x) {
  return detail::jacobian_blocks(detail::of_lists("jacobian", UnaryFunction(f)), {x})[0][0];
}

template <class F>
auto jacobian(const F& f, const Tensors& xs) {
  if constexpr (std::convertible_to<decltype(f(xs)), Tensor>) {
    return Tensors(detail::jacobian_blocks(detail::of_lists("jacobian", ManyToOneFunction(f)), xs)[0]);
  } else {
    return detail::jacobian_blocks(f, xs);
  }
}

/// For a function that gives one real number; for several inputs, `[input][input]`.
template <class F, std::same_as<Tensor> X>
Tensor hessian(const F& f, const X& x) {
  const ManyToManyFunction of_list = detail::of_lists("hessian", UnaryFunction(f));
  return detail::hessian_blocks([&](const Tensors& xs) { return of_list(xs)[0]; }, {x})[0][0];
}

template <class F>
std::vector<Tensors> hessian(const F& f, const Tensors& xs) {
  return detail::hessian_blocks(f, xs);
}

}  // namespace spool
