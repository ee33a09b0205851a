#pragma once

#include <spool/nn/linear.h>

namespace spool::nn {

class MultiheadAttentionOptions {
 public:
  MultiheadAttentionOptions(int64_t embed_dim, int64_t num_heads) : embed_dim_(embed_dim), num_heads_(num_heads) {}

  std::string summary() const;

  SPOOL_OPTION(int64_t, embed_dim);
  SPOOL_OPTION(int64_t, num_heads);
  SPOOL_OPTION(double, dropout, 0);
  SPOOL_OPTION(bool, bias, true);
  /// Inputs are [N, L, E], not LibTorch's [L, N, E].
  SPOOL_OPTION(bool, batch_first, false);
  /// A token looks at none after it.
  SPOOL_OPTION(bool, is_causal, false);
};

/// An input may also be [L, E], with no batch.
struct MultiheadAttention : Module<MultiheadAttention> {
  MultiheadAttentionOptions options;
  Tensor in_proj_weight, in_proj_bias;  // of the queries, the keys and the values, in that order
  Linear out_proj;

  explicit MultiheadAttention(const MultiheadAttentionOptions& settings);
  MultiheadAttention(int64_t embed_dim, int64_t num_heads)
      : MultiheadAttention(MultiheadAttentionOptions(embed_dim, num_heads)) {}

  /// The result, and if they are needed, the weights. `key_padding_mask` is [N, S], and `attn_mask` is [L, S] or
  /// [N heads, L, S]. A mask is added to the scores, or as bools, is true where a query may not look.
  std::tuple<Tensor, Tensor> forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const Tensor& key_padding_mask = {}, bool need_weights = true,
                                     const Tensor& attn_mask = {}, bool average_attn_weights = true) const;
  /// A sequence's attention to itself.
  Tensor forward(const Tensor& x) const { return std::get<0>(forward(x, x, x, {}, false)); }

  void members(Members& add) {
    add("in_proj_weight", in_proj_weight)("in_proj_bias", in_proj_bias)("out_proj", out_proj);
  }
};
using MultiheadAttentionImpl = MultiheadAttention;

}  // namespace spool::nn
