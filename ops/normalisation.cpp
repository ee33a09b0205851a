#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>

namespace spool {

using namespace detail;

namespace {

/// A power of two that brings the spread of `x` near 1, so that its squares stay in range.
Tensor unit_of(const Tensor& x, IntArrayRef dims, double eps) {
  if (x.numel() == 0) return ones({}, x.options());
  const Tensor spread = amax(x, dims, true) / 2 - amin(x, dims, true) / 2;
  const double least = limits_of(x.dtype()).least;
  return where(spread > 0, pow(2, -floor(log2(clamp(spread, std::max(std::sqrt(eps), least), 1 / least)))), 1);
}

/// Of x times `unit`.
struct Moments {
  Tensor unit, mean, centred, variance, scale;

  /// The second pass takes out what the rounded mean left in.
  Moments(const Tensor& x, IntArrayRef dims, double eps) : unit(unit_of(x.detach(), dims, eps)), centred(x * unit) {
    mean = spool::mean(centred.detach(), dims, true);
    centred = centred - mean;
    centred = centred - spool::mean(centred, dims, true);
    variance = spool::mean(square(centred), dims, true);
    scale = rsqrt(variance + eps * unit * unit);
  }
};

/// Of (x, weight, bias), dense and of one dtype, along the last axis. reals: eps.
constexpr Op kLayerNorm{
    .name = "layer_norm",
    .forward =
        [](const Call& call) {
          if (!has_kernel(KernelId::kLayerNorm, call.input(0))) {
            const Moments row(call.input(0), -1, call.attributes.reals[0]);
            return row.centred * row.scale * call.input(1) + call.input(2);
          }
          Tensor y = empty_like(call.input(0));
          launch(call.op.name, KernelId::kLayerNorm, y.dtype(), {view_of(y)},
                 {&call.view(0), &call.view(1), &call.view(2)}, call.attributes);
          return y;
        },
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& x = e.input(0);
      const Tensor& weight = e.input(1);
      if (!GradMode::is_enabled() && has_kernel(KernelId::kLayerNormGrad, x) && x.numel() > 0) {
        Gradients all{empty_like(x), empty_like(weight), empty_like(weight)};
        launch(e.op().name, KernelId::kLayerNormGrad, x.dtype(), {view_of(all[0]), view_of(all[1]), view_of(all[2])},
               {view_of(x), view_of(weight), view_of(contiguous(g))}, e.attributes());
        return all;
      }
      const Moments row(x, -1, e.attributes().reals[0]);
      const Tensor z = row.centred * row.scale;
      const Tensor dz = g * weight;
      return {(dz - mean(dz, -1, true) - z * mean(dz * z, -1, true)) * row.scale * row.unit, g * z, g};
    },
};

void check_arguments(const char* op, const Tensor& x, double eps, std::initializer_list<Input> parameters,
                     IntArrayRef shape) {
  if (!x.is_floating_point()) fail(op, "dtype ", x.dtype(), " is not supported");
  if (!(eps >= 0)) fail(op, "eps is ", eps, ", and not 0 or more");
  for (const Input& each : parameters) {
    if (each->defined() && (!(each->sizes() == shape) || !each->is_floating_point())) {
      fail(op, "an input of shape ", x.sizes(), " needs floating parameters of shape ", shape, ", not ", each->dtype(),
           " ", each->sizes());
    }
  }
}

}  // namespace

OpList detail::normalisation_ops() { return {&kLayerNorm}; }

Tensor layer_norm(const Tensor& x, IntArrayRef normalized_shape, const Tensor& weight, const Tensor& bias, double eps,
                  bool /*cudnn_enable*/) {
  const OpScope scope("layer_norm");
  const int64_t first = x.dim() - std::ssize(normalized_shape);
  if (normalized_shape.empty() || first < 0 ||
      !std::equal(normalized_shape.begin(), normalized_shape.end(), x.sizes().begin() + first)) {
    fail("layer_norm", "shape ", x.sizes(), " does not end in ", normalized_shape);
  }
  check_arguments("layer_norm", x, eps, {weight, bias}, normalized_shape);
  const Tensor rows = contiguous(widened(flatten(x, first)));
  const auto row_of = [&](const Tensor& given, double absent) {
    return given.defined() ? contiguous(to(flatten(given), rows.dtype())) : full(rows.size(-1), absent, rows.options());
  };
  const Tensor y = narrowed(call_op(kLayerNorm, {rows, row_of(weight, 1), row_of(bias, 0)}, {{}, {eps}}), x);
  return y.dim() == x.dim() ? y : reshape(y, x.sizes());
}

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& running_mean,
                  const Tensor& running_var, bool training, double momentum, double eps, bool /*cudnn_enabled*/) {
  const OpScope scope("batch_norm");
  if (x.dim() < 2) fail("batch_norm", "shape ", x.sizes(), " is not [N, C, ...]");
  const int64_t channels = x.size(1);
  check_arguments("batch_norm", x, eps, {weight, bias, running_mean, running_var}, channels);
  if (running_mean.defined() != running_var.defined() || (!training && !running_mean.defined())) {
    fail("batch_norm", "it needs both running statistics, or while training, neither");
  }
  const Tensor wide = widened(x.dim() == 2 ? unsqueeze(x, 2) : flatten(x, 2));
  const auto column = [&](const Tensor& values) { return unsqueeze(to(values, wide.dtype()), 1); };
  const auto count = static_cast<double>(wide.size(0) * wide.size(2));
  if (training && count == 1)
    fail("batch_norm", "training needs more than one value in each channel, but the shape is ", x.sizes());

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

}  // namespace spool
