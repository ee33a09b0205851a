#include <spool/core/error.h>
#include <spool/nn/losses.h>
#include <spool/ops/chain.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

constexpr int64_t kIgnoredLabel = -100;

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target) {
  const OpScope scope("mse_loss");
  const Dtype dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating(dtype)) fail("mse_loss", "dtype ", dtype, " is not supported");
  const Tensor loss = mean(square(widened(input) - widened(target)));
  return is_half(dtype) ? to(loss, dtype) : loss;
}

Tensor cross_entropy_loss(const Tensor& input, const Tensor& target) {
  const OpScope scope("cross_entropy_loss");
  if (input.dim() == 0) fail("cross_entropy_loss", "the logits are 0-d, and have no axis of classes");
  const int64_t axis = input.dim() == 1 ? 0 : 1;
  const Shape label_shape = reduced_shape(input.sizes(), AxisMask{1} << axis, false);
  const bool has_labels = is_integral(target.dtype());
  if (target.sizes() != (has_labels ? label_shape : input.sizes()) || target.is_complex() || target.dtype() == kBool) {
    fail("cross_entropy_loss", "the target is ", target.dtype(), " ", target.sizes(), ", but logits of shape ",
         input.sizes(), " need integer labels of shape ", label_shape, " or probabilities of their own shape");
  }

  const Tensor log_p = log_softmax(widened(input), axis);
  if (!has_labels) return to(-mean(sum(chain(target, log_p), axis)), promote_types(input.dtype(), target.dtype()));
  const Tensor labels = unsqueeze(to(target, kInt64), axis);
  const Tensor counted = labels != kIgnoredLabel;
  const Tensor picked = where(counted, gather(log_p, axis, where(counted, labels, 0)), 0);
  return to(sum(picked) / -sum(counted), input.dtype());
}

}  // namespace spool
