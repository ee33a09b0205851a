#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/gamma.h>

namespace spool {

using namespace detail;

namespace {

Tensor lgamma_grad(const Tensor& x, const Tensor& g);

Gradients polygamma_grad_gradient(const Context& e, const Tensor& gg) {
  const int64_t n = e.as<PolygammaOrder>().n;
  const int64_t next = n == INT64_MAX ? n - 1 : n + 1;  // that high, only the parity is left to matter
  return {e.needs(0) ? polygamma_grad(next, e.input(0), chain_gradients(e.input(1), gg)) : Tensor(),
          e.needs(1) ? polygamma_grad(n, e.input(0), gg) : Tensor()};
}

constexpr Op kLgamma = steep(unary("lgamma", KernelId::kLgamma, [](Arg x, Arg g) { return lgamma_grad(x, g); }));

constexpr Op kLgammaGrad{
    .name = "lgamma_grad",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kLgammaGrad,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& gg) { return gradient_of_fused(e, gg, lgamma_grad, digamma_grad); },
};

constexpr Op kSteepLgammaGrad = steep(elementwise_op("steep_lgamma_grad", KernelId::kSteepLgammaGrad,
                                                     floating_elementwise, Saves::kInputs, kLgammaGrad.gradient));
constexpr Op kDigamma = steep(unary("digamma", KernelId::kDigamma, [](Arg x, Arg g) { return digamma_grad(x, g); }));
constexpr Op kDigammaGrad = steep(elementwise_op("digamma_grad", KernelId::kPolygammaGrad, floating_elementwise,
                                                 Saves::kInputs, polygamma_grad_gradient));  // at order 0

constexpr Op kPolygamma{
    .name = "polygamma",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kPolygamma,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {polygamma_grad(e.as<PolygammaOrder>().n, e.input(0), g)};
    },
};

constexpr Op kPolygammaGrad = steep(elementwise_op("polygamma_grad", KernelId::kPolygammaGrad, floating_elementwise,
                                                   Saves::kInputs, polygamma_grad_gradient));

Tensor lgamma_grad(const Tensor& x, const Tensor& g) {
  return call_op(zero_rule.is_marked ? kSteepLgammaGrad : kLgammaGrad, {x, g});
}

Attributes order(const char* op, int64_t n) {
  if (n < 0) fail(op, "the order ", n, " is negative");
  return PolygammaOrder{n, zero_rule.is_marked};
}

}  // namespace

OpList detail::gamma_ops() {
  return {&kLgamma, &kLgammaGrad, &kSteepLgammaGrad, &kDigamma, &kDigammaGrad, &kPolygamma, &kPolygammaGrad};
}

Tensor lgamma(const Tensor& x) { return call_op(kLgamma, {x}); }
Tensor digamma(const Tensor& x) { return call_op(kDigamma, {x}); }
Tensor digamma_grad(const Tensor& x, const Tensor& g) {
  return call_op(kDigammaGrad, {x, g}, order("digamma_grad", 0));
}

Tensor polygamma(int64_t n, const Tensor& x) {
  const OpScope scope("polygamma");
  return n == 0 ? digamma(x) : call_op(kPolygamma, {x}, order("polygamma", n));
}

Tensor polygamma_grad(int64_t n, const Tensor& x, const Tensor& g) {
  return call_op(kPolygammaGrad, {x, g}, order("polygamma_grad", n));
}

}  // namespace spool
