#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/softmax.h>

namespace spool::detail {
namespace {

// As spool::Reduction.
constexpr int64_t kEach = 0;
constexpr int64_t kMeanReduction = 1;

/// The gradient in ops, which can be differentiated again.
Tensor composed_gradient(const Context& e, const Tensor& logits, const Tensor& given, const Tensor& weight,
                         const Tensor& g) {
  const auto settings = e.as<Classifying>();
  const AxisMask axes = settings.axes;
  const int64_t reduction = settings.reduction;
  const double smoothing = settings.smoothing;
  const int64_t axis = std::countr_zero(static_cast<uint64_t>(axes));
  const int64_t classes = logits.size(axis);
  const Tensor log_p = log_softmax(widened(logits), axis);
  const Tensor labels = unsqueeze(given, axis);
  const Tensor counted = labels != settings.ignored;
  const Tensor is_label = labels == spread(arange(classes, logits.device()), ~axes, logits.sizes());
  const Tensor weights =
      weight.numel() > 0 ? spread(to(weight, log_p.dtype()), ~axes, logits.sizes()) : ones({}, log_p.options());
  const Tensor shares = where(is_label & counted, weights, 0);
  Tensor by_row = reduction == kEach ? unsqueeze(widened(g), axis) : widened(g);
  if (reduction == kMeanReduction) by_row = chain_div(by_row, sum(shares));
  const Tensor seeds = where(counted, (1 - smoothing) * shares + smoothing / static_cast<double>(classes), 0);
  return log_softmax_grad(log_p, -product_or_zero(by_row, seeds), axis);
}

/// Of dense (logits, int64 labels, weights that may be empty). Smoothing
/// needs empty weights. Beside the loss, its kernel gives some bytes
/// that the gradient's kernel takes, with the seed, after those three.
struct CrossEntropy : RuntimeOp {
  CrossEntropy() {
    name = "cross_entropy_loss";
    loses_marks = true;
    forward_many = [](const Call& call) {
      const View& logits = call.view(0);
      const View& labels = call.view(1);
      const Tensor loss =
          empty(call.as<Classifying>().reduction == kEach ? labels.sizes : Shape(), call.input(0).options());
      const Shape bytes{2 * labels.numel + 1, element_size(compute_dtype(logits.dtype))};
      const Tensor kept = allocate_tensor(call.op.name, bytes, kUInt8, logits.device);
      launch(call.op.name, KernelId::kCrossEntropy, logits.dtype, {view_of(loss), view_of(kept)},
             {&logits, &labels, &call.view(2)}, call.attributes);
      return Outputs{{loss, kept}, {0, 1, 2, 4}};
    };
    gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensors saved = e.chosen();
      if (!takes_fused_gradient()) return {composed_gradient(e, saved[0], saved[1], saved[2], g), Tensor(), Tensor()};
      const Tensor dx = empty_like(saved[0]);
      launch(e.op().name, KernelId::kCrossEntropyGrad, dx.dtype(), {view_of(dx)},
             {view_of(saved[0]), view_of(saved[1]), view_of(saved[2]), view_of(saved[3]), view_of(contiguous(g))},
             e.attributes());
      return {dx, Tensor(), Tensor()};
    };
  }
};

}  // namespace

Tensor fused_cross_entropy(const Tensor& logits, int64_t axis, const Tensor& labels, const Tensor& weight,
                           int64_t reduction, int64_t ignore_index, double smoothing) {
  const Attributes attributes = Classifying{{AxisMask{1} << axis}, reduction, ignore_index, smoothing};
  const bool has_plain_weights =
      !weight.defined() || (smoothing == 0 && !weight.requires_grad() && weight.is_floating_point());
  const bool may_be_batched = tracing.general != 0;  // which only the composed form can be
  if (logits.numel() == 0 || may_be_batched || !has_plain_weights || labels.device() != logits.device() ||
      !has_kernel(KernelId::kCrossEntropy, logits.dtype(), {"", {}, std::array{view_of(logits)}, attributes}))
    return {};
  static const auto* const op = new std::shared_ptr(std::make_shared<const CrossEntropy>());
  const Tensor dense = contiguous(logits);
  const Tensor indices = contiguous(to(labels, kInt64));
  const Tensor weights = weight.defined() ? contiguous(weight) : empty({0}, logits.options());
  return call_many({**op, std::array<Input, 3>{dense, indices, weights}, attributes})[0];
}

}  // namespace spool::detail
