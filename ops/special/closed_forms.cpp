#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <numbers>

namespace spool {

using namespace detail;

namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

/// g factor exp(-rate x^2), where the rate is 1 or 1/2.
Tensor gauss_grad(const Tensor& x, const Tensor& g, double factor, double rate);
Tensor logit_grad(const Tensor& x, const Tensor& g);
Tensor logaddexp_grad(const Tensor& a, const Tensor& b, const Tensor& g);

constexpr Op kGaussGrad{
    .name = "gauss_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kGaussGrad,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      const Tensor& x = e.input(0);
      const auto [factor, rate] = e.as<Gaussian>();
      const Tensor by_g = gauss_grad(x, gg, factor, rate);
      return {e.needs(0) ? chain(chain_gradients(by_g, e.input(1)), -x) * (2 * rate) : Tensor(), by_g};
    },
};

constexpr Op kErf = unary("erf", KernelId::kErf, [](Arg x, Arg g) { return gauss_grad(x, g, kErfSlope, 1); });
constexpr Op kErfc = unary("erfc", KernelId::kErfc, [](Arg x, Arg g) { return gauss_grad(x, g, -kErfSlope, 1); });

constexpr Op kErfinv{
    .name = "erfinv",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kErfinv,
    .saves = Saves::kOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor y = widened(e.output());
      return {steep_chain(g, exp(y * y) / kErfSlope)};
    },
};

constexpr Op kNdtr = unary("ndtr", KernelId::kNdtr, [](Arg x, Arg g) { return gauss_grad(x, g, kNormalPeak, 0.5); });

/// h, the normal density over ndtr. Its slope is -h (x + h), and far to the left that sum cancels. There it comes from
/// Laplace's continued fraction instead (DLMF 7.9.1).
extern const Op kNdtrRatio;
constexpr Op kNdtrRatio{
    .name = "ndtr_ratio",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kNdtrRatio,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor x = to(e.input(0), kFloat64);
      const Tensor h = call_op(kNdtrRatio, {x});
      const Tensor distance = where(x < -8, -x, 8);
      Tensor fraction = distance;
      for (int k = 20; k > 2; --k) fraction = distance + k / fraction;
      // With r = x + h = 1 / (distance + second), h r is 1 - r (second - r).
      const Tensor second = 2 / fraction;
      const Tensor r = 1 / (distance + second);
      return {chain(g, where(x < -8, r * (second - r) - 1, -chain(h, x + h)))};
    },
};

constexpr Op kLogNdtr =
    unary("log_ndtr", KernelId::kLogNdtr, [](Arg x, Arg g) { return chain(g, call_op(kNdtrRatio, {x})); });

/// The x <= 0 at which ndtr is `p`. Abramowitz and Stegun's 26.2.23 is within 5e-4, and each of Newton's steps on
/// log_ndtr doubles the digits.
Tensor lower_normal_quantile(const Tensor& p, int steps) {
  const Tensor target = log(p);
  const Tensor t = sqrt(-2 * target);
  Tensor x = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t;
  for (int step = 0; step < steps; ++step) x = x - (log_ndtr(x) - target) / call_op(kNdtrRatio, {x});
  return where(p == 0, target, x);
}

constexpr Op kNdtri{
    .name = "ndtri",
    .kind = Kind::kElementwise,
    .forward =
        [](const Call& call) {
          const Tensor p = to(call.input(0), kFloat64);
          const Tensor tail = minimum(p, 1 - p);
          const Tensor lower = lower_normal_quantile(tail, call.view(0).dtype == kFloat64 ? 3 : 2);
          // In the middle 2 p - 1 is exact, and erfinv keeps the digits of a result near 0.
          const Tensor x = where(tail >= 0.25, std::numbers::sqrt2 * erfinv(2 * p - 1), where(p < 0.5, lower, -lower));
          return to(x, call.view(0).dtype);
        },
    .saves = Saves::kOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {steep_chain(g, exp(e.output() * e.output() / 2) / kNormalPeak)};
    },
};

extern const Op kGeluGrad;
Tensor gelu_grad(const Tensor& x, const Tensor& g) { return call_op(kGeluGrad, {x, g}); }

constexpr Op kGelu = unary("gelu", KernelId::kGelu, [](Arg x, Arg g) { return gelu_grad(x, g); });

constexpr Op kGeluGrad{
    .name = "gelu_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kGeluGrad,
    .saves = Saves::kInputs,
    .gradient =
        [](const Context& e, const Tensor& gg) {
          return gradient_of_fused(e, gg, gelu_grad, [](const Tensor& x, const Tensor& g) {
            return chain(gauss_grad(x, g, kNormalPeak, 0.5), 2 - square(widened(x)));
          });
        },
};

extern const Op kGeluTanhGrad;
Tensor gelu_tanh_grad(const Tensor& x, const Tensor& g) { return call_op(kGeluTanhGrad, {x, g}); }

constexpr Op kGeluTanh = unary("gelu_tanh", KernelId::kGeluTanh, [](Arg x, Arg g) { return gelu_tanh_grad(x, g); });

/// g times the second derivative of x sigmoid(v), which is sigmoid'(v) (2 v' + x v'' - x v'^2 tanh(v / 2)).
Tensor gelu_tanh_curvature(const Tensor& given, const Tensor& g) {
  constexpr double kLinear = 4 * kNormalPeak;
  constexpr double kCubic = kLinear * 0.044715;
  const Tensor x = clamp(widened(given), -30, 30);  // it is 0 by then
  const Tensor squared = square(x);
  const Tensor v = x * (kLinear + kCubic * squared);
  const Tensor rise = kLinear + 3 * kCubic * squared;
  return chain(g, sigmoid(v) * sigmoid(-v) * (2 * rise + 6 * kCubic * squared - x * square(rise) * tanh(v / 2)));
}

constexpr Op kGeluTanhGrad{
    .name = "gelu_tanh_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kGeluTanhGrad,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e,
                   const Tensor& gg) { return gradient_of_fused(e, gg, gelu_tanh_grad, gelu_tanh_curvature); },
};

constexpr Op kLogit = steep(unary("logit", KernelId::kLogit, [](Arg x, Arg g) { return logit_grad(x, g); }));

constexpr Op kLogitGrad{
    .name = "logit_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kLogitGrad,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient =
        [](const Context& e, const Tensor& gg) {
          return gradient_of_fused(e, gg, logit_grad, [](const Tensor& x, const Tensor& g) {
            return logit_grad(x, logit_grad(x, chain(g, 2 * x - 1)));
          });
        },
};

/// Of x log(base). Where x is 0, the result is flat in y even at the pole of the logarithm.
Gradients gradient_of_times_log(const Context& e, const Tensor& g, Tensor (*logarithm)(const Tensor&), double shift) {
  const Tensor y = widened(e.input(1));
  const auto by_y = [&] {
    const Tensor slope = chain_div(e.input(0), shift == 0 ? y : y + shift);
    // Where a constant x is 0, so is the slope, and that is final.
    return steep_chain(e.is_constant(0) && zero_rule.is_needed_below ? where(e.input(0) == 0, final_zero(g), g) : g,
                       slope);
  };
  return {e.needs(0) ? steep_chain(g, logarithm(y)) : Tensor(), if_needed(e, 1, by_y)};
}

constexpr Op kXlogy{
    .name = "xlogy",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kXlogy,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) { return gradient_of_times_log(e, g, log, 0); },
};

constexpr Op kXlog1py{
    .name = "xlog1py",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kXlog1py,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) { return gradient_of_times_log(e, g, log1p, 1); },
};

constexpr Op kLogaddexp{
    .name = "logaddexp",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kLogaddexp,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {e.needs(0) ? logaddexp_grad(e.input(0), e.input(1), g) : Tensor(),
              e.needs(1) ? logaddexp_grad(e.input(1), e.input(0), g) : Tensor()};
    },
};

/// g sigmoid(a - b). The slope of a sigmoid is the product of its two sides, neither of which can overflow.
constexpr Op kLogaddexpGrad{
    .name = "logaddexp_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kLogaddexpGrad,
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      const Tensor by_g = logaddexp_grad(e.input(0), e.input(1), gg);
      const Tensor by_a = logaddexp_grad(e.input(1), e.input(0), chain_gradients(by_g, e.input(2)));
      return {by_a, chain_neg(by_a), by_g};
    },
};

constexpr Op kLog1mexp{
    .name = "log1mexp",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kLog1mexp,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor x = widened(e.input(0));
      return {steep_chain(g, where(x > 0, std::numeric_limits<double>::quiet_NaN(), -exp(x) / (0 - expm1(x))))};
    },
};

Tensor gauss_grad(const Tensor& x, const Tensor& g, double factor, double rate) {
  return call_op(kGaussGrad, {x, g}, Gaussian{factor, rate});
}
Tensor logit_grad(const Tensor& x, const Tensor& g) {
  return call_op(kLogitGrad, {x, zero_rule.is_marked ? g : mark_zeros(g, true)});
}
Tensor logaddexp_grad(const Tensor& a, const Tensor& b, const Tensor& g) { return call_op(kLogaddexpGrad, {a, b, g}); }

}  // namespace

OpList detail::special_ops() {
  return {&kErf,     &kErfc,      &kErfinv,        &kNdtr,         &kLogNdtr, &kNdtrRatio, &kGaussGrad,
          &kGelu,    &kGeluGrad,  &kGeluTanh,      &kGeluTanhGrad, &kLogit,   &kLogitGrad, &kXlogy,
          &kXlog1py, &kLogaddexp, &kLogaddexpGrad, &kLog1mexp,     &kNdtri};
}

Tensor erf(const Tensor& x) { return call_op(kErf, {x}); }
Tensor erfc(const Tensor& x) { return call_op(kErfc, {x}); }
Tensor erfinv(const Tensor& x) { return call_op(kErfinv, {x}); }
Tensor ndtr(const Tensor& x) { return call_op(kNdtr, {x}); }
Tensor log_ndtr(const Tensor& x) { return call_op(kLogNdtr, {x}); }
Tensor ndtri(const Tensor& p) {
  return in_floats("ndtri", p, [](Arg wide) { return call_op(kNdtri, {wide}); });
}

Tensor logit(const Tensor& x, std::optional<double> eps) {
  const OpScope scope("logit");
  if (eps && !(*eps >= 0 && *eps <= 0.5)) fail("logit", "eps is ", *eps, ", not in [0, 0.5]");
  return call_op(kLogit, {eps ? clamp(x, *eps, 1 - *eps) : x});
}

Tensor xlogy(const TensorOrScalar& x, const TensorOrScalar& y) { return call_binary(kXlogy, x, y); }
Tensor xlog1py(const TensorOrScalar& x, const TensorOrScalar& y) { return call_binary(kXlog1py, x, y); }

Tensor logaddexp(const TensorOrScalar& a, const TensorOrScalar& b) { return call_binary(kLogaddexp, a, b); }
Tensor log1mexp(const Tensor& x) { return call_op(kLog1mexp, {x}); }

Tensor gelu(const Tensor& x, std::string_view approximate) {
  if (approximate == "none") return call_op(kGelu, {x});
  const OpScope scope("gelu");
  if (approximate != "tanh") fail("gelu", "the approximation '", approximate, "' is neither 'none' nor 'tanh'");
  return call_op(kGeluTanh, {x});
}

}  // namespace spool
