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

/// Of (x, min, max).
constexpr Op kHardtanh =
    elementwise_op("hardtanh", KernelId::kClamp, elementwise, Saves::kInputs, [](const Context& e, Arg g) -> Gradients {
      const Tensor x = widened(e.input(0).detach());
      return {relu_grad(minimum(x - e.input(1), e.input(2) - x), g), Tensor(), Tensor()};
    });

constexpr Op kTanh = unary_by_output("tanh", KernelId::kTanh, [](Arg y, Arg g) { return tanh_grad(y, g); });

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

constexpr Op kSigmoid = unary_by_output("sigmoid", KernelId::kSigmoid, [](Arg y, Arg g) { return sigmoid_grad(y, g); });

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

Tensor relu_grad(const Tensor& y, const Tensor& g) {
  return call_op(zero_rule.is_marked ? kMarkedReluGrad : kReluGrad, {y, g});
}
Tensor tanh_grad(const Tensor& y, const Tensor& g) { return call_op(kTanhGrad, {y, g}); }
Tensor sigmoid_grad(const Tensor& y, const Tensor& g) { return call_op(kSigmoidGrad, {y, g}); }
Tensor softplus_grad(const Tensor& x, const Tensor& g) { return call_op(kSoftplusGrad, {x, g}); }

Tensor scaled_by(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

}  // namespace

OpList detail::activation_ops() {
  return {&kRelu,    &kReluGrad,    &kMarkedReluGrad, &kTanh,         &kTanhGrad,
          &kSigmoid, &kSigmoidGrad, &kSoftplus,       &kSoftplusGrad, &kHardtanh};
}

Tensor relu(const Tensor& x) { return call_op(kRelu, {x}); }
Tensor tanh(const Tensor& x) { return call_op(kTanh, {x}); }
Tensor sigmoid(const Tensor& x) { return call_op(kSigmoid, {x}); }

Tensor softplus(const Tensor& x, double beta, double threshold) {
  const OpScope scope("softplus");
  if (beta == 0) fail("softplus", "beta is 0");
  if (beta == 1 && threshold == std::numeric_limits<double>::infinity()) return call_op(kSoftplus, {x});
  if (is_half(x.dtype())) return to(softplus(to(x, kFloat32), beta, threshold), x.dtype());
  constexpr double kStraight = 800;  // from here on it is x in any precision, and beta x may have overflowed
  const Tensor scaled = x * beta;
  return where(scaled > std::min(threshold, kStraight), x, call_op(kSoftplus, {scaled}) / beta);
}

Tensor leaky_relu(const Tensor& x, const Scalar& negative_slope) {
  const OpScope scope("leaky_relu");
  return where(x > 0, x, x * negative_slope.to<double>());
}

Tensor silu(const Tensor& x) {
  const OpScope scope("silu");
  const Tensor wide = widened(x);
  return narrowed(chain(sigmoid(wide), wide), x);
}

Tensor mish(const Tensor& x) {
  return in_floats("mish", x, [](Arg wide) {
    // Out there it is relu in any precision, and the product would meet an infinity with a zero.
    return where(abs(wide.detach()) > 800, relu(wide), wide * tanh(softplus(wide)));
  });
}

Tensor log_sigmoid(const Tensor& x) {
  return in_floats("log_sigmoid", x, [](Arg wide) { return -softplus(-wide); });
}

Tensor elu(const Tensor& x, const Scalar& alpha, const Scalar& scale, const Scalar& input_scale) {
  return in_floats("elu", x, [&](Arg wide) {
    const Tensor curved = scaled_by(expm1(scaled_by(wide, input_scale.to<double>())), alpha.to<double>());
    return scaled_by(where(wide > 0, wide, curved), scale.to<double>());
  });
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
  return where(x > 0, x, x * reshape(weight, by_channel));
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

Tensor hardsigmoid(const Tensor& x) {
  return in_floats("hardsigmoid", x, [](Arg wide) { return (hardtanh(wide, -3, 3) + 3) / 6; });
}

Tensor hardswish(const Tensor& x) {
  return in_floats("hardswish", x,
                   [](Arg wide) { return where(abs(wide.detach()) >= 3, relu(wide), wide * (wide + 3) / 6); });
}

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
