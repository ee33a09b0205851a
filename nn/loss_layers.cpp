#include <spool/nn/loss_layers.h>
#include <spool/ops/arithmetic.h>

namespace spool::nn::functional {

Tensor mse_loss(const Tensor& input, const Tensor& target, const MSELossOptions& options) {
  return spool::mse_loss(input, target, options.reduction());
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const L1LossOptions& options) {
  return spool::l1_loss(input, target, options.reduction());
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  return spool::smooth_l1_loss(input, target, options.reduction(), options.beta());
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  return spool::huber_loss(input, target, options.reduction(), options.delta());
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivLossOptions& options) {
  if (options.reduction() != kBatchMean) return spool::kl_div(input, target, options.reduction(), options.log_target());
  return spool::kl_div(input, target, kSum, options.log_target()) / (input.dim() > 0 ? input.size(0) : 1);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options) {
  return spool::nll_loss(input, target, options.weight(), options.reduction(), options.ignore_index());
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyLossOptions& options) {
  return cross_entropy_loss(input, target, options.weight(), options.reduction(), options.ignore_index(),
                            options.label_smoothing());
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BCELossOptions& options) {
  return spool::binary_cross_entropy(input, target, options.weight(), options.reduction());
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options) {
  return spool::binary_cross_entropy_with_logits(input, target, options.weight(), options.pos_weight(),
                                                 options.reduction());
}

}  // namespace spool::nn::functional
