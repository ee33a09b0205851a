#include <spool/ops/activation.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/random.h>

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

}  // namespace

OpList detail::activation_ops() {
  return {&kRelu,    &kReluGrad,    &kMarkedReluGrad, &kTanh,        &kTanhGrad,
          &kSigmoid, &kSigmoidGrad, &kSoftplus,       &kSoftplusGrad};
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

Tensor dropout(const Tensor& x, double p, bool train) {
  const OpScope scope("dropout");
  if (!(p >= 0 && p <= 1)) fail("dropout", "the chance ", p, " is not in [0, 1]");
  if (!x.is_floating_point() && !x.is_complex()) fail("dropout", "dtype ", x.dtype(), " is not supported");
  if (!train || p == 0) return x;
  return where(rand(x.sizes(), x.device()) >= p, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

}  // namespace spool
