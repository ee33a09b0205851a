// The attributes of each op are the axes that a row spans.
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementary.h>
#include <spool/ops/reduce.h>
#include <spool/ops/softmax.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

/// For each row, its maximum, and the sum of exp(x - maximum) less the 1 that the maximum gives.
struct RowSums {
  Tensor top, rest;

  explicit RowSums(const Call& call) {
    const View& x = call.view(0);
    if (!is_floating(x.dtype)) fail(call.op.name, "dtype ", x.dtype, " is not supported");
    const Dtype dtype = compute_dtype(x.dtype);
    const Shape shape = reduced_shape(x.sizes, call.as<OverAxes>().axes, true);
    top = allocate_tensor(call.op.name, shape, dtype, x.device);
    const Tensor ties = empty_like(top);
    const Tensor others = empty_like(top);
    launch(call.op.name, KernelId::kAmax, dtype, {view_of(top)}, {&x}, call.attributes);
    launch(call.op.name, KernelId::kExpSum, dtype, {view_of(ties), view_of(others)}, {&x, view_of(top)});
    rest = (ties - 1) + others;
  }
};

Tensor normalise(const Call& call, KernelId kernel, const Tensor& top, const Tensor& by) {
  Tensor result = empty_like(call.input(0));
  launch(call.op.name, kernel, top.dtype(), {view_of(result)}, {&call.view(0), view_of(top), view_of(by)});
  return result;
}

/// Whether one kernel can make all the passes over a row. The CPU's keeps several rows in its cache unless they are
/// along the last axis, and for a few numbers a plan's instructions are quicker.
bool is_fused(const Call& call, KernelId kernel) {
  const View& first = call.view(0);
  const auto axes = static_cast<uint64_t>(call.as<OverAxes>().axes);
  const auto is_alike = [&](const Input& x) { return x->dtype() == first.dtype && x->sizes() == first.sizes; };
  if (first.sizes.empty() || first.numel == 0 || !std::has_single_bit(axes)) return false;
  if (first.device.is_cpu()) {
    const int64_t length = first.sizes[std::countr_zero(axes)];
    const bool is_last = std::countr_zero(axes) == first.sizes.rank() - 1;
    if (is_last ? length < 8 && first.numel <= kSmallElements : length > 4096 || first.numel <= kSmallElements)
      return false;
  }
  return std::all_of(call.inputs.begin(), call.inputs.end(), is_alike) && is_floating(first.dtype) &&
         has_kernel(kernel, first.dtype, {call.op.name, {}, std::array{&first}, call.attributes});
}

Tensor by_rows(const Call& call, KernelId kernel, const Shape& shape) {
  const auto operand = [&](size_t k) { return call.input(k).is_cpu() ? call.input(k) : contiguous(call.input(k)); };
  const Tensor first = operand(0);
  Tensor result = allocate_tensor(call.op.name, shape, first.dtype(), first.device());
  launch(call.op.name, kernel, result.dtype(), {view_of(result)},
         {view_of(first), view_of(call.inputs.size() == 1 ? first : operand(1))}, call.attributes);
  return result;
}

Tensor by_rows(const Call& call, KernelId kernel) { return by_rows(call, kernel, call.view(0).sizes); }

Tensor sum_rows(const Context& e, const Tensor& x) {
  return sum_over(x, e.as<OverAxes>().axes, reduced_shape(x.sizes(), e.as<OverAxes>().axes, true),
                  compute_dtype(x.dtype()));
}

extern const Op kSoftmaxGrad;

/// A probability of 0 absorbs an infinite gradient, as the p log p of an entropy needs, but not an infinite tangent.
Tensor through_softmax(const Context& e, const Tensor& y, const Tensor& g) {
  Tensor result = call_op(kSoftmaxGrad, {y, g}, e.attributes());
  if (!zero_rule.may_have_infinite_tangents()) return result;
  return nan_where_absorbed(result, sum_rows(e, to(~isfinite(g), y.dtype())));
}

/// Of (y, g). Where one class has nearly all the probability, the mean of g under y rounds to that class's g, and
/// their difference is lost. So a second pass finds what the rounded mean lacks.
constexpr Op kSoftmaxGrad{
    .name = "softmax_grad",
    .kind = Kind::kOverAxes,
    .forward =
        [](const Call& call) {
          if (is_fused(call, KernelId::kRowSoftmaxGrad)) return by_rows(call, KernelId::kRowSoftmaxGrad);
          const View& y = call.view(0);
          const auto weighted = [&](const Shape& shape, Dtype dtype, const Tensor& mean, const Tensor& rest) {
            Tensor result = allocate_tensor(call.op.name, shape, dtype, y.device);
            launch(call.op.name, KernelId::kSoftmaxGrad, y.dtype, {view_of(result)},
                   {&y, &call.view(1), view_of(mean), view_of(rest)});
            return result;
          };
          const Shape rows = reduced_shape(y.sizes, call.as<OverAxes>().axes, true);
          const Tensor zero = number(call.op.name, 0, call.input(0));
          const Tensor mean = weighted(rows, zero.dtype(), zero, zero);
          return weighted(y.sizes, y.dtype, mean, weighted(rows, zero.dtype(), mean, zero));
        },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      const Tensor& y = e.input(0);
      // With the second pass, for rows of y that add up to 1.
      const auto by_y = [&] {
        const Tensor centred = e.input(1) - sum_rows(e, product_or_zero(e.input(1), y));
        return product_or_zero(gg - sum_rows(e, product_or_zero(gg, y)), centred);
      };
      return {if_needed(e, 0, by_y), if_needed(e, 1, [&] { return through_softmax(e, y, gg); })};
    },
};

/// The slope of a class that has most of the probability is y times the sum of the others. A steep op such as
/// log(1 - y) saw 1 - y instead, which is rounded, so this scales that class's gradient to match. Not where it is near
/// those of the others: what they have in common must still cancel.
Tensor as_rounded(const Context& e, const Tensor& g) {
  if (!zero_rule.passed.complement) return g;
  const Tensor y = widened(e.output().detach());
  const Tensor own = widened(g.detach());
  const Tensor rest = where(y > 0.5, 0, y);
  const Tensor others = sum_rows(e, rest);
  const Tensor stands_apart = abs(own - sum_rows(e, product_or_zero(own, rest)) / others) > 0.9 * abs(own);
  return chain(g, to(where((y > 0.5) & (y < 1) & stands_apart, (1 - y) / others, 1), g.dtype()));
}

constexpr Op kSoftmax{
    .name = "softmax",
    .kind = Kind::kOverAxes,
    .forward =
        [](const Call& call) {
          if (is_fused(call, KernelId::kRowSoftmax)) return by_rows(call, KernelId::kRowSoftmax);
          const RowSums sums(call);
          return normalise(call, KernelId::kSoftmax, sums.top, sums.rest + 1);
        },
    .saves = Saves::kOutput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {with_marks_of_rows(through_softmax(e, e.output(), as_rounded(e, g)), g, e.as<OverAxes>().axes)};
    },
};

/// Of (y, g, total): g - exp(y) total.
constexpr Op kLogSoftmaxGrad{
    .name = "log_softmax_grad",
    .kind = Kind::kElementwise,
    .result =
        [](const Call& call) {
          return Result{broadcast_shape(call), call.view(0).dtype};
        },
    .kernel = KernelId::kLogSoftmaxGrad,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      const Tensor by_total = chain_neg(chain(gg, exp(e.input(0))));
      return {chain_gradients(by_total, e.input(2)), gg, by_total};
    },
};

Tensor through_log_softmax(const Tensor& y, const Tensor& g, AxisMask axes) {
  const std::array<Input, 2> inputs{y, g};
  const Attributes attributes = OverAxes{axes};
  const Call call{kLogSoftmaxGrad, inputs, attributes};
  if (takes_fused_gradient() && is_fused(call, KernelId::kRowLogSoftmaxGrad))
    return by_rows(call, KernelId::kRowLogSoftmaxGrad);
  const Tensor total = sum_over(g, axes, reduced_shape(g.sizes(), axes, true), compute_dtype(g.dtype()));
  return call_op(kLogSoftmaxGrad, {y, g, total});
}

constexpr Op kLogSoftmax{
    .name = "log_softmax",
    .kind = Kind::kOverAxes,
    .forward =
        [](const Call& call) {
          if (is_fused(call, KernelId::kRowLogSoftmax)) return by_rows(call, KernelId::kRowLogSoftmax);
          const RowSums sums(call);
          return normalise(call, KernelId::kLogSoftmax, sums.top, log1p(sums.rest));
        },
    .saves = Saves::kOutput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {with_marks_of_rows(through_log_softmax(e.output(), g, e.as<OverAxes>().axes), g, e.as<OverAxes>().axes)};
    },
};

constexpr Op kLogsumexp{
    .name = "logsumexp",
    .kind = Kind::kOverAxes,
    .forward =
        [](const Call& call) {
          if (is_fused(call, KernelId::kRowLogsumexp)) {
            const Shape rows = reduced_shape(call.view(0).sizes, call.as<OverAxes>().axes, true);
            return reshape(by_rows(call, KernelId::kRowLogsumexp, rows), *call.shape);
          }
          const RowSums sums(call);
          return reshape(to(sums.top + log1p(sums.rest), call.view(0).dtype), *call.shape);
        },
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      // Not exp(x - result): a large result has lost the digits that the difference needs.
      return {
          chain(spread(g, e.as<OverAxes>().axes, e.input_shape(0)), call_op(kSoftmax, {e.input(0)}, e.attributes()))};
    },
};

Tensor along(const Op& op, const Tensor& x, int64_t dim) {
  return call_op(op, {x}, OverAxes{axis_mask(op.name, dim, x.impl(op.name).view.sizes)});
}

}  // namespace

OpList detail::softmax_ops() { return {&kSoftmax, &kSoftmaxGrad, &kLogSoftmax, &kLogSoftmaxGrad, &kLogsumexp}; }

Tensor detail::softmax_grad(const Tensor& y, const Tensor& g, int64_t dim) {
  return call_op(kSoftmaxGrad, {y, g}, OverAxes{AxisMask{1} << dim});
}

Tensor detail::log_softmax_grad(const Tensor& y, const Tensor& g, int64_t dim) {
  return through_log_softmax(y, g, AxisMask{1} << dim);
}

Tensor softmax(const Tensor& x, int64_t dim, std::optional<Dtype> dtype) {
  return along(kSoftmax, dtype ? to(x, *dtype) : x, dim);
}
Tensor log_softmax(const Tensor& x, int64_t dim, std::optional<Dtype> dtype) {
  return along(kLogSoftmax, dtype ? to(x, *dtype) : x, dim);
}

Tensor logsumexp(const Tensor& x, IntArrayRef dims, bool keepdim) {
  const AxisMask axes = reduced_axes("logsumexp", dims, x);
  return call_op(kLogsumexp, {is_integral(x.dtype()) ? to(x, get_default_dtype()) : x}, OverAxes{axes},
                 reduced_shape(x.sizes(), axes, keepdim));
}

}  // namespace spool
