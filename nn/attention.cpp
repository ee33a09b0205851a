#include <spool/core/error.h>
#include <spool/nn/attention.h>
#include <spool/ops/ops.h>

#include <cmath>

namespace spool::nn {

using namespace detail;

namespace {

constexpr const char* kName = "MultiheadAttention";

/// As numbers to add, with the shape `wanted`. It must have the shape `given`.
Tensor added_mask(const Tensor& mask, const Shape& given, const Shape& wanted, const TensorOptions& options) {
  if (mask.sizes() != given) fail(kName, "a mask has shape ", mask.sizes(), ", not ", given);
  if (mask.dtype() != kBool && !mask.is_floating_point()) fail(kName, "a mask has dtype ", mask.dtype());
  return reshape(mask.dtype() == kBool ? where(mask, -std::numeric_limits<double>::infinity(), zeros({}, options))
                                       : to(mask, options),
                 wanted);
}

}  // namespace

std::string MultiheadAttentionOptions::summary() const {
  return concat(embed_dim_, ", num_heads=", num_heads_, ", dropout=", dropout_,
                batch_first_ ? ", batch_first=true" : "", is_causal_ ? ", is_causal=true" : "");
}

MultiheadAttention::MultiheadAttention(const MultiheadAttentionOptions& settings)
    : options(settings), out_proj(LinearOptions(settings.embed_dim(), settings.embed_dim()).bias(settings.bias())) {
  const int64_t width = options.embed_dim();
  if (options.num_heads() < 1 || width < 1 || width % options.num_heads() != 0) {
    fail(kName, "a width of ", width, " does not divide into ", options.num_heads(), " heads");
  }
  const double bound = std::sqrt(6 / (4 * static_cast<double>(width)));  // Glorot and Bengio, 2010
  in_proj_weight = empty({3 * width, width}).uniform_(-bound, bound).requires_grad_();
  if (!options.bias()) return;
  in_proj_bias = zeros(3 * width).requires_grad_();
  out_proj.bias = zeros(width).requires_grad_();
}

std::tuple<Tensor, Tensor> MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                                       const Tensor& key_padding_mask, bool need_weights,
                                                       const Tensor& attn_mask, bool average_attn_weights) const try {
  const OpScope scope(kName);
  const int64_t width = options.embed_dim();
  const int64_t heads = options.num_heads();
  const bool has_batch = query.dim() == 3;
  const int64_t batch_axis = options.batch_first() ? 0 : 1;
  if ((!has_batch && query.dim() != 2) || key.dim() != query.dim() || key.sizes() != value.sizes() ||
      (has_batch && key.size(batch_axis) != query.size(batch_axis))) {
    fail(kName, "shapes ", query.sizes(), ", ", key.sizes(), " and ", value.sizes(), " are not sequences of one batch");
  }
  // To [N, heads, L, E / heads], as a view.
  const auto project = [&](const Tensor& x, int64_t part) {
    const Tensor bias = in_proj_bias.defined() ? narrow(in_proj_bias, 0, part * width, width) : Tensor();
    const Tensor y =
        linear(has_batch ? x : unsqueeze(x, batch_axis), narrow(in_proj_weight, 0, part * width, width), bias);
    return permute(view(y, {y.size(0), y.size(1), heads, width / heads}), {batch_axis, 2, 1 - batch_axis, 3});
  };
  const Tensor q = project(query, 0);
  const Tensor k = project(key, 1);
  const Tensor v = project(value, 2);

  const int64_t count = q.size(0);
  Tensor mask;
  if (attn_mask.defined()) {
    const Shape square{q.size(2), k.size(2)};
    mask = attn_mask.dim() == 2 ? added_mask(attn_mask, square, square, q.options())
                                : added_mask(attn_mask, {count * heads, square[0], square[1]},
                                             {count, heads, square[0], square[1]}, q.options());
  }
  if (key_padding_mask.defined()) {
    const Tensor padding = added_mask(key_padding_mask, has_batch ? Shape{count, k.size(2)} : Shape{k.size(2)},
                                      {count, 1, 1, k.size(2)}, q.options());
    mask = mask.defined() ? mask + padding : padding;
  }

  const double chance = is_training() ? options.dropout() : 0;
  Tensor weights;
  Tensor mixed;
  if (need_weights) {
    weights = dropout(attention_weights(q, k, mask, options.is_causal(), 1 / std::sqrt(static_cast<double>(q.size(3)))),
                      chance);
    mixed = matmul(weights, v);
    if (average_attn_weights) weights = mean(weights, 1);
    if (!has_batch) weights = squeeze(weights, 0);
  } else {
    mixed = scaled_dot_product_attention(q, k, v, mask, chance, options.is_causal());
  }
  const Tensor result =
      out_proj(flatten(options.batch_first() ? transpose(mixed, 1, 2) : permute(mixed, {2, 0, 1, 3}), 2));
  return {has_batch ? result : squeeze(result, batch_axis), weights};
} catch (Error& error) {
  add_path_to(error);
  throw;
}

}  // namespace spool::nn
