#include <spool/nn/layers.h>
#include <spool/ops/ops.h>

namespace spool {

Tensor detail::flattened(const Tensor& x, const nn::FlattenOptions& options) {
  return flatten(x, options.start_dim(), options.end_dim());
}

Tensor detail::unflattened(const Tensor& x, const nn::UnflattenOptions& options) {
  return unflatten(x, options.dim(), options.sizes());
}

namespace nn {

using namespace detail;

Embedding::Embedding(const EmbeddingOptions& settings) : options(settings) {
  const OpScope scope("Embedding");
  weight = randn({options.num_embeddings(), options.embedding_dim()});
  if (const std::optional<int64_t> row = options.padding_idx()) {
    weight[*row] = 0;
    padding_idx = *row < 0 ? *row + options.num_embeddings() : *row;
  }
  weight.requires_grad_();
}

Tensor Embedding::forward(const Tensor& indices) const {
  return naming_errors([&] { return embedding(weight, indices, padding_idx); });
}

std::string EmbeddingOptions::summary() const {
  return concat(num_embeddings_, ", ", embedding_dim_, padding_idx_ ? concat(", padding_idx=", *padding_idx_) : "");
}

std::string FlattenOptions::summary() const { return concat("start_dim=", start_dim_, ", end_dim=", end_dim_); }
std::string UnflattenOptions::summary() const { return concat(dim_, ", ", IntArrayRef(sizes_)); }

}  // namespace nn
}  // namespace spool
