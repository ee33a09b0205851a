#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/nn/utils.h>
#include <spool/ops/ops.h>

#include <cmath>

namespace spool::nn::utils {

using namespace detail;

namespace {

Tensors gradients_of(const Tensors& parameters) {
  Tensors found;
  for (const Tensor& parameter : parameters) {
    const Tensor g = parameter.grad();
    if (g.defined() && g.numel() > 0) found.push_back(g);
  }
  return found;
}

constexpr double kLeastNorm = 1e-6;  // as in LibTorch

Tensor joint_norm(const Tensors& gradients, double max_norm, double norm_type) {
  if (!(max_norm >= 0 && norm_type > 0))
    fail("clip_grad_norm_", "the limit ", max_norm, " or the order ", norm_type, " is out of range");
  if (gradients.empty()) return zeros({}, kFloat64);
  Tensors norms;
  for (const Tensor& g : gradients) norms.push_back(norm(widened(g), norm_type).to(gradients[0].device(), kFloat64));
  return norm(stack(norms), norm_type);
}

}  // namespace

Tensor clip_gradients_(const Tensors& parameters, double max_norm, double norm_type) {
  const NoGradGuard off_the_tape;
  const OpScope scope("clip_gradients_");
  const Tensors gradients = gradients_of(parameters);
  Tensor total = joint_norm(gradients, max_norm, norm_type);
  const Tensor factor = max_norm / (total + kLeastNorm);
  const Tensor scale = where(factor < 1, factor, 1);
  for (const Tensor& g : gradients) g.mul_(to(scale, g.device()));
  return total;
}

double clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
  const NoGradGuard off_the_tape;
  const OpScope scope("clip_grad_norm_");
  const Tensors gradients = gradients_of(parameters);
  const auto total = joint_norm(gradients, max_norm, norm_type).item<double>();
  if (error_if_nonfinite && !std::isfinite(total)) fail("clip_grad_norm_", "the norm of the gradients is ", total);
  const double factor = max_norm / (total + kLeastNorm);
  for (const Tensor& g : factor < 1 ? gradients : Tensors()) g.mul_(factor);
  return total;
}

void clip_grad_value_(const Tensors& parameters, double clip_value) {
  const NoGradGuard off_the_tape;
  const OpScope scope("clip_grad_value_");
  if (!(clip_value >= 0)) fail("clip_grad_value_", "the limit is ", clip_value, ", and not 0 or more");
  for (const Tensor& g : gradients_of(parameters)) g.clamp_(-clip_value, clip_value);
}

Tensor parameters_to_vector(const Tensors& parameters) {
  const OpScope scope("parameters_to_vector");
  Tensors parts;
  for (const Tensor& parameter : parameters) parts.push_back(flatten(parameter));
  return cat(parts);
}

void vector_to_parameters(const Tensor& vector, const Tensors& parameters) {
  const NoGradGuard off_the_tape;
  const OpScope scope("vector_to_parameters");
  std::vector<int64_t> sizes;
  int64_t total = 0;
  for (const Tensor& parameter : parameters) total += sizes.emplace_back(parameter.numel());
  if (vector.sizes() != Shape{total})
    fail("vector_to_parameters", "a vector of shape ", vector.sizes(), " does not fit ", total, " elements");
  const Tensors parts = split(vector, sizes);
  for (size_t k = 0; k < parts.size(); ++k) parameters[k].copy_(reshape(parts[k], parameters[k].sizes()));
}

}  // namespace spool::nn::utils
