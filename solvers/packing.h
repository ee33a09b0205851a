// Lists of tensors as the flat float64 vectors that the solvers work on, and derivatives in that form.
#pragma once

#include <spool/autograd/functional.h>
#include <spool/core/tape.h>

namespace spool::detail::solvers {

using Vector = std::vector<double>;
using Mask = std::vector<bool>;

/// The elements as a float64 vector on the CPU, and back again.
Tensor flat(const Tensor& x);
Tensor shaped(const Tensor& values, const OutputType& type);

/// `all` with `first` in the place of its leading tensors.
Tensors replaced(Tensors all, const Tensors& first);
Tensors joined(Tensors first, const Tensors& second);
Tensors selected(const Tensors& all, const Mask& mask);
/// All of them in one flat vector, and that vector cut into the shapes of the inputs in `mask`, with gaps for the rest.
Tensor packed(const Tensors& parts);
Tensors unpacked(const Tensor& values, const Tensors& inputs, const Mask& mask);
std::string key_of(const char* name, const Mask& mask);

/// v' J and J v, by the inputs in `mask`. The gradients are packed, and so are the directions.
Tensor pull(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& seed);
Tensor push(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& directions);
/// By that one input.
Tensor jacobian_by(const ManyToOneFunction& f, const Tensors& inputs, size_t which);
Mask only(size_t which, size_t count);

/// The largest magnitude, or NaN if there is one.
double largest(const Tensor& x);
/// The first few elements, for a message.
std::string position_of(const Tensor& x);
/// Numbers near 1 and -1 with no pattern, and the same each time.
Tensor scattered_like(const Tensor& x);

}  // namespace spool::detail::solvers
