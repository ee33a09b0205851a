#include <spool/ops/common/batching.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/neural/moments.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

bool is_fused(const Tensor& x) {
  const Attributes last_axis = OverAxes{AxisMask{1} << (x.dim() - 1)};
  return x.numel() > 0 &&
         has_kernel(KernelId::kLayerNorm, x.dtype(), {"layer_norm", {}, std::array{view_of(x)}, last_axis});
}

/// Of dense (x, weight, bias), along the last axis. They have one dtype, except for a GPU's kernel: there
/// they need only be computed in one, and a parameter may be empty.
constexpr Op kLayerNorm{
    .name = "layer_norm",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          if (!is_fused(x))
            return Moments(x, -1, call.as<Normalising>().eps).standardised() * call.input(1) + call.input(2);
          Tensor y = empty_like(x);
          launch(call.op.name, KernelId::kLayerNorm, y.dtype(), {view_of(y)},
                 {&call.view(0), &call.view(1), &call.view(2)}, call.attributes);
          return y;
        },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& x = e.input(0);
      const Tensor& weight = e.input(1);
      if (takes_fused_gradient() && is_fused(x)) {
        Gradients all(3);
        std::array<const View*, 3> outputs{};
        for (size_t k = 0; k < 3; ++k) {
          if (k == 0 || x.is_cpu() || e.needs(k)) outputs[k] = view_of(all[k] = empty_like(e.input(k)));
        }
        const Tensor seed = contiguous(g);
        launch(KernelId::kLayerNormGrad, x.dtype(),
               {e.op().name, outputs, std::array{view_of(x), view_of(weight), view_of(seed)}, e.attributes()});
        return all;
      }
      const Moments row(widened(x), -1, e.as<Normalising>().eps);
      const Tensor z = row.standardised();
      const Tensor seed = widened(g);
      return {row.gradient(z, weight.numel() > 0 ? seed * weight : seed, -1), seed * z, seed};
    },
    .batch =
        [](const Batch& batch) {
          const Call& call = batch.call;
          const Tensor x = contiguous(batch.whole(0));
          if (!batch.has(1) && !batch.has(2) && is_fused(x)) return batch.again({x, call.input(1), call.input(2)});
          Tensor y = layer_norm(widened(x), x.size(-1), {}, {}, call.as<Normalising>().eps);
          if (batch.shape_of(1)[0] > 0) y = y * batch.aligned(1, x.dim() - 1);
          return Tensors{batch.shape_of(2)[0] > 0 ? y + batch.aligned(2, x.dim() - 1) : y};
        },
};

Tensor standardised_groups(const Tensor& x, double eps) { return layer_norm(x, {x.size(-2), x.size(-1)}, {}, {}, eps); }

/// The standardised groups, and 1 / sqrt(variance + eps) for each.
std::pair<Tensor, Tensor> standardised_with_slopes(const Tensor& x, double eps) {
  if (!takes_fused_gradient() || x.numel() == 0) {
    const Moments group(x, {-2, -1}, eps);
    return {group.standardised(), group.scale * group.unit};
  }
  // The kernel is quicker, but keeps the slope to itself. It is the ratio of the ranges, unless eps swamps the
  // variance.
  const Tensor z = standardised_groups(x, eps);
  const auto half_range = [](Arg values) {
    return amax(values, {-2, -1}, true) / 2 - amin(values, {-2, -1}, true) / 2;
  };
  const Tensor rise = half_range(z);
  return {z, where(rise < 1e-9, 1 / std::sqrt(eps), rise / half_range(x))};
}

/// The CPU's kernels for a layer norm also take the operands of a group norm, unless `vmap` has batched the parameters.
bool has_group_kernel(const Tensor& x, const Tensor& weight) {
  return x.is_cpu() && x.numel() > 0 && weight.dim() == 3;
}

/// The means over a group come from the sums for each channel, which the parameters need anyway.
Gradients group_gradients(const Context& e, const Tensor& g) {
  const Tensor& x = e.input(0);
  const Tensor& weight = e.input(1);
  if (takes_fused_gradient() && has_group_kernel(x, weight)) {
    Shape columns = x.sizes();
    columns[x.dim() - 1] = 1;
    Gradients all{empty_like(x), empty(columns, x.options()), empty(columns, x.options())};
    launch(e.op().name, KernelId::kLayerNormGrad, x.dtype(), {view_of(all[0]), view_of(all[1]), view_of(all[2])},
           {view_of(x), view_of(weight), view_of(contiguous(g))}, e.attributes());
    return all;
  }
  auto [z, slopes] = standardised_with_slopes(x, e.as<Normalising>().eps);
  const Tensor by_weight = sum(g * z, -1, true);
  const Tensor by_bias = sum(g, -1, true);
  const Tensor shares = slopes / (x.size(-2) * x.size(-1));
  z = z * (sum(by_weight * weight, -2, true) * shares);
  z = z + sum(by_bias * weight, -2, true) * shares;
  return {g * (weight * slopes) - z, by_weight, by_bias};
}

/// Of a dense x of [..., groups, channels in each, the rest], and a dense weight and a bias of [groups, channels in
/// each, 1]. It is one op so that the tape keeps x alone, and not its standardised values too.
constexpr Op kGroupNorm{
    .name = "group_norm",
    .kind = Kind::kOwnRule,
    .forward = [](const Call& call) -> Tensor {
      const Tensor& x = call.input(0);
      if (!has_group_kernel(x, call.input(1)) || call.input(2).dim() != 3)
        return standardised_groups(x, call.as<Normalising>().eps).mul_(call.input(1)).add_(call.input(2));
      Tensor y = empty_like(x);
      launch(call.op.name, KernelId::kLayerNorm, y.dtype(), {view_of(y)}, {&call.view(0), &call.view(1), &call.view(2)},
             call.attributes);
      return y;
    },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = group_gradients,
    .batch =
        [](const Batch& batch) {
          const int64_t rank = batch.shape_of(0).rank();
          return batch.again({contiguous(batch.whole(0)), batch.aligned(1, rank), batch.aligned(2, rank)});
        },
};

/// The first of the axes that `normalized_shape` gives the sizes of.
int64_t first_normalised(const char* op, const Tensor& x, IntArrayRef normalized_shape) {
  const int64_t first = x.dim() - std::ssize(normalized_shape);
  if (normalized_shape.empty() || first < 0 ||
      !std::equal(normalized_shape.begin(), normalized_shape.end(), x.sizes().begin() + first)) {
    fail(op, "shape ", x.sizes(), " does not end in ", normalized_shape);
  }
  return first;
}

}  // namespace

OpList detail::layer_norm_ops() { return {&kLayerNorm, &kGroupNorm}; }

Tensor layer_norm(const Tensor& x, IntArrayRef normalized_shape, const Tensor& weight, const Tensor& bias, double eps,
                  bool /*cudnn_enable*/) {
  const OpScope scope("layer_norm");
  const int64_t first = first_normalised("layer_norm", x, normalized_shape);
  check_norm_arguments("layer_norm", x, eps, {weight, bias}, normalized_shape);
  Tensor rows = contiguous(flatten(x, first));
  const bool takes_any = !x.is_cpu() && is_fused(rows);
  if (!takes_any) rows = widened(rows);
  const auto row_of = [&](const Tensor& given, double absent) {
    if (!given.defined()) return takes_any ? dense_or_empty(given, x) : full(rows.size(-1), absent, rows.options());
    const bool fits = takes_any && compute_dtype(given.dtype()) == compute_dtype(x.dtype());
    return contiguous(to(flatten(given), fits ? given.dtype() : compute_dtype(x.dtype())));
  };
  const Tensor y = narrowed(call_op(kLayerNorm, {rows, row_of(weight, 1), row_of(bias, 0)}, Normalising{eps}), x);
  return y.dim() == x.dim() ? y : reshape(y, x.sizes());
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps,
                  bool /*cudnn_enabled*/) {
  const OpScope scope("group_norm");
  if (x.dim() < 2 || groups < 1 || x.size(1) % groups != 0)
    fail("group_norm", "shape ", x.sizes(), " is not [N, C, ...] with channels for ", groups, " equal groups");
  check_norm_arguments("group_norm", x, eps, {weight, bias}, x.size(1));
  const int64_t each = x.size(1) / groups;
  const Tensor grouped = unflatten(x.dim() == 2 ? unsqueeze(x, 2) : flatten(x, 2), 1, {groups, each});
  const Tensor wide = contiguous(widened(grouped));
  const auto column = [&](const Tensor& given, double absent) {
    return given.defined() ? contiguous(reshape(to(given, wide.dtype()), {groups, each, 1}))
                           : full({groups, each, 1}, absent, wide.options());
  };
  return reshape(narrowed(call_op(kGroupNorm, {wide, column(weight, 1), column(bias, 0)}, Normalising{eps}), x),
                 x.sizes());
}

Tensor rms_norm(const Tensor& x, IntArrayRef normalized_shape, const Tensor& weight, std::optional<double> eps) {
  const OpScope scope("rms_norm");
  const int64_t first = first_normalised("rms_norm", x, normalized_shape);
  const double added = eps.value_or(x.dtype() == kFloat64 ? 0x1p-52 : 0x1p-23);
  check_norm_arguments("rms_norm", x, added, {weight}, normalized_shape);
  Tensor y = widened(flatten(x, first));
  if (x.numel() > 0) {
    const Tensor unit = unit_for(maximum(amax(y.detach(), -1, true), -amin(y.detach(), -1, true)), added);
    y = y * unit;  // so that the squares stay in range
    y = y * rsqrt(mean(square(y), -1, true) + added * unit * unit);
  }
  y = reshape(y, x.sizes());
  return narrowed(weight.defined() ? y * to(weight, y.dtype()) : y, x);
}

}  // namespace spool
