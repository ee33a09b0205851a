#include <spool/nn/activations.h>
#include <spool/ops/ops.h>

namespace spool::nn {

using namespace detail;

namespace {

template <class Function>
Tensor applied(const char* op, const Tensor& x, bool is_in_place, const Function& function) {
  const OpScope scope(op);
  if (!is_in_place) return function(x);
  return detail::in_place(op, x, {}, [&](const Tensors& before) { return function(before[0]); });
}

}  // namespace

Tensor functional::relu(const Tensor& x, const ReLUOptions& options) {
  return applied("relu", x, options.inplace(), [](const Tensor& in) { return spool::relu(in); });
}

Tensor functional::relu6(const Tensor& x, const ReLU6Options& options) {
  return applied("relu6", x, options.inplace(), [](const Tensor& in) { return spool::relu6(in); });
}

Tensor functional::leaky_relu(const Tensor& x, const LeakyReLUOptions& options) {
  return applied("leaky_relu", x, options.inplace(),
                 [&](const Tensor& in) { return spool::leaky_relu(in, options.negative_slope()); });
}

Tensor functional::elu(const Tensor& x, const ELUOptions& options) {
  return applied("elu", x, options.inplace(), [&](const Tensor& in) { return spool::elu(in, options.alpha()); });
}

Tensor functional::gelu(const Tensor& x, const GELUOptions& options) { return spool::gelu(x, options.approximate()); }
Tensor functional::glu(const Tensor& x, const GLUOptions& options) { return spool::glu(x, options.dim()); }

Tensor functional::softplus(const Tensor& x, const SoftplusOptions& options) {
  return spool::softplus(x, options.beta(), options.threshold());
}

Tensor functional::softmax(const Tensor& x, const SoftmaxOptions& options) { return x.softmax(options.dim()); }
Tensor functional::log_softmax(const Tensor& x, const SoftmaxOptions& options) { return x.log_softmax(options.dim()); }

Tensor functional::dropout(const Tensor& x, const DropoutFuncOptions& options) {
  return applied("dropout", x, options.inplace() && options.training() && options.p() != 0,
                 [&](const Tensor& in) { return spool::dropout(in, options.p(), options.training()); });
}

Tensor functional::dropout2d(const Tensor& x, const DropoutFuncOptions& options) {
  const OpScope scope("dropout2d");
  if (x.dim() < 2) fail("dropout2d", "shape ", x.sizes(), " is not [N, C, ...]");
  if (!options.training() || options.p() == 0) return spool::dropout(x, options.p(), false);
  Shape channels{x.size(0), x.size(1)};
  while (std::ssize(channels) < x.dim()) channels.push_back(1);
  const Tensor factors = spool::dropout(ones(channels, x.options().requires_grad(false)), options.p());
  return options.inplace() ? x.mul_(factors) : x * factors;
}

PReLU::PReLU(const PReLUOptions& settings) : options(settings) {
  const OpScope scope("PReLU");
  weight = full({options.num_parameters()}, options.init()).requires_grad_();
}

Tensor PReLU::forward(const Tensor& x) const {
  return naming_errors([&] { return prelu(x, weight); });
}

std::string LeakyReLUOptions::summary() const { return concat("negative_slope=", negative_slope_); }
std::string ELUOptions::summary() const { return concat("alpha=", alpha_); }
std::string GELUOptions::summary() const { return "approximate=" + approximate_; }
std::string SoftplusOptions::summary() const { return concat("beta=", beta_, ", threshold=", threshold_); }
std::string SoftmaxOptions::summary() const { return concat("dim=", dim_); }
std::string GLUOptions::summary() const { return concat("dim=", dim_); }
std::string PReLUOptions::summary() const { return concat(num_parameters_); }
std::string DropoutOptions::summary() const { return concat("p=", p_); }

}  // namespace spool::nn
