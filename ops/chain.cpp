#include <spool/ops/arithmetic.h>
#include <spool/ops/chain.h>
#include <spool/ops/complex.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>

namespace spool::detail {
namespace {

constexpr Op kChain{
    .name = "chain",
    .result = floating_elementwise,
    .kernel = KernelId::kChain,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {if_needed(e, 0, [&] { return chain(gg, conj(e.input(1))); }),
              if_needed(e, 1, [&] { return product_or_zero(e.input(0), gg); })};
    },
};

constexpr Op kChainDiv{
    .name = "chain_div",
    .result = floating_elementwise,
    .kernel = KernelId::kChainDiv,
    .saves = Saves::kDivisor,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {if_needed(e, 0, [&] { return chain_div(gg, conj(e.input(1))); }),
              if_needed(e, 1, [&] { return -chain_div(product_or_zero(e.output(), gg), e.input(1)); })};
    },
};

constexpr Op kProductOrZero{
    .name = "product_or_zero",
    .result = floating_elementwise,
    .kernel = KernelId::kProductOrZero,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {if_needed(e, 0, [&] { return product_or_zero(gg, conj(e.input(1))); }),
              if_needed(e, 1, [&] { return product_or_zero(e.input(0), gg); })};
    },
};

}  // namespace

OpList chain_ops() { return {&kChain, &kChainDiv, &kProductOrZero}; }

Tensor chain(const Tensor& g, const Tensor& slope) { return call_op(kChain, {g, slope}); }
Tensor chain_div(const Tensor& g, const Tensor& run) { return call_op(kChainDiv, {g, run}); }
Tensor product_or_zero(const Tensor& a, const Tensor& b) { return call_op(kProductOrZero, {a, b}); }

Gradients gradient_of_fused(const Context& e, const Tensor& gg, FusedGradient first, FusedGradient second) {
  return {if_needed(e, 0, [&] { return second(e.input(0), product_or_zero(e.input(1), gg)); }),
          if_needed(e, 1, [&] { return conj(first(e.input(0), conj(gg))); })};
}

}  // namespace spool::detail
