#include <spool/core/check.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

void check_fractional(const char* op, const Tensor& x) {
  if (is_integral(x.dtype())) fail(op, "dtype ", x.dtype(), " is not supported");
}

/// The second pass takes out what the rounded mean left in.
Tensor deviations(const Tensor& x, IntArrayRef dims) {
  const Tensor centred = x - mean(x.detach(), dims, true);
  return centred - mean(centred, dims, true);
}

double freedom(const char* op, const Tensor& x, IntArrayRef dims, bool unbiased) {
  const AxisMask axes = reduced_axes(op, dims, x);
  double count = 1;
  for (int64_t axis = 0; axis < x.dim(); ++axis) count *= has_axis(axes, axis) ? static_cast<double>(x.size(axis)) : 1;
  return std::max(count - (unbiased ? 1 : 0), 0.0);
}

Tensor squared_size(const Tensor& x) { return x.is_complex() ? square(real(x)) + square(imag(x)) : square(x); }

/// In float64, with ones for none.
Tensor column_weights(const Tensor& given, const Tensor& rows) {
  if (!given.defined()) return ones(rows.size(1), rows.options().dtype(kFloat64));
  if (given.sizes() != Shape{rows.size(1)} || given.is_complex())
    fail("cov", "weights that are ", given.dtype(), " ", given.sizes(), " do not fit ", rows.size(1), " columns");
  check_values("cov", given >= 0, {given},
               [](const Tensors& in) { fail("cov", "a weight is ", min(in[0]).item<double>()); });
  return to(given, kFloat64);
}

}  // namespace

Tensor any(const Tensor& x, IntArrayRef dims, bool keepdim) {
  const OpScope scope("any");
  return sum(x != 0, dims, keepdim) > 0;
}

Tensor all(const Tensor& x, IntArrayRef dims, bool keepdim) {
  const OpScope scope("all");
  return sum(x == 0, dims, keepdim) == 0;
}

Tensor var(const Tensor& x, IntArrayRef dims, bool unbiased, bool keepdim) {
  const OpScope scope("var");
  check_fractional("var", x);
  const Tensor total = sum(squared_size(deviations(widened(x), dims)), dims, keepdim, kFloat64);
  return to(total / freedom("var", x, dims, unbiased), real_dtype(x.dtype()));
}

Tensor std(const Tensor& x, IntArrayRef dims, bool unbiased, bool keepdim) {
  const OpScope scope("std");
  check_fractional("std", x);
  return narrowed(norm(deviations(widened(x), dims), 2, dims, keepdim) / std::sqrt(freedom("std", x, dims, unbiased)),
                  x);
}

Tensor cov(const Tensor& x, int64_t correction, const Tensor& fweights, const Tensor& aweights) {
  return in_floats("cov", x, [&](Arg wide) {
    if (x.dim() > 2) fail("cov", "shape ", x.sizes(), " has more than two axes");
    const Tensor rows = x.dim() == 2 ? wide : unsqueeze(flatten(wide), 0);
    const Tensor importance = column_weights(aweights, rows);
    const Tensor weights = column_weights(fweights, rows) * importance;
    const Tensor shares = weights / sum(weights);
    const Tensor divisor = clamp_min(sum(weights) - correction * sum(shares * importance), 0);
    const auto centre = [&](Arg values) { return values - sum(values * to(shares, wide.dtype()), 1, true); };
    const Tensor centred = centre(centre(rows));  // the second pass takes out what the rounded mean left in
    const bool is_weighted = fweights.defined() || aweights.defined();
    const Tensor sums = matmul(is_weighted ? centred * to(weights, wide.dtype()) : centred, t(centred));
    return squeeze(is_weighted
                       ? sums / to(divisor, wide.dtype())
                       : sums / std::max(static_cast<double>(rows.size(1)) - static_cast<double>(correction), 0.0));
  });
}

Tensor norm(const Tensor& x, const Scalar& p, IntArrayRef dims, bool keepdim) {
  const OpScope scope("norm");
  check_fractional("norm", x);
  const auto order = p.to<double>();
  if (std::isnan(order)) fail("norm", "the order is nan");
  const Tensor wide = widened(x);
  const Tensor sizes = abs(wide);
  if (order == 1 || (x.numel() == 0 && order > 0)) return narrowed(sum(sizes, dims, keepdim), x);
  if (order == 0) return narrowed(sum(sign(sizes), dims, keepdim), x);
  const auto extreme = order > 0 ? amax : amin;
  if (std::isinf(order)) return narrowed(extreme(sizes, dims, keepdim), x);

  const Tensor leader = extreme(sizes.detach(), dims, true);
  const Tensor scale = where((leader > 0) & isfinite(leader), leader, 1);
  const Tensor total = sum(order == 2 ? squared_size(wide / scale) : pow(sizes / scale, order), dims, keepdim);
  const Tensor root = order == 2 ? sqrt(total) : pow(total, 1 / order);
  return narrowed(root * reshape(scale, total.sizes()), x);
}

}  // namespace spool
