#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/op.h>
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

/// Finds the joint norm of the gradients, and the factor that brings it down to the limit. Where a device has kernels
/// for whole lists, that takes two launches, and applying it one.
class Clipping {
 public:
  Tensor total;

  Clipping(const Tensors& parameters, double max_norm, double norm_type) : gradients_(gradients_of(parameters)) {
    if (!(max_norm >= 0 && norm_type > 0))
      fail(kName, "the limit ", max_norm, " or the order ", norm_type, " is out of range");
    if (norm_type == 2) find_list();
    if (!list_.empty()) {
      total = empty({}, gradients_[0].options().dtype(kFloat64));
      scale_ = empty_like(total);
      launch(KernelId::kNormOfList, dtype_,
             {kName, std::array{view_of(total), view_of(scale_)}, list_, NormLimit{max_norm, kLeastNorm}});
      return;
    }
    Tensors norms;
    for (const Tensor& g : gradients_)
      norms.push_back(norm(widened(g), norm_type).to(gradients_[0].device(), kFloat64));
    total = norms.empty() ? zeros({}, kFloat64) : norm(stack(norms), norm_type);
    const Tensor factor = max_norm / (total + kLeastNorm);
    scale_ = where(factor < 1, factor, 1);
  }

  void apply() const {
    if (list_.empty()) {
      for (const Tensor& g : gradients_) g.mul_(to(scale_, g.device()));
      return;
    }
    std::vector<const View*> inputs = list_;
    inputs.push_back(view_of(scale_));
    launch(KernelId::kScaleOfList, dtype_, {kName, list_, inputs, {}});
    for (const Tensor& g : gradients_) g.impl().storage->mark_written();
  }

 private:
  static constexpr const char* kName = "clip_grad_norm_";

  void find_list() {
    const auto fits = [&](const Tensor& g) {
      return g.device() == gradients_[0].device() && g.is_contiguous() && has_kernel(KernelId::kNormOfList, g);
    };
    if (!std::ranges::all_of(gradients_, fits)) return;
    for (const Tensor& g : gradients_) {
      check_writable(kName, g, {});
      list_.push_back(view_of(g));
      dtype_ = promote_types(dtype_, g.dtype());
    }
  }

  Tensors gradients_;
  std::vector<const View*> list_;  // of them all, or empty
  Dtype dtype_ = kFloat32;
  Tensor scale_;
};

}  // namespace

Tensor clip_gradients_(const Tensors& parameters, double max_norm, double norm_type) {
  const NoGradGuard off_the_tape;
  const OpScope scope("clip_gradients_");
  const Clipping clipping(parameters, max_norm, norm_type);
  clipping.apply();
  return clipping.total;
}

double clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
  const NoGradGuard off_the_tape;
  const OpScope scope("clip_grad_norm_");
  const Clipping clipping(parameters, max_norm, norm_type);
  const auto total = clipping.total.item<double>();
  if (error_if_nonfinite && !std::isfinite(total)) fail("clip_grad_norm_", "the norm of the gradients is ", total);
  if (total + kLeastNorm > max_norm) clipping.apply();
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
