#pragma once

#include <spool/core/tensor.h>

#include <string_view>

namespace spool {

/// A sum of products in Einstein's notation, such as "bij,bjk->bik", with NumPy's "..." and implicit output.
/// The operands are multiplied from left to right, so their order decides the cost.
Tensor einsum(std::string_view equation, const Tensors& operands);

}  // namespace spool
