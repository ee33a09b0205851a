#include <spool/ops/chain.h>
#include <spool/ops/gamma.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>

namespace spool {

using namespace detail;

namespace {

Tensor lgamma_grad(const Tensor& x, const Tensor& g);

Gradients polygamma_grad_gradient(const Context& e, const Tensor& gg) {
  const int64_t n = e.integer(0);
  const int64_t next = n == INT64_MAX ? n - 1 : n + 1;  // that high, only the parity is left to matter
  return {e.needs(0) ? polygamma_grad(next, e.input(0), chain_gradients(e.input(1), gg)) : Tensor(),
          e.needs(1) ? polygamma_grad(n, e.input(0), gg) : Tensor()};
}

constexpr Op kLgamma{
    .name = "lgamma",
    .result = floating_elementwise,
    .kernel = KernelId::kLgamma,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {lgamma_grad(e.input(0), g)}; },
};

constexpr Op kLgammaGrad{
    .name = "lgamma_grad",
    .result = floating_elementwise,
    .kernel = KernelId::kLgammaGrad,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& gg) { return gradient_of_fused(e, gg, lgamma_grad, digamma_grad); },
};

constexpr Op kSteepLgammaGrad{
    .name = "steep_lgamma_grad",
    .result = floating_elementwise,
    .kernel = KernelId::kSteepLgammaGrad,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = kLgammaGrad.gradient,
};

constexpr Op kDigamma{
    .name = "digamma",
    .result = floating_elementwise,
    .kernel = KernelId::kDigamma,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {digamma_grad(e.input(0), g)}; },
};

constexpr Op kDigammaGrad{
    .name = "digamma_grad",
    .result = floating_elementwise,
    .kernel = KernelId::kPolygammaGrad,  // at order 0
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = polygamma_grad_gradient,
};

constexpr Op kPolygamma{
    .name = "polygamma",
    .result = floating_elementwise,
    .kernel = KernelId::kPolygamma,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {polygamma_grad(e.integer(0), e.input(0), g)};
    },
};

constexpr Op kPolygammaGrad{
    .name = "polygamma_grad",
    .result = floating_elementwise,
    .kernel = KernelId::kPolygammaGrad,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = polygamma_grad_gradient,
};

Tensor lgamma_grad(const Tensor& x, const Tensor& g) {
  return call_op(zero_rule.is_marked ? kSteepLgammaGrad : kLgammaGrad, {x, g});
}

Attributes order(const char* op, int64_t n) {
  if (n < 0) fail(op, "the order ", n, " is negative");
  return {{n, zero_rule.is_marked ? 1 : 0}};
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
