#include <spool/nn/functional.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool::nn::functional {

Tensor normalize(const Tensor& x, const NormalizeFuncOptions& options) {
  const detail::OpScope scope("normalize");
  const Tensor wide = detail::widened(x);  // float16 would round eps to 0
  return detail::narrowed(wide / clamp_min(norm(wide, options.p(), options.dim(), true), options.eps()), x);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineSimilarityFuncOptions& options) {
  return spool::cosine_similarity(a, b, options.dim(), options.eps());
}

Tensor layer_norm(const Tensor& x, const LayerNormFuncOptions& options) {
  return spool::layer_norm(x, options.normalized_shape(), options.weight(), options.bias(), options.eps());
}

Tensor group_norm(const Tensor& x, const GroupNormFuncOptions& options) {
  return spool::group_norm(x, options.num_groups(), options.weight(), options.bias(), options.eps());
}

}  // namespace spool::nn::functional
