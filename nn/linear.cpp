#include <spool/core/error.h>
#include <spool/nn/linear.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/matmul.h>

#include <cmath>

namespace spool::nn {

Linear::Linear(const LinearOptions& sizes, const TensorOptions& options) {
  const detail::OpScope scope("Linear");
  const double bound = sizes.in_features() > 0 ? 1 / std::sqrt(static_cast<double>(sizes.in_features())) : 0;
  const auto parameter = [&](IntArrayRef shape) -> Tensor {
    return empty(shape, options.requires_grad(false)).uniform_(-bound, bound).requires_grad_();
  };
  weight = parameter({sizes.out_features(), sizes.in_features()});
  if (sizes.bias()) bias = parameter(sizes.out_features());
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Tensors Linear::parameters() const { return bias.defined() ? Tensors{weight, bias} : Tensors{weight}; }

const Linear& Linear::to(const TensorOptions& options) const {
  detail::move_leaves(parameters(), options);
  return *this;
}

}  // namespace spool::nn
