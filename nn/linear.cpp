#include <spool/core/error.h>
#include <spool/nn/linear.h>
#include <spool/ops/creation.h>
#include <spool/ops/matmul.h>

#include <cmath>

namespace spool::nn {

std::string LinearOptions::summary() const {
  return detail::concat(in_features_, ", ", out_features_, bias_ ? "" : ", bias=false");
}

Linear::Linear(const LinearOptions& sizes, const TensorOptions& kind) : options(sizes) {
  const detail::OpScope scope("Linear");
  weight = detail::initial_weights({sizes.out_features(), sizes.in_features()}, sizes.in_features(), kind);
  if (sizes.bias()) bias = detail::initial_weights(sizes.out_features(), sizes.in_features(), kind);
}

Tensor Linear::forward(const Tensor& x) const {
  return naming_errors([&] { return linear(x, weight, bias); });
}

}  // namespace spool::nn

spool::Tensor spool::detail::initial_weights(IntArrayRef shape, int64_t fan_in, const TensorOptions& options) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return empty(shape, options.requires_grad(false)).uniform_(-bound, bound).requires_grad_();
}
