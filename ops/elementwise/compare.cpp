#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/reduce.h>
#include <spool/ops/statistics.h>

#include <limits>

namespace spool {

using namespace detail;

namespace {

constexpr Op kEq = elementwise_op("eq", KernelId::kEq, predicate);
constexpr Op kNe = elementwise_op("ne", KernelId::kNe, predicate);
constexpr Op kLt = elementwise_op("lt", KernelId::kLt, predicate);
constexpr Op kLe = elementwise_op("le", KernelId::kLe, predicate);
constexpr Op kIsFinite = elementwise_op("isfinite", KernelId::kIsFinite, predicate);

constexpr Op kWhere{
    .name = "where",
    .kind = Kind::kElementwise,
    .result = [](const Call& call) -> Result {
      if (call.view(0).dtype != kBool) fail("where", "the condition has dtype ", call.view(0).dtype, ", not bool");
      return {broadcast_shape(call), result_dtype(call.inputs.subspan(1))};
    },
    .kernel = KernelId::kWhere,
    .saves = Saves::kFirstInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {Tensor(), e.needs(1) ? where(e.input(0), g, final_zero(g)) : Tensor(),
              e.needs(2) ? where(e.input(0), final_zero(g), g) : Tensor()};
    },
};

/// Rounded as `x` is, so that a 16-bit 0.1 equals 0.1.
Tensor comparand(const char* op, const Scalar& value, const Tensor& x) {
  const Dtype dtype = x.impl(op).view.dtype;
  if (!is_half(dtype) || is_complex(value.dtype())) return number(op, value, x);
  return number(op, dtype == kFloat16 ? Scalar(value.to<Half>()) : Scalar(value.to<BFloat16>()), x);
}

Tensor compare(const Op& op, const TensorOrScalar& a, const TensorOrScalar& b) {
  if (a.is_number() == b.is_number()) return call_binary(op, a, b);
  return a.is_number() ? call_op(op, {comparand(op.name, a.number(), b.tensor()), b.tensor()})
                       : call_op(op, {a.tensor(), comparand(op.name, b.number(), a.tensor())});
}

const Tensor& boolean(const char* op, const Tensor& x) {
  if (x.impl(op).view.dtype != kBool) fail(op, "needs bool tensors, not ", x.dtype());
  return x;
}

}  // namespace

OpList detail::compare_ops() { return {&kEq, &kNe, &kLt, &kLe, &kIsFinite, &kWhere}; }

Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b) { return compare(kEq, a, b); }
Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b) { return compare(kNe, a, b); }
Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b) { return compare(kLt, a, b); }
Tensor le(const TensorOrScalar& a, const TensorOrScalar& b) { return compare(kLe, a, b); }

Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b) {
  const OpScope scope("gt");
  return lt(b, a);
}

Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b) {
  const OpScope scope("ge");
  return le(b, a);
}

Tensor isnan(const Tensor& x) {
  const OpScope scope("isnan");
  return ne(x, x);
}

Tensor isinf(const Tensor& x) {
  const OpScope scope("isinf");
  if (x.is_complex()) return isinf(real(x)) | isinf(imag(x));
  return abs(x.detach()) == std::numeric_limits<double>::infinity();
}

Tensor isfinite(const Tensor& x) { return call_op(kIsFinite, {x}); }

Tensor logical_not(const Tensor& x) {
  const OpScope scope("logical_not");
  return eq(x, false);
}

Tensor logical_and(const Tensor& a, const Tensor& b) {
  const OpScope scope("logical_and");
  return minimum(to(a, kBool), to(b, kBool));
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
  const OpScope scope("logical_or");
  return maximum(to(a, kBool), to(b, kBool));
}

Tensor operator~(const Tensor& x) { return logical_not(boolean("operator~", x)); }
Tensor operator&(const Tensor& a, const Tensor& b) {
  return logical_and(boolean("operator&", a), boolean("operator&", b));
}
Tensor operator|(const Tensor& a, const Tensor& b) {
  return logical_or(boolean("operator|", a), boolean("operator|", b));
}

bool equal(const Tensor& a, const Tensor& b) {
  const OpScope scope("equal");
  return a.sizes() == b.sizes() && sum(a != b).item<int64_t>() == 0;
}

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b) {
  if (!a.is_number() || !b.is_number())
    return call_op(kWhere, {condition, beside("where", a, b), beside("where", b, a)});
  const OpScope scope("where");
  return where(condition, full({}, a.number(), condition.device()), b);
}

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  const OpScope scope("isclose");
  if (!(rtol >= 0 && atol >= 0)) fail("isclose", "the tolerances ", rtol, " and ", atol, " are not both 0 or more");
  const auto wide = [](const Tensor& x) { return to(x.detach(), promote_types(x.dtype(), kFloat64)); };
  const Tensor gap = abs(wide(a) - wide(b));
  const Tensor is_close = (a == b) | (isfinite(gap) & (gap <= atol + rtol * abs(wide(b))));
  return equal_nan ? is_close | (isnan(a) & isnan(b)) : is_close;
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  const OpScope scope("allclose");
  return all(isclose(a, b, rtol, atol, equal_nan)).item<bool>();
}

}  // namespace spool
