#include <spool/core/grad_mode.h>
#include <spool/ops/chain.h>
#include <spool/ops/ops.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>

namespace spool {

using namespace detail;

namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor with_dense_rows(const Tensor& x) { return x.size(-1) == 1 || x.stride(-1) == 1 ? x : contiguous(x); }

bool is_fused(const Tensor& query, const Tensor& value) {
  return has_kernel(KernelId::kAttention, query) && query.numel() > 0 && value.numel() > 0;
}

void run(KernelId kernel, const Tensors& outputs, const Tensors& inputs, const Attributes& attributes) {
  std::vector<const View*> views;
  for (const Tensors* list : {&outputs, &inputs}) {
    for (const Tensor& each : *list) views.push_back(view_of(each));
  }
  launch(kernel, inputs[0].dtype(),
         {"attention", Views(views).first(outputs.size()), Views(views).subspan(outputs.size()), attributes});
}

Tensor weights_of(const Tensors& in, const Attributes& attributes) {
  return attention_weights(in[0], in[1], in.size() > 3 ? in[3] : Tensor(), attributes.ints[0] != 0,
                           attributes.reals[0]);
}

/// Of (query, key, value) with one batch shape, and perhaps a mask to add. All have dense rows.
constexpr Op kAttention{
    .name = "attention",
    .forward =
        [](const Call& call) {
          Tensors in;
          for (const Input& each : call.inputs) in.push_back(*each);
          if (!is_fused(in[0], in[2])) return matmul(weights_of(in, call.attributes), in[2]);
          Shape shape = in[0].sizes();
          shape[shape.rank() - 1] = in[2].size(-1);
          Tensor result = empty(shape, in[0].options());
          run(KernelId::kAttention, {result}, in, call.attributes);
          return result;
        },
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      Tensors in;
      for (size_t k = 0; k < e.input_count(); ++k) in.push_back(e.input(k));
      if (!GradMode::is_enabled() && is_fused(in[0], in[2]) && (in.size() == 3 || !e.needs(3))) {
        const Tensors out{empty_like(in[0]), empty_like(in[1]), empty_like(in[2])};
        in.insert(in.begin(), with_dense_rows(g));
        run(KernelId::kAttentionGrad, out, in, e.attributes());
        return {out[0], out[1], out[2], Tensor()};
      }
      const Tensor weights = weights_of(in, e.attributes());
      const Tensor by_weight = matmul(g, mT(in[2]));
      const Tensor centred = by_weight - sum(product_or_zero(by_weight, weights), -1, true);
      const Tensor by_score = product_or_zero(centred - sum(product_or_zero(centred, weights), -1, true), weights);
      const double scale = e.attributes().reals[0];
      return {matmul(by_score, in[1]) * scale, matmul(mT(by_score), in[0]) * scale, matmul(mT(weights), g), by_score};
    },
};

Shape batch_of(const Tensor& x) { return Shape(std::vector(x.sizes().begin(), x.sizes().end() - 2)); }

Shape stacked(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace

OpList detail::attention_ops() { return {&kAttention}; }

Tensor detail::attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, bool is_causal,
                                 double scale) {
  Tensor scores = matmul(query * scale, mT(key));
  if (mask.defined()) scores = scores + mask;
  if (is_causal)
    scores = where(tril(ones({query.size(-2), key.size(-2)}, query.options().dtype(kBool))), scores, kHidden);
  if (!mask.defined()) return softmax(scores, -1);
  const Tensor is_blind = all(scores == kHidden, -1, true);
  return where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale) {
  constexpr const char* kName = "scaled_dot_product_attention";
  const OpScope scope(kName);
  if (std::min({query.dim(), key.dim(), value.dim()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail(kName, "shapes ", query.sizes(), ", ", key.sizes(), " and ", value.sizes(),
         " are not [..., L, E], [..., S, E] and [..., S, V]");
  }
  if (!query.is_floating_point() || key.dtype() != query.dtype() || value.dtype() != query.dtype()) {
    fail(kName, "dtypes ", query.dtype(), ", ", key.dtype(), " and ", value.dtype(), " are not one floating dtype");
  }
  const Shape batch = broadcast_shapes(kName, batch_of(query), broadcast_shapes(kName, batch_of(key), batch_of(value)));
  Tensors in;
  for (const Tensor& each : {query, key, value}) {
    const Tensor rows = with_dense_rows(widened(each));
    in.push_back(batch_of(each) == batch ? rows : expand(rows, stacked(batch, each.size(-2), each.size(-1))));
  }
  if (attn_mask.defined()) {
    const Shape scores = stacked(batch, query.size(-2), key.size(-2));
    if (broadcast_shapes(kName, scores, attn_mask.sizes()) != scores ||
        !(attn_mask.dtype() == kBool || attn_mask.is_floating_point())) {
      fail(kName, "a mask that is ", attn_mask.dtype(), " ", attn_mask.sizes(), " does not fit scores of shape ",
           scores);
    }
    const Tensor added = attn_mask.dtype() == kBool ? where(attn_mask, zeros({}, in[0].options()), kHidden)
                                                    : to(attn_mask, in[0].dtype());
    in.push_back(with_dense_rows(expand(added, broadcast_shapes(kName, added.sizes(), {key.size(-2)}))));
  }
  const double factor = scale.value_or(1 / std::sqrt(std::max(static_cast<double>(query.size(-1)), 1.0)));
  const Attributes attributes{{is_causal ? 1 : 0}, {factor}};
  if (dropout_p != 0) return narrowed(matmul(dropout(weights_of(in, attributes), dropout_p), in[2]), query);
  return narrowed(call_op({kAttention, std::vector<Input>(in.begin(), in.end()), attributes}), query);
}

}  // namespace spool
