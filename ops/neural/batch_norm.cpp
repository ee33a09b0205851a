#include <spool/core/grad_mode.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/neural/moments.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

/// As [N, C, the rest], in the dtype that it is computed in.
Tensor by_channel(const Tensor& x) { return widened(x.dim() == 2 ? unsqueeze(x, 2) : flatten(x, 2)); }

Tensor column_for(const Tensor& wide, const Tensor& values) { return unsqueeze(to(values, wide.dtype()), 1); }

/// The gradients in ops, which can be differentiated again.
Gradients composed_gradients(const Context& e, const Tensors& saved, const Tensor& g) {
  const Tensor x = by_channel(saved[0]);
  const Tensor seed = by_channel(g);
  const Tensor dz = saved[1].numel() > 0 ? chain(seed, column_for(x, saved[1])) : seed;
  const double eps = e.as<Normalising>().eps;
  Tensor z;
  Tensor dx;
  if (e.as<Normalising>().is_training) {
    const Moments batch(x, {0, 2}, eps);
    z = batch.standardised();
    dx = batch.gradient(z, dz, {0, 2});
  } else {
    View numbers = *view_of(saved[2]);  // not the running statistics, which may have changed since
    numbers.dtype = x.dtype();
    numbers.sizes = {x.size(1), 4};
    numbers.strides = dense_strides(numbers.sizes);
    const Tensors kept = split(make_view(saved[2], numbers), 1, 1);
    const Tensor& scale = kept[3];
    z = (x - kept[1]) * scale;
    dx = chain(dz, scale);
  }
  return {reshape(dx, g.sizes()), sum(chain(seed, z), {0, 2}), sum(seed, {0, 2}), Tensor(), Tensor()};
}

/// Of dense (x, weight, bias, running mean, running variance), where any but the first may be empty. While training
/// it writes the last two. Beside the result, its kernel gives the
/// bytes of each channel's Standardiser (unit, mean, rest, scale). The gradient's takes (x, weight, those, the seed).
struct FusedBatchNorm : RuntimeOp {
  FusedBatchNorm() {
    name = "batch_norm";
    is_repeatable = false;
    loses_marks = true;
    forward_many = [](const Call& call) {
      const View& x = call.view(0);
      const bool is_training = call.as<Normalising>().is_training;
      const Tensor y = empty_like(call.input(0));
      const Shape bytes{x.sizes[1], 4 * element_size(compute_dtype(x.dtype))};
      const Tensor kept = allocate_tensor(call.op.name, bytes, kUInt8, x.device);
      const auto written = [&](size_t k) -> const View* {
        if (!is_training) return nullptr;
        check_writable(call.op.name, call.input(k), {});
        call.input(k).impl().storage->mark_written();
        return &call.view(k);
      };
      launch(call.op.name, KernelId::kBatchNorm, x.dtype, {view_of(y), view_of(kept), written(3), written(4)},
             {&x, &call.view(1), &call.view(2), &call.view(3), &call.view(4)}, call.attributes);
      return Outputs{{y, kept}, {0, 1, 6}};
    };
    gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensors saved = e.chosen();
      if (!takes_fused_gradient()) return composed_gradients(e, saved, g);
      Gradients all(5);
      std::array<const View*, 3> outputs{view_of(all[0] = empty_like(saved[0]))};
      for (const size_t k : {1, 2}) {
        if (e.needs(k))
          outputs[k] = view_of(all[k] = empty(e.input_shape(k), g.options().dtype(e.input_type(k).dtype)));
      }
      const Tensor seed = contiguous(g);
      const std::array inputs{view_of(saved[0]), view_of(saved[1]), view_of(saved[2]), view_of(seed)};
      launch(KernelId::kBatchNormGrad, g.dtype(), {e.op().name, outputs, inputs, e.attributes()});
      return all;
    };
  }
};

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_var, bool training, double momentum, double eps, bool /*cudnn_enabled*/) {
  const OpScope scope("batch_norm");
  if (x.dim() < 2) fail("batch_norm", "shape ", x.sizes(), " is not [N, C, ...]");
  const int64_t channels = x.size(1);
  check_norm_arguments("batch_norm", x, eps, {weight, bias, running_mean, running_var}, channels);
  check_running_statistics("batch_norm", running_mean, running_var, training);
  const auto count = static_cast<double>(channels > 0 ? x.numel() / channels : 0);
  if (training && count == 1)
    fail("batch_norm", "training needs more than one value in each channel, but the shape is ", x.sizes());

  const auto is_plain = [](const Tensor& running) {
    return !running.defined() || (running.is_contiguous() && !running.requires_grad());
  };
  const Attributes attributes = Normalising{eps, momentum, training};
  // A graph must see the writes, and know how to batch each op.
  if (count > 0 && !tracing.sees_ops && is_plain(running_mean) && is_plain(running_var) &&
      has_kernel(KernelId::kBatchNorm, x.dtype(), {"batch_norm", {}, std::array{view_of(x)}, attributes})) {
    static const auto* const op = new std::shared_ptr(std::make_shared<const FusedBatchNorm>());
    Tensors in{contiguous(x)};
    for (const Tensor& each : {weight, bias, running_mean, running_var}) in.push_back(dense_or_empty(each, x));
    return call_many(**op, in, attributes)[0];
  }

  const Tensor wide = by_channel(x);
  const auto column = [&](const Tensor& values) { return column_for(wide, values); };
  const std::optional<Moments> batch = training && count > 0 ? std::optional(Moments(wide, {0, 2}, eps)) : std::nullopt;
  if (batch && running_mean.defined()) {
    const NoGradGuard off_the_tape;
    running_mean.copy_(lerp(column(running_mean), batch->mean / batch->unit, momentum).view(channels));
    const Tensor unbiased = batch->variance * (count / (count - 1)) / batch->unit / batch->unit;
    running_var.copy_(lerp(column(running_var), unbiased, momentum).view(channels));
  }
  Tensor centred = batch ? batch->centred : wide;
  Tensor scale = batch ? batch->scale : ones({}, wide.options());
  if (!training) {
    centred = wide - column(running_mean);
    scale = rsqrt(column(running_var) + eps);
  }
  const Tensor scaled = centred * (weight.defined() ? scale * column(weight) : scale);
  return reshape(narrowed(bias.defined() ? scaled + column(bias) : scaled, x), x.sizes());
}

Tensor instance_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                     const Tensor& running_var, bool use_input_stats, double momentum, double eps,
                     bool /*cudnn_enabled*/) {
  constexpr const char* kName = "instance_norm";
  const OpScope scope(kName);
  if (x.dim() < 3) fail(kName, "shape ", x.sizes(), " is not [N, C, L, ...]");
  if (!use_input_stats) return batch_norm(x, weight, bias, running_mean, running_var, false, momentum, eps);
  check_norm_arguments(kName, x, eps, {running_mean, running_var}, x.size(1));
  check_running_statistics(kName, running_mean, running_var, true);
  if (x.numel() > 0 && x.numel() == x.size(0) * x.size(1))
    fail(kName, "it needs more than one value in each channel, but the shape is ", x.sizes());
  Tensor y = group_norm(x, std::max<int64_t>(x.size(1), 1), weight, bias, eps);
  if (running_mean.defined() && x.numel() > 0) {
    const NoGradGuard off_the_tape;
    const Tensor wide = by_channel(x);
    running_mean.copy_(lerp(running_mean, to(mean(wide, {0, 2}), running_mean.dtype()), momentum));
    running_var.copy_(lerp(running_var, to(mean(var(wide, 2), 0), running_var.dtype()), momentum));
  }
  return y;
}

}  // namespace spool
