#include <spool/ops/arithmetic.h>
#include <spool/ops/chain.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementary.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>

#include <numbers>

namespace spool {

using namespace detail;

namespace {

/// sqrt(1 - x^2), factored so that it keeps its digits near 1, and its infinite slope at 1.
Tensor cosine_of_asin(const Tensor& x) { return sqrt(product_or_zero(1 - x, conj(1 + x))); }

constexpr Op kSqrt{
    .name = "sqrt",
    .result = floating_elementwise,
    .kernel = KernelId::kSqrt,
    .saves = Saves::kOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain_div(g, 2 * e.output())}; },
};

constexpr Op kRsqrt{
    .name = "rsqrt",
    .result = floating_elementwise,
    .kernel = KernelId::kRsqrt,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {steep_chain_div(chain(g, e.output()), -2 * e.input(0))};
    },
};

constexpr Op kExp{
    .name = "exp",
    .result = floating_elementwise,
    .kernel = KernelId::kExp,
    .saves = Saves::kOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain(g, e.output())}; },
};

constexpr Op kExpm1{
    .name = "expm1",
    .result = floating_elementwise,
    .kernel = KernelId::kExpm1,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain(g, exp(e.input(0)))}; },
};

constexpr Op kLog{
    .name = "log",
    .result = floating_elementwise,
    .kernel = KernelId::kLog,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain_div(g, e.input(0))}; },
};

constexpr Op kLog1p{
    .name = "log1p",
    .result = floating_elementwise,
    .kernel = KernelId::kLog1p,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain_div(g, e.input(0) + 1)}; },
};

constexpr Op kLog2{
    .name = "log2",
    .result = floating_elementwise,
    .kernel = KernelId::kLog2,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {steep_chain_div(chain(g, number("log2", std::numbers::log2e, g)), e.input(0))};
    },
};

constexpr Op kSin{
    .name = "sin",
    .result = floating_elementwise,
    .kernel = KernelId::kSin,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {chain(g, cos(e.input(0)))}; },
};

constexpr Op kCos{
    .name = "cos",
    .result = floating_elementwise,
    .kernel = KernelId::kCos,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {chain(g, -sin(e.input(0)))}; },
};

constexpr Op kTan{
    .name = "tan",
    .result = floating_elementwise,
    .kernel = KernelId::kTan,
    .saves = Saves::kOutput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {chain(g, square(e.output()) + 1)}; },
};

constexpr Op kAsin{
    .name = "asin",
    .result = floating_elementwise,
    .kernel = KernelId::kAsin,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {steep_chain_div(g, cosine_of_asin(e.input(0)))};
    },
};

constexpr Op kAcos{
    .name = "acos",
    .result = floating_elementwise,
    .kernel = KernelId::kAcos,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {steep_chain_div(g, -cosine_of_asin(e.input(0)))};
    },
};

constexpr Op kAtan{
    .name = "atan",
    .result = floating_elementwise,
    .kernel = KernelId::kAtan,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {chain_div(g, square(e.input(0)) + 1)}; },
};

constexpr Op kSinh{
    .name = "sinh",
    .result = floating_elementwise,
    .kernel = KernelId::kSinh,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain(g, cosh(e.input(0)))}; },
};

constexpr Op kCosh{
    .name = "cosh",
    .result = floating_elementwise,
    .kernel = KernelId::kCosh,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {steep_chain(g, sinh(e.input(0)))}; },
};

Tensor hypot_slope(const Tensor& a, const Tensor& b);

constexpr Op kAtan2{
    .name = "atan2",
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

/// ints: whether the exponent is known not to be small.
constexpr Op kPow{
    .name = "pow",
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
        if (e.integer(0) != 0) return steep_chain(g, slope);
        // At a denormal x, a small p may bring back into range what x^(p - 1) has taken out of it.
        return steep_chain(g, where(isfinite(slope) | (x == 0) | ~isfinite(x), slope, p * power() / x));
      };
      // 0^p does not change with p >= 0.
      const auto by_exponent = [&] {
        const Tensor base = where((x == 0) & (real(p) >= 0), 1, x);
        return steep_chain(g, product_or_zero(power(), conj(log(base))));
      };
      return {if_needed(e, 0, by_base), if_needed(e, 1, by_exponent)};
    },
};

}  // namespace

OpList detail::elementary_ops() {
  return {&kSqrt, &kRsqrt, &kExp,  &kExpm1, &kLog,  &kLog1p, &kLog2,  &kSin,        &kCos, &kTan,
          &kAsin, &kAcos,  &kAtan, &kSinh,  &kCosh, &kAtan2, &kHypot, &kHypotSlope, &kPow};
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
Tensor atan2(const Tensor& y, const Tensor& x) { return call_op(kAtan2, {y, x}); }
Tensor hypot(const Tensor& a, const Tensor& b) { return call_op(kHypot, {a, b}); }

Tensor pow(const Tensor& x, const Tensor& exponent) { return call_op(kPow, {x, exponent}); }
Tensor pow(const Scalar& x, const Tensor& exponent) { return pow(number("pow", x, exponent), exponent); }

Tensor pow(const Tensor& x, const Scalar& exponent) {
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
  return call_op(kPow, {x, number("pow", exponent, x)}, {{p > 0.15 || p <= -1 ? 1 : 0}});
}

}  // namespace spool
