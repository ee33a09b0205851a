// Layers that look up or reshape, and do no arithmetic.
#pragma once

#include <spool/nn/layer.h>

namespace spool::nn {

class EmbeddingOptions {
 public:
  EmbeddingOptions(int64_t num_embeddings, int64_t embedding_dim)
      : num_embeddings_(num_embeddings), embedding_dim_(embedding_dim) {}
  std::string summary() const;

  SPOOL_OPTION(int64_t, num_embeddings);
  SPOOL_OPTION(int64_t, embedding_dim);
  SPOOL_OPTION(std::optional<int64_t>, padding_idx);
};

struct Embedding : Module<Embedding> {
  EmbeddingOptions options;
  Tensor weight;
  int64_t padding_idx = -1;  // a row that starts at zero, and gets no gradient

  explicit Embedding(const EmbeddingOptions& settings);
  Embedding(int64_t num_embeddings, int64_t embedding_dim)
      : Embedding(EmbeddingOptions(num_embeddings, embedding_dim)) {}

  Tensor forward(const Tensor& indices) const;
  void members(Members& add) { add("weight", weight); }
};
using EmbeddingImpl = Embedding;

class FlattenOptions {
 public:
  std::string summary() const;
  SPOOL_OPTION(int64_t, start_dim, 1);
  SPOOL_OPTION(int64_t, end_dim, -1);
};

class UnflattenOptions {
 public:
  UnflattenOptions(int64_t dim, Extents sizes) : dim_(dim), sizes_(std::move(sizes)) {}
  std::string summary() const;
  SPOOL_OPTION(int64_t, dim);
  SPOOL_OPTION(Extents, sizes);
};

}  // namespace spool::nn

namespace spool::detail {
inline Tensor unchanged(const Tensor& x) { return x; }
Tensor flattened(const Tensor& x, const nn::FlattenOptions& options);
Tensor unflattened(const Tensor& x, const nn::UnflattenOptions& options);
}  // namespace spool::detail

namespace spool::nn {

SPOOL_LAYER(Identity, PlainLayer, detail::unchanged);
SPOOL_LAYER(Flatten, FunctionLayer, FlattenOptions, detail::flattened);
SPOOL_LAYER(Unflatten, FunctionLayer, UnflattenOptions, detail::unflattened);

}  // namespace spool::nn
