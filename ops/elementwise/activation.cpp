#include <spool/ops/activation.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementary.h>
#include <spool/ops/random.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

Tensor relu_grad(const Tensor& y, const Tensor& g);
Tensor tanh_grad(const Tensor& y, const Tensor& g);
Tensor sigmoid_grad(const Tensor& y, const Tensor& g);
Tensor softplus_grad(const Tensor& x, const Tensor& g);
Tensor leaky_relu_grad(const Tensor& x, const Tensor& g, const Tensor& slope);
Tensor silu_grad(const Tensor& x, const Tensor& g);
Tensor hardsigmoid_grad(const Tensor& x, const Tensor& g);
Tensor hardswish_grad(const Tensor& x, const Tensor& g);

/// The zero that a kernel gives where its function is flat.
Tensor flat_zero(const Tensor& g) { return number("final_zero", final_zero(g), g); }

constexpr Op kRelu{
    .name = "relu",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kRelu,
    .saves = Saves::kOutput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {relu_grad(e.output(), g)}; },
};

constexpr Op kReluGrad{
    .name = "relu_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kReluGrad,
    .saves = Saves::kFirstInput,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {Tensor(), e.needs(1) ? relu_grad(e.input(0), gg) : Tensor()};
    },
};

constexpr Op kMarkedReluGrad = elementwise_op("marked_relu_grad", KernelId::kMarkedReluGrad, floating_elementwise,
                                              Saves::kFirstInput, kReluGrad.gradient);

/// Of (x, min, max): the distance to the nearer bound, which is positive between them.
constexpr Op kMargin = elementwise_op("margin", KernelId::kMargin, floating_elementwise, Saves::kInputs,
                                      [](const Context& e, Arg g) -> Gradients {
                                        const auto wide = [&](size_t i) { return to(e.input(i).detach(), kFloat64); };
                                        const Tensor is_low = wide(0) < wide(1) / 2 + wide(2) / 2;
                                        const Tensor by_low = chain_neg(where(is_low, g, final_zero(g)));
                                        const Tensor by_high = where(is_low, final_zero(g), g);
                                        return {chain_neg(by_low + by_high), by_low, by_high};
                                      });

/// Of (x, min, max).
constexpr Op kHardtanh =
    elementwise_op("hardtanh", KernelId::kClamp, elementwise, Saves::kInputs, [](const Context& e, Arg g) -> Gradients {
      return {relu_grad(call_op(kMargin, {widened(e.input(0).detach()), e.input(1), e.input(2)}), g), Tensor(),
              Tensor()};
    });

constexpr Op kHardsigmoid =
    unary("hardsigmoid", KernelId::kHardsigmoid, [](Arg x, Arg g) { return hardsigmoid_grad(x, g); });

/// Of (x, g, flat_zero).
constexpr Op kHardsigmoidGrad =
    elementwise_op("hardsigmoid_grad", KernelId::kHardsigmoidGrad, floating_elementwise, Saves::kFirstInput,
                   [](const Context& e, Arg gg) -> Gradients {
                     return {Tensor(), if_needed(e, 1, [&] { return hardsigmoid_grad(e.input(0), gg); }), Tensor()};
                   });

constexpr Op kTanhOp = unary_by_output("tanh", KernelId::kTanh, [](Arg y, Arg g) { return tanh_grad(y, g); });

constexpr Op kTanhGrad{
    .name = "tanh_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kTanhGrad,
    .saves = Saves::kInputs,
    .gradient =
        [](const Context& e, const Tensor& gg) {
          return gradient_of_fused(e, gg, tanh_grad, [](const Tensor& y, const Tensor& g) { return chain(g, -2 * y); });
        },
};

constexpr Op kSigmoidOp =
    unary_by_output("sigmoid", KernelId::kSigmoid, [](Arg y, Arg g) { return sigmoid_grad(y, g); });

constexpr Op kSigmoidGrad{
    .name = "sigmoid_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kSigmoidGrad,
    .saves = Saves::kInputs,
    .gradient =
        [](const Context& e, const Tensor& gg) {
          return gradient_of_fused(e, gg, sigmoid_grad,
                                   [](const Tensor& y, const Tensor& g) { return chain(g, 1 - 2 * y); });
        },
};

constexpr Op kSoftplus = unary("softplus", KernelId::kSoftplus, [](Arg x, Arg g) { return softplus_grad(x, g); });

constexpr Op kSoftplusGrad{
    .name = "softplus_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kSoftplusGrad,
    .saves = Saves::kInputs,
    .gradient =
        [](const Context& e, const Tensor& gg) {
          return gradient_of_fused(e, gg, softplus_grad, [](const Tensor& x, const Tensor& g) {
            return softplus_grad(x, softplus_grad(-x, g));
          });
        },
};

/// Of x, and a constant slope that is not zero.
constexpr Op kLeakyRelu = elementwise_op("leaky_relu", KernelId::kLeakyRelu, floating_elementwise, Saves::kInputs,
                                         [](const Context& e, Arg g) -> Gradients {
                                           return {leaky_relu_grad(e.input(0), g, e.input(1)), Tensor()};
                                         });

/// The same with any slopes. A constant factor that is zero makes a final zero.
constexpr Op kPrelu = elementwise_op(
    "prelu", KernelId::kLeakyRelu, floating_elementwise, Saves::kInputs, [](const Context& e, Arg g) -> Gradients {
      const Tensor& x = e.input(0);
      const Tensor& slope = e.input(1);
      const auto by_input = [&] {
        return e.is_constant(1) ? where(x > 0, g, chain_constant(g, slope)) : leaky_relu_grad(x, g, slope);
      };
      const auto by_slope = [&] {
        return (e.is_constant(0) ? chain_constant : chain)(where(x > 0, final_zero(g), g), x);
      };
      return {if_needed(e, 0, by_input), if_needed(e, 1, by_slope)};
    });

/// Of (x, g, slope).
constexpr Op kLeakyReluGrad = elementwise_op(
    "leaky_relu_grad", KernelId::kLeakyReluGrad, floating_elementwise, Saves::kInputs,
    [](const Context& e, Arg gg) -> Gradients {
      return {Tensor(), if_needed(e, 1, [&] { return leaky_relu_grad(e.input(0), gg, e.input(2)); }),
              if_needed(e, 2, [&] { return where(e.input(0) > 0, final_zero(gg), chain_gradients(e.input(1), gg)); })};
    });

extern const Op kEluGrad;

/// None of its scales is zero.
constexpr Op kElu = elementwise_op("elu", KernelId::kElu, floating_elementwise, Saves::kInputs,
                                   [](const Context& e, Arg g) -> Gradients {
                                     return {call_op(kEluGrad, {e.input(0), g}, e.attributes())};
                                   });

constexpr Op kEluGrad = elementwise_op(
    "elu_grad", KernelId::kEluGrad, floating_elementwise, Saves::kInputs, [](const Context& e, Arg gg) -> Gradients {
      const Tensor& x = e.input(0);
      const auto again = [&](Arg g) { return call_op(kEluGrad, {x, g}, e.attributes()); };
      const auto by_x = [&] {
        const Tensor both = chain_gradients(widened(e.input(1)), gg);
        return where(x > 0, final_zero(gg), chain(again(both), number("elu", e.as<EluScales>().of_input, both)));
      };
      return {if_needed(e, 0, by_x), if_needed(e, 1, [&] { return again(gg); })};
    });

/// Past this size these curves are straight in any precision, and an infinity would only meet a zero.
constexpr double kStraight = 800;

constexpr Op kSilu = unary("silu", KernelId::kSilu, [](Arg x, Arg g) { return silu_grad(x, g); });

Tensor silu_curvature(const Tensor& given, const Tensor& g) {
  const Tensor x = hardtanh(widened(given), -kStraight, kStraight);
  return chain(g, sigmoid(x) * sigmoid(-x) * (2 - x * tanh(x / 2)));
}

constexpr Op kSiluGrad =
    elementwise_op("silu_grad", KernelId::kSiluGrad, floating_elementwise, Saves::kInputs,
                   [](const Context& e, Arg gg) { return gradient_of_fused(e, gg, silu_grad, silu_curvature); });

constexpr Op kHardswish = unary("hardswish", KernelId::kHardswish, [](Arg x, Arg g) { return hardswish_grad(x, g); });

/// Of (x, g, flat_zero).
constexpr Op kHardswishGrad =
    elementwise_op("hardswish_grad", KernelId::kHardswishGrad, floating_elementwise, Saves::kInputs,
                   [](const Context& e, Arg gg) -> Gradients {
                     const Gradients both = gradient_of_fused(
                         e, gg, hardswish_grad, [](Arg x, Arg g) { return relu_grad(3 - abs(x.detach()), g) / 3; });
                     return {both[0], both[1], Tensor()};
                   });

Tensor relu_grad(const Tensor& y, const Tensor& g) {
  return call_op(zero_rule.is_marked ? kMarkedReluGrad : kReluGrad, {y, g});
}
Tensor tanh_grad(const Tensor& y, const Tensor& g) { return call_op(kTanhGrad, {y, g}); }
Tensor sigmoid_grad(const Tensor& y, const Tensor& g) { return call_op(kSigmoidGrad, {y, g}); }
Tensor softplus_grad(const Tensor& x, const Tensor& g) { return call_op(kSoftplusGrad, {x, g}); }
Tensor leaky_relu_grad(const Tensor& x, const Tensor& g, const Tensor& slope) {
  return call_op(kLeakyReluGrad, {x, g, slope});
}
Tensor silu_grad(const Tensor& x, const Tensor& g) { return call_op(kSiluGrad, {x, g}); }
Tensor hardsigmoid_grad(const Tensor& x, const Tensor& g) { return call_op(kHardsigmoidGrad, {x, g, flat_zero(g)}); }
Tensor hardswish_grad(const Tensor& x, const Tensor& g) { return call_op(kHardswishGrad, {x, g, flat_zero(g)}); }

}  // namespace

OpList detail::activation_ops() {
  return {
      &kRelu,     &kReluGrad,     &kMarkedReluGrad, &kTanhOp,        &kTanhGrad,      &kSigmoidOp,   &kSigmoidGrad,
      &kSoftplus, &kSoftplusGrad, &kHardtanh,       &kLeakyRelu,     &kLeakyReluGrad, &kPrelu,       &kElu,
      &kSilu,     &kSiluGrad,     &kHardswish,      &kHardswishGrad, &kMargin,        &kHardsigmoid, &kHardsigmoidGrad,
      &kEluGrad};
}

Tensor relu(const Tensor& x) { return call_op(kRelu, {x}); }
Tensor tanh(const Tensor& x) { return call_op(kTanhOp, {x}); }
Tensor sigmoid(const Tensor& x) { return call_op(kSigmoidOp, {x}); }

Tensor softplus(const Tensor& x, double beta, double threshold) {
  const OpScope scope("softplus");
  if (beta == 0) fail("softplus", "beta is 0");
  if (beta == 1 && threshold == std::numeric_limits<double>::infinity()) return call_op(kSoftplus, {x});
  if (is_half(x.dtype())) return to(softplus(to(x, kFloat32), beta, threshold), x.dtype());
  const Tensor scaled = x * beta;
  return where(scaled > std::min(threshold, kStraight), x, call_op(kSoftplus, {scaled}) / beta);
}

Tensor leaky_relu(const Tensor& x, const Scalar& negative_slope) {
  const OpScope scope("leaky_relu");
  const auto slope = negative_slope.to<double>();
  if (slope == 0) return call_op(kPrelu, {x, number("leaky_relu", slope, x)});
  return call_op(kLeakyRelu, {x, number("leaky_relu", slope, x)});
}

Tensor silu(const Tensor& x) { return call_op(kSilu, {x}); }

Tensor mish(const Tensor& x) {
  return in_floats("mish", x, [](Arg wide) {
    return where(abs(wide.detach()) > kStraight, relu(wide), wide * tanh(softplus(wide)));
  });
}

Tensor log_sigmoid(const Tensor& x) {
  return in_floats("log_sigmoid", x, [](Arg wide) { return -softplus(-wide); });
}

Tensor elu(const Tensor& x, const Scalar& alpha, const Scalar& scale, const Scalar& input_scale) {
  const EluScales scales{alpha.to<double>(), scale.to<double>(), input_scale.to<double>()};
  if (scales.alpha != 0 && scales.scale != 0 && scales.of_input != 0) return call_op(kElu, {x}, scales);
  return in_floats("elu", x, [&](Arg wide) { return relu(wide) * scales.scale; });  // whose zeros are final
}

/// Klambauer and others, "Self-normalizing neural networks", 2017.
Tensor selu(const Tensor& x) {
  const OpScope scope("selu");
  return elu(x, 1.6732632423543772848, 1.0507009873554804934);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const OpScope scope("prelu");
  if (!x.is_floating_point() || weight.dtype() != x.dtype())
    fail("prelu", "dtypes ", x.dtype(), " and ", weight.dtype(), " are not one floating dtype");
  if (weight.dim() > 1 || (weight.numel() != 1 && (x.dim() < 2 || weight.numel() != x.size(1))))
    fail("prelu", "a weight of shape ", weight.sizes(), " does not fit the channels of shape ", x.sizes());
  std::vector<int64_t> by_channel(x.dim(), 1);
  if (x.dim() > 1) by_channel[1] = weight.numel();
  return call_op(kPrelu, {x, reshape(weight, by_channel)});
}

Tensor hardtanh(const Tensor& x, const Scalar& min, const Scalar& max) {
  const OpScope scope("hardtanh");
  if (!(min.to<double>() <= max.to<double>())) fail("hardtanh", "the bounds ", min, " and ", max, " are not in order");
  if (is_integral(x.dtype())) return clamp(x, min, max);
  return call_op(kHardtanh, {x, number("hardtanh", min, x), number("hardtanh", max, x)});
}

Tensor relu6(const Tensor& x) {
  const OpScope scope("relu6");
  return hardtanh(x, 0, 6);
}

Tensor hardsigmoid(const Tensor& x) { return call_op(kHardsigmoid, {x}); }
Tensor hardswish(const Tensor& x) { return call_op(kHardswish, {x}); }

Tensor glu(const Tensor& x, int64_t dim) {
  return in_floats("glu", x, [&](Arg wide) {
    if (x.dim() == 0 || x.size(dim) % 2 != 0) fail("glu", "axis ", dim, " of shape ", x.sizes(), " has no two halves");
    const int64_t half = x.size(dim) / 2;
    return narrow(wide, dim, 0, half) * sigmoid(narrow(wide, dim, half, half));
  });
}

Tensor dropout(const Tensor& x, double p, bool train) {
  const OpScope scope("dropout");
  if (!(p >= 0 && p <= 1)) fail("dropout", "the chance ", p, " is not in [0, 1]");
  if (!x.is_floating_point() && !x.is_complex()) fail("dropout", "dtype ", x.dtype(), " is not supported");
  if (!train || p == 0) return x;
  return where(rand(x.sizes(), x.device()) >= p, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

}  // namespace spool
