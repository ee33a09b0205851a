// Each op is told its result's shape.
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/creation.h>
#include <spool/ops/indexing.h>
#include <spool/ops/join.h>
#include <spool/ops/reduce.h>
#include <spool/ops/scan.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

Result reduction_result(const Call& call) { return {*call.shape, call.as<Reducing>().dtype}; }

int64_t count_along(const Shape& shape, AxisMask axes) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) count *= has_axis(axes, axis) ? shape[axis] : 1;
  return count;
}

Result choice_result(const Call& call) {
  const View& x = call.view(0);
  if (count_along(x.sizes, call.as<Reducing>().axes) == 0)
    fail(call.op.name, "shape ", x.sizes, " has no elements to choose from");
  return {*call.shape, reduction_result(call).dtype, x.dtype};
}

constexpr Op kSum{
    .name = "sum",
    .kind = Kind::kOverAxes,
    .result = reduction_result,
    .kernel = KernelId::kSum,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {spread(g, e.as<Reducing>().axes, e.input_shape(0))};
    },
};

constexpr Op kMean{
    .name = "mean",
    .kind = Kind::kOverAxes,
    .result = reduction_result,
    .kernel = KernelId::kSum,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor share = g / e.as<Reducing>().divisor;
      const bool loses_marks = zero_rule.is_needed_below && (g.is_complex() || is_half(g.dtype()));
      return {
          spread(loses_marks ? mark_zeros(share, is_final_zero(g)) : share, e.as<Reducing>().axes, e.input_shape(0))};
    },
};

/// Over one axis. A product is the last of the running products.
constexpr Op kProd{
    .name = "prod",
    .kind = Kind::kOverAxes,
    .result = reduction_result,
    .kernel = KernelId::kProd,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& x = e.input(0);
      if (x.dim() == 0 || x.numel() == 0) return {x.dim() == 0 ? g : Tensor()};
      const int64_t axis = std::countr_zero(static_cast<uint64_t>(e.as<Reducing>().axes));
      const Tensor last = reshape(g, reduced_shape(x.sizes(), e.as<Reducing>().axes, true));
      const Tensor seeds = cat({zeros_like(narrow(x, axis, 0, x.size(axis) - 1)), last}, axis);
      Tensor result = cumprod_grad(x, seeds, axis);
      if (zero_rule.passed.steep && may_not_be_finite(g)) result = nan_where_absorbed(result, ~isfinite(last));
      return {with_marks_of_rows(result, last, e.as<Reducing>().axes)};
    },
};

Gradients share_among_ties(const Context& e, const Tensor& g) {
  const Tensor& x = e.input(0);
  const AxisMask axes = e.as<Reducing>().axes;
  const Tensor chosen = (x == spread(e.output(), axes, x.sizes())) | isnan(x);
  const Tensor ties = sum_over(chosen, axes, g.sizes(), compute_dtype(g.dtype()));
  return {where(chosen, spread(g / ties, axes, x.sizes()), final_zero(g))};
}

constexpr Op kAmax{
    .name = "amax",
    .kind = Kind::kOverAxes,
    .result = choice_result,
    .kernel = KernelId::kAmax,
    .saves = Saves::kInputsAndOutput,
    .gradient = share_among_ties,
};

constexpr Op kAmin{
    .name = "amin",
    .kind = Kind::kOverAxes,
    .result = choice_result,
    .kernel = KernelId::kAmin,
    .saves = Saves::kInputsAndOutput,
    .gradient = share_among_ties,
};

constexpr Op kArgmax{.name = "argmax", .kind = Kind::kOverAxes, .result = choice_result, .kernel = KernelId::kArgmax};
constexpr Op kArgmin{.name = "argmin", .kind = Kind::kOverAxes, .result = choice_result, .kernel = KernelId::kArgmin};

/// The result has `dtype`, or else that of `x`.
Tensor reduce(const Op& op, const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<Dtype> dtype = {}) {
  const AxisMask axes = reduced_axes(op.name, dims, x);
  const auto count = static_cast<double>(count_along(x.sizes(), axes));
  const double divisor = &op == &kMean ? count : count == 0 ? -1 : 1;  // sums start at -0, and an empty one is +0
  return call_op(op, {x}, Reducing{{axes}, dtype.value_or(x.dtype()), divisor},
                 reduced_shape(x.sizes(), axes, keepdim));
}

Dtype total_dtype(const char* op, const Tensor& x) { return is_integral(x.impl(op).view.dtype) ? kInt64 : x.dtype(); }

std::tuple<Tensor, Tensor> extreme_along(const char* name, const Op& position, const Tensor& x, int64_t dim,
                                         bool keepdim) {
  const OpScope scope(name);
  const Tensor index = reduce(position, x, dim, true, kInt64);
  const Tensor values = gather(x, dim, index);
  // The gather keeps its own indices, so that the user may change those returned.
  return {keepdim ? values : squeeze(values, dim), (keepdim ? index : squeeze(index, dim)).clone()};
}

}  // namespace

namespace detail {

OpList reduce_ops() { return {&kSum, &kMean, &kProd, &kAmax, &kAmin, &kArgmax, &kArgmin}; }

AxisMask reduced_axes(const char* op, IntArrayRef dims, const Tensor& x) {
  const Shape& shape = x.impl(op).view.sizes;
  return dims.empty() ? (AxisMask{1} << shape.rank()) - 1 : axis_mask(op, dims, shape);
}

Shape reduced_shape(const Shape& shape, AxisMask axes, bool keepdim) {
  Shape result;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (keepdim || !has_axis(axes, axis)) result.push_back(has_axis(axes, axis) ? 1 : shape[axis]);
  }
  return result;
}

Tensor sum_over(const Tensor& x, AxisMask axes, const Shape& shape, Dtype dtype) {
  return call_op(kSum, {x}, Reducing{{axes}, dtype, 1}, shape);
}

Tensor sum_to(const Tensor& x, const Shape& shape, Dtype dtype) {
  const Shape& from = x.sizes();
  if (broadcast_shapes("sum_to", from, shape) != from) fail("sum_to", "shape ", from, " does not reduce to ", shape);
  const int64_t lead = from.rank() - shape.rank();
  AxisMask axes = 0;
  for (int64_t axis = 0; axis < from.rank(); ++axis) {
    if (axis < lead || shape[axis - lead] != from[axis]) axes |= AxisMask{1} << axis;
  }
  return sum_over(x, axes, shape, dtype);
}

Tensor spread(const Tensor& reduced, AxisMask axes, const Shape& shape) {
  const Shape kept = reduced_shape(shape, axes, true);
  return expand(reduced.dim() == 0 || reduced.sizes() == kept ? reduced : reshape(reduced, kept), shape);
}

}  // namespace detail

Tensor sum(const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<Dtype> dtype) {
  return reduce(kSum, x, dims, keepdim, dtype.value_or(total_dtype("sum", x)));
}

Tensor mean(const Tensor& x, IntArrayRef dims, bool keepdim, std::optional<Dtype> dtype) {
  if (const Dtype result = dtype.value_or(x.impl("mean").view.dtype); is_integral(result)) {
    fail("mean", "dtype ", result, " is not supported; convert with to(kFloat32), or pass a floating dtype");
  }
  return reduce(kMean, x, dims, keepdim, dtype);
}

Tensor sum(const Tensor& x, Dtype dtype) { return sum(x, {}, false, dtype); }
Tensor mean(const Tensor& x, Dtype dtype) { return mean(x, {}, false, dtype); }

Tensor prod(const Tensor& x, int64_t dim, bool keepdim) {
  return reduce(kProd, x, dim, keepdim, total_dtype("prod", x));
}

Tensor prod(const Tensor& x) {
  const OpScope scope("prod");
  return prod(flatten(x), 0);
}

Tensor amax(const Tensor& x, IntArrayRef dims, bool keepdim) { return reduce(kAmax, x, dims, keepdim); }
Tensor amin(const Tensor& x, IntArrayRef dims, bool keepdim) { return reduce(kAmin, x, dims, keepdim); }

Tensor max(const Tensor& x) {
  const OpScope scope("max");
  return amax(x);
}

Tensor min(const Tensor& x) {
  const OpScope scope("min");
  return amin(x);
}

Tensor argmax(const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return reduce(kArgmax, x, dim ? IntArrayRef(*dim) : IntArrayRef(), keepdim, kInt64);
}

Tensor argmin(const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return reduce(kArgmin, x, dim ? IntArrayRef(*dim) : IntArrayRef(), keepdim, kInt64);
}

std::tuple<Tensor, Tensor> max(const Tensor& x, int64_t dim, bool keepdim) {
  return extreme_along("max", kArgmax, x, dim, keepdim);
}
std::tuple<Tensor, Tensor> min(const Tensor& x, int64_t dim, bool keepdim) {
  return extreme_along("min", kArgmin, x, dim, keepdim);
}

}  // namespace spool
