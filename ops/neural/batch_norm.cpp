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

/// The result in ops, from the same five, and while training the batch's moments. It writes the running statistics.
std::pair<Tensor, std::optional<Moments>> composed_batch_norm(const Tensors& in, const Normalising& settings) {
  const Tensor& x = in[0];
  const Tensor wide = by_channel(x);
  const int64_t channels = x.size(1);
  const auto count = static_cast<double>(wide.size(0) * wide.size(2));
  const auto column = [&](size_t k) { return column_for(wide, in[k]); };
  const auto has = [&](size_t k) { return in[k].defined() && in[k].numel() == channels; };
  const double eps = settings.eps;
  std::optional<Moments> batch;
  if (settings.is_training && x.numel() > 0) batch.emplace(wide, IntArrayRef{0, 2}, eps);
  if (batch && has(3)) {
    const NoGradGuard off_the_tape;
    const double momentum = settings.momentum;
    in[3].copy_(lerp(column(3), batch->mean / batch->unit, momentum).view(channels));
    const Tensor unbiased = batch->variance * (count / (count - 1)) / batch->unit / batch->unit;
    in[4].copy_(lerp(column(4), unbiased, momentum).view(channels));
  }
  Tensor y = batch ? std::exchange(batch->centred, Tensor()) : wide;  // so that it is freed early
  Tensor scale = batch ? batch->scale : ones({}, wide.options());
  if (!settings.is_training) {
    y = wide - column(3);
    scale = rsqrt(column(4) + eps);
  }
  y = y * (has(1) ? scale * column(1) : scale);
  return {reshape(narrowed(has(2) ? y + column(2) : y, x), x.sizes()), batch};
}

/// For training where there is no such kernel. It keeps only x and the moments, and its first gradient makes a third of
/// the passes that the tape would, all in the memory of the result.
struct TrainingBatchNorm : RuntimeOp {
  TrainingBatchNorm() {
    name = "batch_norm";
    is_repeatable = false;
    loses_marks = true;
    forward_many = [](const Call& call) {
      const auto [y, found] = composed_batch_norm(tensors_of(call.inputs), call.as<Normalising>());
      return Outputs{{y, cat({found->unit, found->mean, found->rest, found->scale})}, {0, 1, 6}};
    };
    gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensors saved = e.chosen();
      if (!takes_fused_gradient()) return composed_gradients(e, saved, g);
      const Tensors kept = unbind(saved[2], 0);
      const Tensor &unit = kept[0], &rest = kept[2], &scale = kept[3];
      const Tensor seed = by_channel(g);
      const auto count = static_cast<double>(seed.size(0) * seed.size(2));
      const Tensor work = (by_channel(saved[0]) * unit).sub_(kept[1]);  // centred, but for `rest`
      const Tensor by_bias = sum_to(seed, unit.sizes(), seed.dtype());
      const Tensor products = empty_like(unit);
      launch(e.op().name, KernelId::kMul, seed.dtype(), {view_of(products)}, {view_of(seed), view_of(work)});
      const Tensor by_weight = (products - rest * by_bias) * scale;
      Tensor dx;
      if (e.needs(0)) {  // Moments::gradient, with the terms of each channel gathered
        const Tensor tilt = by_weight * scale / count;
        work.mul_(-tilt).add_(rest * tilt - by_bias / count).add_(seed);
        work.mul_(saved[1].numel() > 0 ? column_for(seed, saved[1]) * scale * unit : scale * unit);
        dx = reshape(work, g.sizes());
      }
      return {dx, flatten(by_weight), flatten(by_bias), Tensor(), Tensor()};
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
  const Normalising settings{eps, momentum, training};
  const Attributes attributes = settings;
  Tensors in{x, weight, bias, running_mean, running_var};
  // A graph must see the writes, and know how to batch each op.
  const bool may_be_one_op = count > 0 && !tracing.sees_ops && is_plain(running_mean) && is_plain(running_var);
  const bool is_fused = may_be_one_op && has_kernel(KernelId::kBatchNorm, x.dtype(),
                                                    {"batch_norm", {}, std::array{view_of(x)}, attributes});
  if (!is_fused && !(may_be_one_op && training)) return composed_batch_norm(in, settings).first;
  for (Tensor& each : in) each = dense_or_empty(each, x);
  static const auto* const ops = new std::array<std::shared_ptr<const RuntimeOp>, 2>{
      std::make_shared<const TrainingBatchNorm>(), std::make_shared<const FusedBatchNorm>()};
  return call_many(*(*ops)[is_fused ? 1 : 0], in, attributes)[0];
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
