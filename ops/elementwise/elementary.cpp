#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementary.h>

#include <numbers>

namespace spool {

using namespace detail;

namespace {

/// sqrt(1 - x^2), factored so that it keeps its digits near 1, and its infinite slope at 1.
Tensor cosine_of_asin(const Tensor& x) { return sqrt(product_or_zero(1 - x, conj(1 + x))); }

constexpr Op kSqrt =
    steep(unary_by_output("sqrt", KernelId::kSqrt, [](Arg y, Arg g) { return steep_chain_div(g, 2 * y); }));

constexpr Op kRsqrt{
    .name = "rsqrt",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kRsqrt,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {steep_chain_div(chain(g, e.output()), -2 * e.input(0))};
    },
};

constexpr Op kExp = steep(unary_by_output("exp", KernelId::kExp, [](Arg y, Arg g) { return steep_chain(g, y); }));
constexpr Op kExp2 = steep(unary_by_output(
    "exp2", KernelId::kExp2, [](Arg y, Arg g) { return steep_chain(g, widened(y) * std::numbers::ln2); }));
constexpr Op kExpm1 = steep(unary("expm1", KernelId::kExpm1, [](Arg x, Arg g) { return steep_chain(g, exp(x)); }));
constexpr Op kLog = steep(unary("log", KernelId::kLog, [](Arg x, Arg g) { return steep_chain_div(g, x); }));
constexpr Op kLog1p = steep(unary("log1p", KernelId::kLog1p, [](Arg x, Arg g) { return steep_chain_div(g, x + 1); }));
constexpr Op kLog2 = steep(unary("log2", KernelId::kLog2, [](Arg x, Arg g) {
  return steep_chain_div(chain(g, number("log2", std::numbers::log2e, g)), x);
}));
constexpr Op kLog10 = steep(unary("log10", KernelId::kLog10, [](Arg x, Arg g) {
  return steep_chain_div(chain(widened(g), number("log10", std::numbers::log10e, g)), x);
}));
constexpr Op kSin = unary("sin", KernelId::kSin, [](Arg x, Arg g) { return chain(g, cos(x)); });
constexpr Op kCos = unary("cos", KernelId::kCos, [](Arg x, Arg g) { return chain(g, -sin(x)); });
constexpr Op kTan = unary_by_output("tan", KernelId::kTan, [](Arg y, Arg g) { return chain(g, square(y) + 1); });
constexpr Op kAsin =
    steep(unary("asin", KernelId::kAsin, [](Arg x, Arg g) { return steep_chain_div(g, cosine_of_asin(x)); }));
constexpr Op kAcos =
    steep(unary("acos", KernelId::kAcos, [](Arg x, Arg g) { return steep_chain_div(g, -cosine_of_asin(x)); }));
constexpr Op kAtan = unary("atan", KernelId::kAtan, [](Arg x, Arg g) { return chain_div(g, square(x) + 1); });
constexpr Op kSinh = steep(unary("sinh", KernelId::kSinh, [](Arg x, Arg g) { return steep_chain(g, cosh(x)); }));
constexpr Op kCosh = steep(unary("cosh", KernelId::kCosh, [](Arg x, Arg g) { return steep_chain(g, sinh(x)); }));

constexpr Op kAsinh = unary("asinh", KernelId::kAsinh,
                            [](Arg x, Arg g) { return chain_div(g, hypot(widened(x), number("asinh", 1, x))); });

/// Two roots, since x^2 - 1 would cancel or overflow.
constexpr Op kAcosh = steep(unary("acosh", KernelId::kAcosh, [](Arg x, Arg g) {
  return steep_chain_div(g, sqrt(widened(x) - 1) * sqrt(widened(x) + 1));
}));

constexpr Op kAtanh = steep(unary("atanh", KernelId::kAtanh, [](Arg given, Arg g) {
  const Tensor x = widened(given);
  return steep_chain_div(g, where(abs(x.detach()) < 0.5, 1 - x * x, (1 - x) * (1 + x)));
}));

Tensor hypot_slope(const Tensor& a, const Tensor& b);

constexpr Op kAtan2{
    .name = "atan2",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kAtan2,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      // Divided twice by the radius, since its square overflows or underflows long before the slope does.
      const Tensor radius = hypot(e.input(0), e.input(1));
      const auto along = [&](size_t i) {
        return steep_chain_div(chain(g, hypot_slope(e.input(i), e.input(1 - i))), radius);
      };
      return {e.needs(0) ? along(1) : Tensor(), e.needs(1) ? chain_neg(along(0)) : Tensor()};
    },
};

constexpr Op kHypot{
    .name = "hypot",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kHypot,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const auto along = [&](size_t i) {
        return e.needs(i) ? chain_even(e, g, hypot_slope(e.input(i), e.input(1 - i))) : Tensor();
      };
      return {along(0), along(1)};
    },
};

constexpr Op kHypotSlope{
    .name = "hypot_slope",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kHypotSlope,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor sine = hypot_slope(e.input(1), e.input(0));
      const Tensor turn = chain(g, sine);
      const Tensor radius = hypot(e.input(0), e.input(1));
      return {chain(steep_chain_div(turn, radius), sine), steep_chain_div(chain(turn, -e.output()), radius)};
    },
};

Tensor hypot_slope(const Tensor& a, const Tensor& b) { return call_op(kHypotSlope, {a, b}); }

struct Power {
  Word<bool> is_not_small;  // whether the exponent is known not to be
};

constexpr Op kPow{
    .name = "pow",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kPow,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Dtype computed = is_half(g.dtype()) ? kFloat32 : g.dtype();
      const Tensor x = to(e.input(0), computed);
      const Tensor p = to(e.input(1), computed);
      const auto power = [&] { return computed == g.dtype() ? e.output() : pow(x, p); };
      const auto by_base = [&] {
        const Tensor slope = product_or_zero(p, conj(pow(x, p - 1)));
        if (e.as<Power>().is_not_small) return steep_chain(g, slope);
        // At a denormal x, a small p may bring back into range what x^(p - 1) has taken out of it.
        return steep_chain(g, where(isfinite(slope) | (x == 0) | ~isfinite(x), slope, p * power() / x));
      };
      // 0^p is flat but for its step at p = 0. A base that moves makes that step a slope: x^x falls steeply from 1.
      const auto by_exponent = [&] {
        const Tensor is_flat = e.is_constant(0) ? real(p) >= 0 : real(p) > 0;
        const Tensor base = where((x == 0) & is_flat, 1, x);
        return steep_chain(g, product_or_zero(power(), conj(log(base))));
      };
      return {if_needed(e, 0, by_base), if_needed(e, 1, by_exponent)};
    },
};

}  // namespace

OpList detail::elementary_ops() {
  return {&kSqrt, &kRsqrt, &kExp,  &kExpm1, &kLog,   &kLog1p,      &kLog2, &kSin,   &kCos,   &kTan,   &kAsin,  &kAcos,
          &kAtan, &kSinh,  &kCosh, &kAtan2, &kHypot, &kHypotSlope, &kPow,  &kAsinh, &kAcosh, &kAtanh, &kLog10, &kExp2};
}

Tensor sqrt(const Tensor& x) { return call_op(kSqrt, {x}); }
Tensor rsqrt(const Tensor& x) { return call_op(kRsqrt, {x}); }
Tensor exp(const Tensor& x) { return call_op(kExp, {x}); }
Tensor expm1(const Tensor& x) { return call_op(kExpm1, {x}); }
Tensor log(const Tensor& x) { return call_op(kLog, {x}); }
Tensor log1p(const Tensor& x) { return call_op(kLog1p, {x}); }
Tensor log2(const Tensor& x) { return call_op(kLog2, {x}); }
Tensor sin(const Tensor& x) { return call_op(kSin, {x}); }
Tensor cos(const Tensor& x) { return call_op(kCos, {x}); }
Tensor tan(const Tensor& x) { return call_op(kTan, {x}); }
Tensor asin(const Tensor& x) { return call_op(kAsin, {x}); }
Tensor acos(const Tensor& x) { return call_op(kAcos, {x}); }
Tensor atan(const Tensor& x) { return call_op(kAtan, {x}); }
Tensor sinh(const Tensor& x) { return call_op(kSinh, {x}); }
Tensor cosh(const Tensor& x) { return call_op(kCosh, {x}); }
Tensor asinh(const Tensor& x) { return call_op(kAsinh, {x}); }
Tensor acosh(const Tensor& x) { return call_op(kAcosh, {x}); }
Tensor atanh(const Tensor& x) { return call_op(kAtanh, {x}); }
Tensor log10(const Tensor& x) { return call_op(kLog10, {x}); }
Tensor exp2(const Tensor& x) { return call_op(kExp2, {x}); }
Tensor atan2(const Tensor& y, const Tensor& x) { return call_op(kAtan2, {y, x}); }
Tensor hypot(const Tensor& a, const Tensor& b) { return call_op(kHypot, {a, b}); }

Tensor pow(const TensorOrScalar& base, const TensorOrScalar& power) {
  if (base.is_number() || !power.is_number()) return call_binary(kPow, base, power);
  const Tensor& x = base.tensor();
  const Scalar& exponent = power.number();
  const OpScope scope("pow");
  const auto p = exponent.to<double>();
  if (is_integral(x.dtype())) {
    if (is_integral(exponent.dtype()) && p < 0)
      fail("pow", "an ", x.dtype(), " tensor to the negative power ", exponent);
  } else if (!is_complex(exponent.dtype())) {
    if (p == 1) return clone(x);
    if (p == 2) return x * x;
    if (p == 3) return x * x * x;
    if (p == 0.5) return sqrt(x);
    if (p == -0.5) return rsqrt(x);
    if (p == -1) return 1 / x;
  }
  return call_op(kPow, {x, number("pow", exponent, x)}, Power{p > 0.15 || p <= -1});
}

}  // namespace spool
