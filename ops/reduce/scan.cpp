#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/scan.h>

namespace spool {

using namespace detail;

namespace {

Result scan_result(const Call& call) {
  const Shape& shape = call.view(0).sizes;
  if (const Shape& other = call.inputs.back()->sizes(); other != shape) {
    fail(call.op.name, "the gradient has shape ", other, ", but the input has shape ", shape);
  }
  const Dtype dtype = result_dtype(call.inputs);
  return {shape, is_integral(dtype) ? kInt64 : dtype};
}

Tensor call_scan(const Op& op, std::initializer_list<Input> inputs, int64_t dim, ScanOptions options) {
  const int64_t axis = wrap_axis(op.name, dim, (*inputs.begin())->impl(op.name).view.sizes);
  return call_op(op, inputs, Scanning{{axis}, options.exclusive, options.reverse});
}

ScanOptions options_of(const Context& e) { return {e.as<Scanning>().exclusive, e.as<Scanning>().reverse}; }
ScanOptions backwards(const Context& e) { return {e.as<Scanning>().exclusive, !e.as<Scanning>().reverse}; }

Tensor times(const Tensor& a, const Tensor& b) { return product_or_zero(a, conj(b)); }

/// e[0] = 0 and e[i + 1] = a[i] e[i] + b[i]. Its gradient is the same scan from the other end.
Tensor linear_scan(const Tensor& a, const Tensor& b, int64_t axis, bool reverse);

constexpr Op kLinearScan{
    .name = "linear_scan",
    .kind = Kind::kAlongAxis,
    .result = scan_result,
    .kernel = KernelId::kLinearScan,
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor by_b = linear_scan(conj(e.input(0)), g, e.as<Scanning>().axis, !options_of(e).reverse);
      return {e.needs(0) ? product_or_zero(by_b, e.output()) : Tensor(), by_b};
    },
};

Tensor linear_scan(const Tensor& a, const Tensor& b, int64_t axis, bool reverse) {
  return call_scan(kLinearScan, {a, b}, axis, {.exclusive = true, .reverse = reverse});
}

/// `with_zero_rule` in one kernel, of (result, g). It is no function of its own, so gradcheck does not call it again.
struct RowScanZeros : RuntimeOp {
  RowScanZeros() {
    name = "scan_zeros";
    kind = Kind::kAlongAxis;
    forward_many = [](const Call& call) {
      const Tensor out = empty_like(call.input(0));
      launch(call.op.name, KernelId::kRowScanZeros, out.dtype(), {view_of(out)},
             {view_of(contiguous(call.input(0))), view_of(contiguous(call.input(1)))}, call.attributes);
      return Outputs{{out}};
    };
    gradient = [](const Context& /*e*/, const Tensor& gg) -> Gradients { return {gg, Tensor()}; };
    is_repeatable = false;
  }
};

/// The gradient of a scan, with marks where every result that an element went into has a final zero in `g`. If it
/// `may_absorb`, it is also NaN where it is finite though one of those gradients is not.
Tensor with_zero_rule(const Context& e, Tensor result, const Tensor& g, bool may_absorb) {
  const int64_t axis = e.as<Scanning>().axis;
  const bool sets_marks = zero_rule.is_needed_below;
  if (!sets_marks && !may_absorb) return result;
  if (axis == g.dim() - 1 && result.dtype() == g.dtype() && has_kernel(KernelId::kRowScanZeros, g)) {
    static const auto* const op = new std::shared_ptr(std::make_shared<const RowScanZeros>());
    const auto [exclusive, reverse] = backwards(e);
    return call_many(**op, {result, g}, ScanZeros{{{axis}, exclusive, reverse}, sets_marks, may_absorb})[0];
  }
  const auto count = [&](const Tensor& flags) { return cumsum(to(flags, kFloat32), axis, backwards(e)); };
  if (may_absorb && may_not_be_finite(g)) result = nan_where_absorbed(result, count(~isfinite(g)));
  return sets_marks ? mark_zeros(result, count(~is_final_zero(g)) == 0) : result;
}

constexpr Op kCumsum{
    .name = "cumsum",
    .kind = Kind::kAlongAxis,
    .result = scan_result,
    .kernel = KernelId::kCumsum,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {with_zero_rule(e, cumsum(g, e.as<Scanning>().axis, backwards(e)), g, false)};
    },
};

constexpr Op kCumprod{
    .name = "cumprod",
    .kind = Kind::kAlongAxis,
    .result = scan_result,
    .kernel = KernelId::kCumprod,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor result = cumprod_grad(e.input(0), g, e.as<Scanning>().axis, options_of(e));
      return {with_zero_rule(e, result, g, zero_rule.passed.steep)};
    },
};

/// cumprod_grad is conj(p) s, with p the products before each element and s the sums that come back to it.
/// Moving x along gg moves p by t, where t[i + 1] = x[i] t[i] + gg[i] p[i].
Gradients cumprod_grad_gradient(const Context& e, const Tensor& given) {
  const int64_t axis = e.as<Scanning>().axis;
  const auto [exclusive, reverse] = options_of(e);
  const Dtype wide = promote_types(given.dtype(), kFloat64);  // p, s and t can leave a range that their products are in
  const Tensor x = to(e.input(0), wide);
  const Tensor gg = to(given, wide);
  const ScanOptions before{.exclusive = true, .reverse = reverse};
  const Tensor moved = times(gg, cumprod(x, axis, before));
  const Tensor t = linear_scan(x, moved, axis, reverse);

  Gradients result(2);
  if (e.needs(0)) {
    const Tensor g = to(e.input(1), wide);
    const Tensor later = linear_scan(conj(x), exclusive ? g : product_or_zero(g, x), axis, !reverse);
    const Tensor s = exclusive ? later : later + g;
    result[0] = product_or_zero(s, t) + cumprod_grad(x, product_or_zero(s, gg), axis, before);
  }
  if (e.needs(1)) result[1] = exclusive ? t : times(t, x) + moved;
  if (e.needs(1) && zero_rule.may_have_infinite_tangents())
    result[1] = nan_where_absorbed(result[1], cumsum(~isfinite(gg), axis, options_of(e)));
  return result;
}

constexpr Op kCumprodGrad{
    .name = "cumprod_grad",
    .kind = Kind::kAlongAxis,
    .result = scan_result,
    .kernel = KernelId::kCumprodGrad,
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = cumprod_grad_gradient,
};

}  // namespace

OpList detail::scan_ops() { return {&kCumsum, &kCumprod, &kCumprodGrad, &kLinearScan}; }

Tensor cumsum(const Tensor& x, int64_t dim, ScanOptions options) { return call_scan(kCumsum, {x}, dim, options); }
Tensor cumprod(const Tensor& x, int64_t dim, ScanOptions options) { return call_scan(kCumprod, {x}, dim, options); }

Tensor cumprod_grad(const Tensor& x, const Tensor& g, int64_t dim, ScanOptions options) {
  return call_scan(kCumprodGrad, {x, g}, dim, options);
}

}  // namespace spool
