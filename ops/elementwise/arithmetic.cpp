#include <spool/core/check.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementary.h>
#include <spool/ops/in_place.h>
#include <spool/ops/reduce.h>

#include <limits>

namespace spool {
namespace detail {
namespace {

Result signed_elementwise(const Call& call) {
  const Result result = elementwise(call);
  if (result.dtype == kBool) fail(call.op.name, "dtype bool is not supported");
  return result;
}

/// `loses` marks where the other input was chosen.
Tensor share_of(const Context& e, const Tensor& g, const Tensor& loses) {
  return where(loses, final_zero(g), where(e.input(0) == e.input(1), g * 0.5, g));
}

constexpr Op kAdd{
    .name = "add",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kAdd,
    .gradient = [](const Context&, const Tensor& g) -> Gradients {
      return {g, g};
    },
};

constexpr Op kSub{
    .name = "sub",
    .kind = Kind::kElementwise,
    .result = signed_elementwise,
    .kernel = KernelId::kSub,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      zero_rule.passed.complement |= zero_rule.passed.steep && e.is_constant(0);
      return {g, e.needs(1) ? chain_neg(g) : Tensor()};
    },
};

constexpr Op kMul{
    .name = "mul",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kMul,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const bool is_square =
          e.needs(0) && e.edge(0).entry.get() == e.edge(1).entry.get() && e.edge(0).output == e.edge(1).output;
      const auto times = [&](size_t other) {
        if (e.is_constant(other)) return chain_constant(g, e.input(other));
        // There the factor may be a slope, from a user's gradient function.
        if (zero_rule.is_forward_mode) return steep_chain(g, e.input(other));
        return is_square ? chain_even(e, g, e.input(other)) : chain(g, e.input(other));
      };
      const Tensor first = e.needs(0) ? times(1) : Tensor();
      if (!e.needs(1)) return {first, Tensor()};
      // Not where it is differentiated again, as the two seeds would be added first, and could overflow.
      return {first, is_square && !first.requires_grad() ? first : times(0)};
    },
};

constexpr Op kDiv{
    .name = "div",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kDiv,
    .saves = Saves::kDivisor,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& divisor = e.input(1);
      const auto by_divisor = [&] {
        if (e.is_constant(0)) return chain_quotient(g, e.output(), divisor);
        return chain_neg(steep_chain_div(chain(g, e.output()), divisor));
      };
      return {if_needed(e, 0, [&] { return e.is_number(1) ? chain_div(g, divisor) : steep_chain_div(g, divisor); }),
              if_needed(e, 1, by_divisor)};
    },
};

constexpr Op kNeg{
    .name = "neg",
    .kind = Kind::kElementwise,
    .result = signed_elementwise,
    .kernel = KernelId::kNeg,
    .gradient = [](const Context&, const Tensor& g) -> Gradients { return {chain_neg(g)}; },
};

/// sign(x), as the slope of abs. Where the gradient of abs(x) is zero by arithmetic, as in its square, the function may
/// be smooth at the kink, with a second derivative that is lost. So that is NaN, and not 0.
constexpr Op kAbsSlope{
    .name = "abs_slope",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kSign,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      if (zero_rule.is_linearising)  // there the result must be linear in g
        return {where(e.input(0) == 0, steep_chain(g, number("abs", INFINITY, g)), final_zero(g))};
      const Tensor is_lost = (e.input(0) == 0) & (g == 0) & ~is_final_zero(g);
      return {where(is_lost, std::numeric_limits<double>::quiet_NaN(), full({}, final_zero(g), g.dtype()))};
    },
};

constexpr Op kAbs{
    .name = "abs",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kAbs,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {chain_even(e, g, call_op(kAbsSlope, {e.input(0)}))};
    },
};

constexpr Op kSign = elementwise_op("sign", KernelId::kSign, elementwise, Saves::kNothing, zero_gradient);
constexpr Op kFloor = elementwise_op("floor", KernelId::kFloor, elementwise, Saves::kNothing, zero_gradient);
constexpr Op kCeil = elementwise_op("ceil", KernelId::kCeil, elementwise, Saves::kNothing, zero_gradient);
constexpr Op kRound = elementwise_op("round", KernelId::kRound, elementwise, Saves::kNothing, zero_gradient);
constexpr Op kTrunc = elementwise_op("trunc", KernelId::kTrunc, elementwise, Saves::kNothing, zero_gradient);

constexpr Op kMinimum{
    .name = "minimum",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kMinimum,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {e.needs(0) ? share_of(e, g, e.input(0) > e.input(1)) : Tensor(),
              e.needs(1) ? share_of(e, g, e.input(1) > e.input(0)) : Tensor()};
    },
};

constexpr Op kMaximum{
    .name = "maximum",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kMaximum,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {e.needs(0) ? share_of(e, g, e.input(0) < e.input(1)) : Tensor(),
              e.needs(1) ? share_of(e, g, e.input(1) < e.input(0)) : Tensor()};
    },
};

constexpr Op kClamp{
    .name = "clamp",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kClamp,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {where((e.input(0) >= e.input(1)) & (e.input(0) <= e.input(2)), g, final_zero(g)), Tensor(), Tensor()};
    },
};

constexpr Op kFloorDivide =
    elementwise_op("floor_divide", KernelId::kFloorDivide, elementwise, Saves::kNothing, zero_gradient);

constexpr Op kRemainder{
    .name = "remainder",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kRemainder,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {g, e.needs(1) ? chain(g, -floor_divide(e.input(0).detach(), e.input(1).detach())) : Tensor()};
    },
};

constexpr Op kFmod =
    elementwise_op("fmod", KernelId::kFmod, elementwise, Saves::kInputs, [](const Context& e, Arg g) -> Gradients {
      if (!e.needs(1)) return {g, Tensor()};
      const Tensor a = to(e.input(0).detach(), compute_dtype(g.dtype()));
      const Tensor b = e.input(1).detach();
      return {g, chain(g, round((fmod(a, b) - a) / b))};
    });

Tensor divide_whole(const Op& op, const TensorOrScalar& dividend, const TensorOrScalar& divisor) {
  const OpScope scope(op.name);
  const Tensor a = beside(op.name, dividend, divisor);
  const Tensor b = beside(op.name, divisor, dividend);
  const Dtype dtype = result_dtype(std::array<Input, 2>{a, b});
  if (dtype == kBool) fail(op.name, "dtype bool is not supported");
  if (is_integral(dtype)) {
    check_values(op.name, b != 0, {}, [](const Tensors&) { fail("floor_divide", "an integer is divided by 0"); });
  }
  return call_op(op, {a, b});
}

Tensor with_alpha(const Op& op, const Tensor& a, const Tensor& b, const Scalar& alpha) {
  const OpScope scope(op.name);
  const auto [term, dtype] = times_alpha(a, b, alpha);
  return to(call_op(op, {a, term}), dtype);
}

Tensor with_bound(const Op& op, const Tensor& x, const Scalar& bound) {
  const Tensor other = number(op.name, bound, x);
  if (const Dtype dtype = result_dtype(std::array<Input, 2>{x, other}); is_integral(dtype))
    check_fits(op.name, bound, dtype);
  return call_op(op, {x, other});
}

Tensor round_with(const Op& op, const Tensor& x) {
  return is_integral(x.impl(op.name).view.dtype) ? clone(x) : call_op(op, {x});
}

}  // namespace

OpList arithmetic_ops() {
  return {&kAdd,  &kSub,   &kMul,     &kDiv,     &kNeg,   &kAbs,         &kAbsSlope,  &kSign,  &kFloor,
          &kCeil, &kRound, &kMinimum, &kMaximum, &kClamp, &kFloorDivide, &kRemainder, &kTrunc, &kFmod};
}

std::pair<Tensor, Dtype> times_alpha(const Tensor& a, const Tensor& b, const Scalar& alpha) {
  const Tensor factor = number("add", alpha, b);
  const Dtype dtype = result_dtype(std::array<Input, 3>{a, b, factor});
  return {to(b, is_half(dtype) ? kFloat32 : dtype) * alpha, dtype};
}

const Op& op_of(Update kind) { return *std::array{&kAdd, &kSub, &kMul, &kDiv}.at(static_cast<size_t>(kind)); }

}  // namespace detail

using namespace detail;

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b) { return call_binary(kAdd, a, b); }
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b) { return call_binary(kSub, a, b); }
Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b) { return call_binary(kMul, a, b); }
Tensor div(const TensorOrScalar& a, const TensorOrScalar& b) { return call_binary(kDiv, a, b); }

Tensor add(const Tensor& a, const Tensor& b, const Scalar& alpha) { return with_alpha(kAdd, a, b, alpha); }
Tensor sub(const Tensor& a, const Tensor& b, const Scalar& alpha) { return with_alpha(kSub, a, b, alpha); }

Tensor neg(const Tensor& x) { return call_op(kNeg, {x}); }

Tensor reciprocal(const Tensor& x) {
  const OpScope scope("reciprocal");
  return 1 / x;
}

Tensor square(const Tensor& x) {
  const OpScope scope("square");
  return x * x;
}

Tensor abs(const Tensor& x) {
  return is_complex(x.impl("abs").view.dtype) ? hypot(real(x), imag(x)) : call_op(kAbs, {x});
}

Tensor sign(const Tensor& x) { return call_op(kSign, {x}); }
Tensor floor(const Tensor& x) { return round_with(kFloor, x); }
Tensor ceil(const Tensor& x) { return round_with(kCeil, x); }
Tensor round(const Tensor& x) { return round_with(kRound, x); }
Tensor trunc(const Tensor& x) { return round_with(kTrunc, x); }
Tensor minimum(const Tensor& a, const Tensor& b) { return call_op(kMinimum, {a, b}); }
Tensor maximum(const Tensor& a, const Tensor& b) { return call_op(kMaximum, {a, b}); }
Tensor minimum(const Tensor& a, const Scalar& b) { return with_bound(kMinimum, a, b); }
Tensor maximum(const Tensor& a, const Scalar& b) { return with_bound(kMaximum, a, b); }

Tensor clamp(const Tensor& x, const std::optional<Scalar>& min, const std::optional<Scalar>& max) {
  if (!min && !max) fail("clamp", "needs a min or a max");
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool integers = is_integral(x.impl("clamp").view.dtype);
  // A bound past the near end of the range would be the result.
  if (integers && min && is_integral(min->dtype()) && min->to<int64_t>() > 0) check_fits("clamp", *min, x.dtype());
  if (integers && max && is_integral(max->dtype()) && max->to<int64_t>() < 0) check_fits("clamp", *max, x.dtype());
  return call_op(kClamp, {x, number("clamp", min.value_or(integers ? Scalar(INT64_MIN) : Scalar(-kInfinity)), x),
                          number("clamp", max.value_or(integers ? Scalar(INT64_MAX) : Scalar(kInfinity)), x)});
}

Tensor clamp_min(const Tensor& x, const Scalar& min) { return clamp(x, min); }
Tensor clamp_max(const Tensor& x, const Scalar& max) { return clamp(x, std::nullopt, max); }
Tensor clamp_min(const Tensor& x, const Tensor& min) { return where((x < min) | isnan(min), min, x); }
Tensor clamp_max(const Tensor& x, const Tensor& max) { return where((x > max) | isnan(max), max, x); }

Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max) {
  const OpScope scope("clamp");
  if (!min.defined() && !max.defined()) fail("clamp", "neither bound is given");
  const Tensor raised = min.defined() ? clamp_min(x, min) : x;
  return max.defined() ? clamp_max(raised, max) : raised;
}

Tensor floor_divide(const TensorOrScalar& a, const TensorOrScalar& b) { return divide_whole(kFloorDivide, a, b); }
Tensor remainder(const TensorOrScalar& a, const TensorOrScalar& b) { return divide_whole(kRemainder, a, b); }
Tensor fmod(const TensorOrScalar& a, const TensorOrScalar& b) { return divide_whole(kFmod, a, b); }

Tensor nan_to_num(const Tensor& x, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  const OpScope scope("nan_to_num");
  if (is_integral(x.dtype())) return clone(x);
  const double most = limits_of(x.dtype()).most;
  return where(isfinite(x), x,
               where(isnan(x), nan.value_or(0),
                     where(x > 0, full({}, posinf.value_or(most), x.options()), neginf.value_or(-most))));
}

}  // namespace spool
