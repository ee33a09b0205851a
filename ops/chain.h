// The products that gradient functions are written in. A gradient of exactly zero stays zero through them,
// even where the slope is infinite or NaN. Each conjugates its second argument, as the chain rule needs.
#pragma once

#include <spool/core/tape.h>
#include <spool/core/tensor.h>

namespace spool::detail {

/// g conj(slope).
Tensor chain(const Tensor& g, const Tensor& slope);

/// g / conj(run).
Tensor chain_div(const Tensor& g, const Tensor& run);

/// a conj(b), where a zero on either side wins: for the product of two gradients.
Tensor product_or_zero(const Tensor& a, const Tensor& b);

using FusedGradient = Tensor (*)(const Tensor& x, const Tensor& g);

/// The gradient function of a fused op `first(x, g)` = g conj(f'(x)), given `second(x, g)` = g conj(f''(x)).
Gradients gradient_of_fused(const Context& e, const Tensor& gg, FusedGradient first, FusedGradient second);

}  // namespace spool::detail
