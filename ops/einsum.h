#pragma once

#include <spool/core/tensor.h>

#include <string_view>

namespace spool {

/// A sum of products in Einstein's notation, such as "bij,bjk->bik", with NumPy's "..." and implicit output.
/// It chooses a cheap order in which to multiply the operands.
Tensor einsum(std::string_view equation, const Tensors& operands);

}  // namespace spool
