#include <spool/core/grad_mode.h>
#include <spool/ops/common/batching.h>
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

/// The CPU's kernels take no 16-bit images.
Tensor for_kernel(const Tensor& x) { return has_kernel(KernelId::kBatchNorm, x) ? x : widened(x); }

Gradients fused_gradients(const Context& e, const Tensor& g) {
  const Tensors saved = e.chosen();
  if (!takes_fused_gradient() || g.numel() == 0) return composed_gradients(e, saved, g);
  const Tensor x = for_kernel(saved[0]);
  Gradients all(5);
  std::array<const View*, 3> outputs{view_of(all[0] = empty_like(x))};
  for (const size_t k : {1, 2}) {
    if (e.needs(k)) outputs[k] = view_of(all[k] = empty(e.input_shape(k), g.options().dtype(e.input_type(k).dtype)));
  }
  const Tensor seed = contiguous(for_kernel(g));
  const std::array inputs{view_of(x), view_of(saved[1]), view_of(saved[2]), view_of(seed)};
  launch(KernelId::kBatchNormGrad, x.dtype(), {e.op().name, outputs, inputs, e.attributes()});
  return all;
}

/// The result, and the bytes of each channel's (unit, mean, rest, scale). The kernel writes the two statistics, if they
/// are not null. The gradient's takes (x, weight, those bytes, the seed).
Outputs launch_batch_norm(const Call& call, const View* mean, const View* variance) {
  const Tensor x = for_kernel(call.input(0));
  const Tensor y = empty_like(x);
  const Shape bytes{x.size(1), 4 * element_size(compute_dtype(x.dtype()))};
  const Tensor kept = allocate_tensor(call.op.name, bytes, kUInt8, x.device());
  if (x.numel() > 0) {
    launch(call.op.name, KernelId::kBatchNorm, x.dtype(), {view_of(y), view_of(kept), mean, variance},
           {view_of(x), &call.view(1), &call.view(2), &call.view(3), &call.view(4)}, call.attributes);
  }
  return {{to(y, call.view(0).dtype), kept}, {0, 1, 6}};
}

/// Of dense (x, weight, bias, running mean, running variance), where any but the first may be empty. While training
/// it writes the last two.
struct FusedBatchNorm : RuntimeOp {
  explicit FusedBatchNorm(bool keeps_marks = false) {
    name = "batch_norm";
    is_repeatable = false;
    loses_marks = !keeps_marks;
    forward_many = [](const Call& call) {
      const auto written = [&](size_t k) -> const View* {
        if (!call.as<Normalising>().is_training) return nullptr;
        check_writable(call.op.name, call.input(k), {});
        call.input(k).impl().storage->mark_written();
        return &call.view(k);
      };
      return launch_batch_norm(call, written(3), written(4));
    };
    gradient = fused_gradients;
  }
};

/// The same while training on the CPU, for a graph, which must see each write. It has no running statistics, and with
/// a momentum of 1 gives the batch's own as two more outputs.
struct PureBatchNorm : FusedBatchNorm {
  PureBatchNorm() {
    kind = Kind::kOwnRule;
    forward_many = [](const Call& call) {
      const Tensor& x = call.input(0);
      const Tensor mean = empty(x.size(1), x.options().dtype(compute_dtype(x.dtype())));
      const Tensor variance = empty_like(mean);
      Outputs all = launch_batch_norm(call, view_of(mean), view_of(variance));
      all.tensors.insert(all.tensors.end(), {mean, variance});
      return all;
    };
    batch = [](const Batch& examples) {  // each has channels of its own
      Tensors in{contiguous(flatten(transpose(examples.whole(0), 0, 1), 1, 2))};
      for (size_t k = 1; k < 5; ++k) in.push_back(contiguous(examples.folded(k)));
      Tensors all = call_many(examples.call.op, in, examples.call.attributes);
      all[0] = transpose(unflatten(all[0], 1, {examples.size, examples.shape_of(0)[1]}), 0, 1);
      return all;
    };
  }
};

void update_running(const Tensor& running, const Tensor& found, double momentum) {
  const NoGradGuard off_the_tape;
  running.copy_(lerp(to(running, found.dtype()), flatten(found.detach()), momentum));
}

/// The result in ops, from the same five, of which any but the first may be undefined.
Tensor composed_batch_norm(const Tensors& in, const Normalising& settings) {
  const Tensor& x = in[0];
  const Tensor wide = by_channel(x);
  const auto count = static_cast<double>(wide.size(0) * wide.size(2));
  const auto column = [&](size_t k) { return column_for(wide, in[k]); };
  Tensor y = wide;
  Tensor scale = ones({}, wide.options());
  if (!settings.is_training) {
    y = wide - column(3);
    scale = rsqrt(column(4) + settings.eps);
  } else if (x.numel() > 0) {
    const Moments batch(wide, {0, 2}, settings.eps);
    y = batch.centred;
    scale = batch.scale;
    if (in[3].defined()) {
      const NoGradGuard off_the_tape;
      update_running(in[3], batch.mean / batch.unit, settings.momentum);
      update_running(in[4], batch.variance * (count / (count - 1)) / batch.unit / batch.unit, settings.momentum);
    }
  }
  y = y * (in[1].defined() ? scale * column(1) : scale);
  return reshape(narrowed(in[2].defined() ? y + column(2) : y, x), x.sizes());
}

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
  Tensors in{x, weight, bias, running_mean, running_var};
  const bool writes_in_kernel = !tracing.sees_ops && is_plain(running_mean) && is_plain(running_var);
  const bool is_fused =
      count > 0 && (writes_in_kernel || (training && x.is_cpu())) &&
      has_kernel(KernelId::kBatchNorm, compute_dtype(x.dtype()), {"batch_norm", {}, std::array{view_of(x)}, settings});
  if (!is_fused) return composed_batch_norm(in, settings);
  if (!writes_in_kernel) in[3] = in[4] = Tensor();
  for (Tensor& each : in) each = dense_or_empty(each, x);
  static const auto* const ops = new std::array<std::shared_ptr<const RuntimeOp>, 3>{
      std::make_shared<const FusedBatchNorm>(), std::make_shared<const FusedBatchNorm>(true),
      std::make_shared<const PureBatchNorm>()};
  // Out of training no element depends on another, and the CPU's kernel keeps final zeros.
  if (writes_in_kernel) return call_many(*(*ops)[!training && x.is_cpu() ? 1 : 0], in, settings)[0];
  const Tensors found = call_many(*(*ops)[2], in, Normalising{eps, 1, true});
  if (running_mean.defined()) {
    update_running(running_mean, found[2], momentum);
    update_running(running_var, found[3], momentum);
  }
  return found[0];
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
