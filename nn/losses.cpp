#include <spool/core/check.h>
#include <spool/core/error.h>
#include <spool/nn/losses.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/losses.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/softmax.h>

namespace spool {

using namespace detail;

namespace {

void check_reduction(const char* op, int64_t reduction) {
  if (reduction < Reduction::None || reduction > Reduction::Sum)
    fail(op, "the reduction ", reduction, " is not None, Mean or Sum");
}

/// `count` divides the sum to give the mean, if it is not the number of elements.
Tensor reduced(const char* op, const Tensor& losses, int64_t reduction, Dtype dtype, const Tensor& count = {}) {
  check_reduction(op, reduction);
  if (reduction == Reduction::Mean) return to(count.defined() ? sum(losses) / count : mean(losses), dtype);
  return to(reduction == Reduction::Sum ? sum(losses) : losses, dtype);
}

/// A column against a vector would pair each element with every other.
[[noreturn]] void refuse_crossing(const char* op, const Shape& input, const char* what, const Shape& other) {
  fail(op, "an input of shape ", input, " and a ", what, " of shape ", other, " broadcast to ",
       broadcast_shapes(op, input, other), "; give them one shape with squeeze, unsqueeze or expand");
}

/// `each(input, target)` gives the elements' losses.
template <class Each>
Tensor elementwise_loss(const char* op, const Tensor& input, const Tensor& target, int64_t reduction,
                        const Each& each) {
  const OpScope scope(op);
  const Dtype dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating(dtype)) fail(op, "dtype ", dtype, " is not supported");
  const int64_t count = checked_numel(op, broadcast_shapes(op, input.sizes(), target.sizes()));
  if (count > std::max(input.numel(), target.numel())) refuse_crossing(op, input.sizes(), "target", target.sizes());
  const Tensor losses = each(widened(input), widened(target));
  return reduced(op, losses, reduction, is_half(dtype) ? dtype : losses.dtype());
}

/// Refuses a value outside [0, 1]. On a GPU that would make the host wait, so there it becomes NaN.
Tensor checked_chances(const Tensor& y) {
  if (!y.is_cpu()) return where((y < 0) | (y > 1), std::numeric_limits<double>::quiet_NaN(), y);
  check_values("binary_cross_entropy", clamp(y.detach(), 0, 1) == y, {y}, [](const Tensors& in) {
    const Tensor outside = masked_select(in[0], (in[0] < 0) | (in[0] > 1));  // NaN may pass
    if (outside.numel() > 0)
      fail("binary_cross_entropy", "the target has ", outside[0].item(), ", which is not in [0, 1]");
  });
  return y;
}

/// `each(input, target)` gives the losses before they are weighted.
template <class Each>
Tensor binary_loss(const char* op, const Tensor& input, const Tensor& target, const Tensor& weight, int64_t reduction,
                   const Each& each) {
  return elementwise_loss(op, input, target, reduction, [&](const Tensor& x, const Tensor& y) {
    if (y.sizes() != x.sizes()) fail(op, "the target has shape ", y.sizes(), ", but the input has shape ", x.sizes());
    if (weight.defined() && broadcast_shapes(op, x.sizes(), weight.sizes()) != x.sizes())
      refuse_crossing(op, x.sizes(), "weight", weight.sizes());
    const Tensor losses = each(x, checked_chances(to(y, promote_types(y.dtype(), x.dtype()))));
    return weight.defined() ? losses * weight : losses;
  });
}

/// The input of a loss over classes.
struct Classes {
  const char* op;
  int64_t axis;
  Shape label_shape;
  Tensor weight;  // laid along that axis

  Classes(const char* name, const Tensor& input, const Tensor& class_weight)
      : op(name), axis(input.dim() == 1 ? 0 : 1) {
    if (input.dim() == 0) fail(op, "the input is 0-d, and has no axis of classes");
    if (!input.is_floating_point()) fail(op, "dtype ", input.dtype(), " is not supported");
    label_shape = reduced_shape(input.sizes(), AxisMask{1} << axis, false);
    if (!class_weight.defined()) return;
    if (class_weight.sizes() != Shape{input.size(axis)})
      fail(op, "weights of shape ", class_weight.sizes(), " do not fit ", input.size(axis), " classes");
    weight = spread(class_weight, ~(AxisMask{1} << axis), input.sizes());
  }

  bool are_labels(const Tensor& target) const {
    return is_integral(target.dtype()) && target.dtype() != kBool && target.sizes() == label_shape;
  }
  Tensor weighted(const Tensor& values) const { return weight.defined() ? chain(weight, values) : values; }

  Tensor loss(const Tensor& log_p, const Tensor& target, int64_t reduction, int64_t ignore_index, double smoothing,
              Dtype dtype) const {
    const Tensor labels = unsqueeze(to(target, kInt64), axis);
    const Tensor counted = labels != ignore_index;
    const Tensor index = where(counted, labels, 0);
    const Tensor share = weight.defined() ? where(counted, gather(weight, axis, index), 0) : counted;
    Tensor picked = gather(log_p, axis, index);
    if (weight.defined()) picked = chain(share, picked);
    if (smoothing > 0) picked = (1 - smoothing) * picked + smoothing * mean(weighted(log_p), axis, true);
    return reduced(op, squeeze(where(counted, -picked, 0), axis), reduction, dtype, sum(share));
  }
};

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, int64_t reduction) {
  return elementwise_loss("mse_loss", input, target, reduction,
                          [](const Tensor& x, const Tensor& y) { return square(x - y); });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, int64_t reduction) {
  return elementwise_loss("l1_loss", input, target, reduction,
                          [](const Tensor& x, const Tensor& y) { return abs(x - y); });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, int64_t reduction, double delta) {
  if (!(delta > 0)) fail("huber_loss", "delta is ", delta, ", and not positive");
  return elementwise_loss("huber_loss", input, target, reduction,
                          [&](const Tensor& x, const Tensor& y) { return huber(x - y, delta); });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, int64_t reduction, double beta) {
  if (!(beta >= 0)) fail("smooth_l1_loss", "beta is ", beta, ", and not 0 or more");
  return elementwise_loss("smooth_l1_loss", input, target, reduction, [&](const Tensor& x, const Tensor& y) {
    return beta > 0 ? huber(x - y, beta, beta) : abs(x - y);
  });
}

Tensor kl_div(const Tensor& input, const Tensor& target, int64_t reduction, bool log_target) {
  return elementwise_loss("kl_div", input, target, reduction, [&](const Tensor& x, const Tensor& y) {
    return log_target ? chain(exp(y), y - x) : xlogy(y, y) - chain(y, x);
  });
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t reduction) {
  return binary_loss("binary_cross_entropy", input, target, weight, reduction, [&](const Tensor& p, const Tensor& y) {
    return chance_losses(p, y, input.is_floating_point() ? input.dtype() : kFloat64);
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target, const Tensor& weight,
                                        const Tensor& pos_weight, int64_t reduction) {
  constexpr const char* kName = "binary_cross_entropy_with_logits";
  return binary_loss(kName, input, target, weight, reduction, [&](const Tensor& x, const Tensor& y) {
    if (!pos_weight.defined()) return logit_losses(x, y);
    if (broadcast_shapes(kName, x.sizes(), pos_weight.sizes()) != x.sizes())
      refuse_crossing(kName, x.sizes(), "pos_weight", pos_weight.sizes());
    return chain(y, softplus(-x) * pos_weight) + chain(1 - y, softplus(x));
  });
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t reduction,
                int64_t ignore_index) {
  const OpScope scope("nll_loss");
  const Classes classes("nll_loss", input, weight);
  if (!classes.are_labels(target)) {
    fail("nll_loss", "the target is ", target.dtype(), " ", target.sizes(), ", but an input of shape ", input.sizes(),
         " needs integer labels of shape ", classes.label_shape);
  }
  return classes.loss(widened(input), target, reduction, ignore_index, 0, input.dtype());
}

Tensor cross_entropy_loss(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t reduction,
                          int64_t ignore_index, double label_smoothing) {
  const OpScope scope("cross_entropy_loss");
  const Classes classes("cross_entropy_loss", input, weight);
  if (!(label_smoothing >= 0 && label_smoothing <= 1))
    fail(classes.op, "the smoothing ", label_smoothing, " is not in [0, 1]");
  check_reduction(classes.op, reduction);
  const auto log_p = [&] { return log_softmax(widened(input), classes.axis); };
  if (classes.are_labels(target)) {
    Tensor fused = fused_cross_entropy(input, classes.axis, target, weight, reduction, ignore_index, label_smoothing);
    if (fused.defined()) return fused;
    return classes.loss(log_p(), target, reduction, ignore_index, label_smoothing, input.dtype());
  }
  if (target.sizes() != input.sizes() || !target.is_floating_point()) {
    fail(classes.op, "the target is ", target.dtype(), " ", target.sizes(), ", but logits of shape ", input.sizes(),
         " need integer labels of shape ", classes.label_shape, " or probabilities of their own shape");
  }
  if (ignore_index >= 0) fail(classes.op, "ignore_index is ", ignore_index, ", but the target has no labels");
  const Tensor chances = label_smoothing > 0 ? (1 - label_smoothing) * widened(target) +
                                                   label_smoothing / static_cast<double>(input.size(classes.axis))
                                             : target;
  return reduced(classes.op, -sum(chain(chances, classes.weighted(log_p())), classes.axis), reduction,
                 promote_types(input.dtype(), target.dtype()));
}

}  // namespace spool
