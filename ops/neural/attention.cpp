#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <numeric>

namespace spool {

using namespace detail;

namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor with_dense_rows(const Tensor& x) { return x.size(-1) == 1 || x.stride(-1) == 1 ? x : contiguous(x); }

std::vector<const View*> views_of(const Tensors& tensors) {
  std::vector<const View*> views;
  for (const Tensor& each : tensors) views.push_back(view_of(each));
  return views;
}

/// Whether the backend has kernels for these inputs, forward and back.
bool is_fused(const Tensors& in, const Attributes& attributes) {
  return in[0].numel() > 0 && in[2].numel() > 0 &&
         has_kernel(KernelId::kAttention, in[0].dtype(), {"attention", {}, views_of(in), attributes});
}

void run(KernelId kernel, const Tensors& outputs, const Tensors& inputs, const Attributes& attributes) {
  launch(kernel, inputs[0].dtype(), {"attention", views_of(outputs), views_of(inputs), attributes});
}

/// The softmax of each row, or zeros if a mask has hidden all of it.
Tensor weights_of_scores(const Tensor& scores, bool is_masked) {
  if (!is_masked) return softmax(scores, -1);
  const Tensor is_blind = all(scores == kHidden, -1, true);
  return where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
}

Tensor weights_of(const Tensors& in, const Attributes& attributes) {
  return attention_weights(in[0], in[1], in.size() > 3 ? in[3] : Tensor(), attributes.as<Attending>().is_causal,
                           attributes.as<Attending>().scale);
}

/// The gradient of the scores, from that of the weights.
Tensor through_softmax(const Tensor& weights, const Tensor& by_weight) {
  return softmax_grad(weights, by_weight, weights.dim() - 1);
}

Tensors all_widened(Tensors tensors) {
  for (Tensor& each : tensors) each = widened(each);
  return tensors;
}

/// Where no kernel suits: composed of other ops, off the tape, with the scores of one block of queries at a time.
class InBlocks {
 public:
  // The heads are made dense once, or each product would copy them.
  InBlocks(const Tensors& in, const Attributes& attributes)
      : scale_(attributes.as<Attending>().scale),
        query_(in[0] * scale_),
        key_(contiguous(in[1])),
        value_(contiguous(in[2])),
        mask_(in.size() > 3 ? in[3] : Tensor()) {
    const int64_t side = std::min(kQueries, query_.size(-2));
    if (attributes.as<Attending>().is_causal) is_visible_ = tril(ones({side, side}, query_.options().dtype(kBool)));
  }

  void attend(const Tensor& result) const {
    for_each_block(
        [&](const Block& block) { block.queries_of(result).copy_(matmul(weights_of(block), block.keys_of(value_))); });
  }

  Gradients gradients(const Tensor& seed) const {
    const Tensor g = contiguous(seed);
    const Tensor by_query = empty_like(query_);
    const Tensor by_key = zeros_like(key_);
    const Tensor by_value = zeros_like(value_);
    for_each_block([&](const Block& block) {
      const Tensor weights = weights_of(block);
      block.keys_of(by_value).add_(matmul(mT(weights), block.queries_of(g)));
      const Tensor by_score = through_softmax(weights, matmul(block.queries_of(g), mT(block.keys_of(value_))));
      block.queries_of(by_query).copy_(matmul(by_score, block.keys_of(key_)));
      block.keys_of(by_key).add_(matmul(mT(by_score), block.queries_of(query_)));
    });
    return {by_query.mul_(scale_), by_key, by_value, Tensor()};
  }

 private:
  static constexpr int64_t kQueries = 256;

  struct Block {
    int64_t first, count;
    int64_t seen;  // of the keys, from the first on

    Tensor queries_of(const Tensor& x) const { return narrow(x, -2, first, count); }
    Tensor keys_of(const Tensor& x) const { return narrow(x, -2, 0, seen); }
  };

  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (int64_t first = 0; first < query_.size(-2); first += kQueries) {
      const int64_t count = std::min(kQueries, query_.size(-2) - first);
      visit(Block{first, count, is_visible_.defined() ? std::min(key_.size(-2), first + count) : key_.size(-2)});
    }
  }

  Tensor weights_of(const Block& block) const {
    const Tensor scores = matmul(block.queries_of(query_), mT(block.keys_of(key_)));
    if (mask_.defined()) {
      const bool is_by_query = mask_.dim() > 1 && mask_.size(-2) > 1;
      scores.add_(narrow(is_by_query ? block.queries_of(mask_) : mask_, -1, 0, block.seen));
    }
    if (is_visible_.defined() && block.first < block.seen) {
      // The keys before the block's own are visible to all of it.
      const Tensor diagonal = slice(scores, -1, block.first);
      const Tensor is_visible = narrow(narrow(is_visible_, 0, 0, block.count), 1, 0, diagonal.size(-1));
      launch("attention", KernelId::kWhere, scores.dtype(), {view_of(diagonal)},
             {view_of(is_visible), view_of(diagonal), view_of(number("attention", kHidden, scores))});
    }
    return weights_of_scores(scores, mask_.defined());
  }

  double scale_;
  Tensor query_, key_, value_, mask_;
  Tensor is_visible_;  // among a block's own keys; undefined unless the attention is causal
};

/// With all the weights at once, by ops that have gradients of their own.
Gradients composed_gradients(const Tensors& in, const Tensor& g, const Attributes& attributes) {
  const Tensor weights = weights_of(in, attributes);
  const Tensor by_score = through_softmax(weights, matmul(g, mT(in[2])));
  const double scale = attributes.as<Attending>().scale;
  return {matmul(by_score, in[1]) * scale, matmul(mT(by_score), in[0]) * scale, matmul(mT(weights), g), by_score};
}

/// Of (query, key, value) with one batch shape, and perhaps a mask to add, which is never 16 bits wide. All have dense
/// rows. The three are 16 bits wide only if a kernel takes them so.
constexpr Op kAttention{
    .name = "attention",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          const Tensors in = tensors_of(call.inputs);
          Shape shape = in[0].sizes();
          shape[shape.rank() - 1] = in[2].size(-1);
          Tensor result = empty(shape, in[0].options());
          is_fused(in, call.attributes) ? run(KernelId::kAttention, {result}, in, call.attributes)
                                        : InBlocks(in, call.attributes).attend(result);
          return result;
        },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      Tensors in;
      for (size_t k = 0; k < e.input_count(); ++k) in.push_back(e.input(k));
      if (!takes_fused_gradient() || (in.size() > 3 && e.needs(3)))
        return composed_gradients(all_widened(in), widened(g), e.attributes());
      if (!is_fused(in, e.attributes())) return InBlocks(in, e.attributes()).gradients(g);
      const Tensors out{empty_like(in[0]), empty_like(in[1]), empty_like(in[2])};
      in.insert(in.begin(), with_dense_rows(g));
      run(KernelId::kAttentionGrad, out, in, e.attributes());
      return {out[0], out[1], out[2], Tensor()};
    },
    .batch =
        [](const Batch& batch) {
          Tensors in{batch.whole(0), batch.whole(1), batch.whole(2)};
          if (batch.call.inputs.size() > 3) in.push_back(batch.aligned(3, in[0].dim() - 1));
          for (Tensor& each : in) each = with_dense_rows(each);
          return batch.again(in);
        },
};

Shape batch_of(const Tensor& x) { return Shape(std::vector(x.sizes().begin(), x.sizes().end() - 2)); }

Shape stacked(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// The four, with the heads as [groups, heads in each], so that a key broadcasts to its queries without a copy.
Tensors in_groups(const char* op, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  const auto divides = [&](const Tensor& x) {
    return x.dim() > 2 && x.size(-3) > 0 && query.size(-3) % x.size(-3) == 0;
  };
  if (query.dim() < 3 || !divides(key) || !divides(value)) {
    fail(op, "the heads of shapes ", key.sizes(), " and ", value.sizes(), " do not divide those of shape ",
         query.sizes());
  }
  const int64_t groups = std::lcm(key.size(-3), value.size(-3));
  const auto shared = [&](const Tensor& x) {
    return unsqueeze(x.size(-3) == groups ? x : repeat_interleave(x, groups / x.size(-3), -3), -3);
  };
  const auto divided = [&](const Tensor& x) {
    if (!x.defined() || x.dim() < 3) return x;
    if (x.size(-3) == query.size(-3)) return unflatten(x, -3, {groups, x.size(-3) / groups});
    if (x.size(-3) != 1) fail(op, "a mask of shape ", x.sizes(), " does not fit the heads of shape ", query.sizes());
    return unsqueeze(x, -3);
  };
  return {divided(query), shared(key), shared(value), divided(mask)};
}

}  // namespace

OpList detail::attention_ops() { return {&kAttention}; }

Tensor detail::attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, bool is_causal,
                                 double scale) {
  Tensor scores = matmul(query * scale, mT(key));
  if (mask.defined()) scores = scores + mask;
  if (is_causal)
    scores = where(tril(ones({query.size(-2), key.size(-2)}, query.options().dtype(kBool))), scores, kHidden);
  return weights_of_scores(scores, mask.defined());
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& attn_mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale, bool enable_gqa) {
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
  if (enable_gqa) {
    const Tensors grouped = in_groups(kName, query, key, value, attn_mask);
    return flatten(
        scaled_dot_product_attention(grouped[0], grouped[1], grouped[2], grouped[3], dropout_p, is_causal, scale), -4,
        -3);
  }
  const Shape batch = broadcast_shapes(kName, batch_of(query), broadcast_shapes(kName, batch_of(key), batch_of(value)));
  const double factor = scale.value_or(1 / std::sqrt(std::max(static_cast<double>(query.size(-1)), 1.0)));
  const Attributes attributes = Attending{is_causal, factor};
  const auto with_one_batch = [&](Tensors tensors) {
    for (Tensor& each : tensors) {
      each = with_dense_rows(each);
      if (batch_of(each) != batch) each = expand(each, stacked(batch, each.size(-2), each.size(-1)));
    }
    return tensors;
  };
  Tensors in = with_one_batch({query, key, value});
  if (is_half(query.dtype()) && (dropout_p != 0 || !is_fused(in, attributes)))
    in = with_one_batch(all_widened({query, key, value}));
  if (attn_mask.defined()) {
    const Shape scores = stacked(batch, query.size(-2), key.size(-2));
    if (broadcast_shapes(kName, scores, attn_mask.sizes()) != scores ||
        !(attn_mask.dtype() == kBool || attn_mask.is_floating_point())) {
      fail(kName, "a mask that is ", attn_mask.dtype(), " ", attn_mask.sizes(), " does not fit scores of shape ",
           scores);
    }
    const Dtype dtype = compute_dtype(query.dtype());
    const Tensor added = attn_mask.dtype() == kBool ? where(attn_mask, zeros({}, query.options().dtype(dtype)), kHidden)
                                                    : to(attn_mask, dtype);
    in.push_back(with_dense_rows(expand(added, broadcast_shapes(kName, added.sizes(), {key.size(-2)}))));
  }
  if (dropout_p != 0) return narrowed(matmul(dropout(weights_of(in, attributes), dropout_p), in[2]), query);
  return narrowed(call_many(kAttention, in, attributes)[0], query);
}

}  // namespace spool
