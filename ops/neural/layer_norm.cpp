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

}  // namespace

OpList detail::layer_norm_ops() { return {&kLayerNorm}; }

Tensor layer_norm(const Tensor& x, IntArrayRef normalized_shape, const Tensor& weight, const Tensor& bias, double eps,
                  bool /*cudnn_enable*/) {
  const OpScope scope("layer_norm");
  const int64_t first = x.dim() - std::ssize(normalized_shape);
  if (normalized_shape.empty() || first < 0 ||
      !std::equal(normalized_shape.begin(), normalized_shape.end(), x.sizes().begin() + first)) {
    fail("layer_norm", "shape ", x.sizes(), " does not end in ", normalized_shape);
  }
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

}  // namespace spool
