#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// softmax(scale query key' + mask) value, for [..., L, E], [..., S, E] and [..., S, V]. The scale is 1 / sqrt(E) by
/// default. A mask of bools is true where a query may look; with `is_causal`, query i may look at keys up to i alone.
/// A query that may look at nothing gives zeros. Unless there is dropout, the weights are not kept for the gradient.
/// With `enable_gqa`, the axis before those counts heads, and a run of the query's heads shares each key and value.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask = {}, double dropout_p = 0, bool is_causal = false,
                                    std::optional<double> scale = {}, bool enable_gqa = false);

namespace detail {

/// The softmax in that, for a mask that is added, or undefined.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, bool is_causal, double scale);

}  // namespace detail
}  // namespace spool
