#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/reduce.h>

namespace spool::detail {
namespace {

using Product = Tensor (*)(const Tensor&, const Tensor&);

/// Of a conj(b). Times is the product that takes a gradient past b.
template <Product Times>
Gradients gradient_of_product(const Context& e, const Tensor& gg) {
  zero_rule.passed.steep_slope |= e.op().is_steep;
  const auto by_second = [&] {
    return e.is_constant(0) ? chain_constant(chain_conj(gg), conj(e.input(0))) : chain_gradients(e.input(0), gg);
  };
  return {if_needed(e, 0, [&] { return Times(gg, conj(e.input(1))); }), if_needed(e, 1, by_second)};
}

/// Of a / conj(b).
template <Product Over>
Gradients gradient_of_quotient(const Context& e, const Tensor& gg) {
  zero_rule.passed.steep_slope |= e.op().is_steep;
  return {if_needed(e, 0, [&] { return Over(gg, conj(e.input(1))); }),
          if_needed(e, 1, [&] { return chain_neg(Over(chain_gradients(e.output(), gg), e.input(1))); })};
}

constexpr Op kChain =
    elementwise_op("chain", KernelId::kChain, floating_elementwise, Saves::kOtherFactor, gradient_of_product<chain>);
constexpr Op kChainDiv = elementwise_op("chain_div", KernelId::kChainDiv, floating_elementwise, Saves::kDivisor,
                                        gradient_of_quotient<chain_div>);
constexpr Op kSteepChain = steep(elementwise_op("steep_chain", KernelId::kSteepChain, floating_elementwise,
                                                Saves::kOtherFactor, gradient_of_product<steep_chain>));
constexpr Op kSteepChainDiv = steep(elementwise_op("steep_chain_div", KernelId::kSteepChainDiv, floating_elementwise,
                                                   Saves::kDivisor, gradient_of_quotient<steep_chain_div>));

constexpr Op kChainNeg{
    .name = "chain_neg",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kChainNeg,
    .gradient = [](const Context&, const Tensor& gg) -> Gradients { return {chain_neg(gg)}; },
};

constexpr Op kChainConstant = elementwise_op("chain_constant", KernelId::kChainConstant, floating_elementwise,
                                             Saves::kOtherFactor, gradient_of_product<chain_constant>);

constexpr Op kChainQuotient{
    .name = "chain_quotient",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kChainQuotient,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      const auto over_divisor = [&](const Tensor& a) {
        return chain_neg(steep_chain_div(chain_gradients(a, gg), e.input(2)));
      };
      return {if_needed(e, 0, [&] { return chain_quotient(gg, conj(e.input(1)), conj(e.input(2))); }),
              if_needed(e, 1, [&] { return over_divisor(e.input(0)); }),
              if_needed(e, 2, [&] { return over_divisor(e.output()); })};
    },
};

constexpr Op kChainGradients{
    .name = "chain_gradients",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kChainGradients,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {if_needed(e, 0, [&] { return chain_gradients(gg, chain_conj(e.input(1))); }),
              if_needed(e, 1, [&] { return chain_gradients(e.input(0), gg); })};
    },
};

struct Evenness {
  Word<bool> is_apart;  // from the entry whose gradient it is, since that will be made anew
};

constexpr Op kChainEven{
    .name = "chain_even",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kProductOrZero,
    .saves = Saves::kOtherFactor,
    .gradient =
        [](const Context& e, const Tensor& gg) {
          (e.as<Evenness>().is_apart ? zero_rule.passed.any_even : zero_rule.passed.even) = true;
          return gradient_of_product<chain>(e, gg);
        },
};

constexpr Op kProductOrZero{
    .name = "product_or_zero",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kProductOrZero,
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const auto by = [&](size_t i, const Tensor& seed, const Tensor& other) {
        return e.is_constant(1 - i) ? chain_constant(seed, conj(other)) : product_or_zero(seed, conj(other));
      };
      return {if_needed(e, 0, [&] { return by(0, g, e.input(1)); }),
              if_needed(e, 1, [&] { return by(1, chain_conj(g), e.input(0)); })};
    },
};

constexpr Op kMarkZeros{
    .name = "mark_zeros",
    .kind = Kind::kElementwise,
    .result = floating_elementwise,
    .kernel = KernelId::kMarkZeros,
    .gradient = [](const Context&, const Tensor& gg) -> Gradients {
      return {gg, Tensor()};
    },
};

constexpr Op kIsFinalZero = elementwise_op("is_final_zero", KernelId::kIsFinalZero, predicate);

}  // namespace

OpList chain_ops() {
  return {&kChain,         &kChainDiv,       &kSteepChain, &kSteepChainDiv, &kChainNeg,  &kChainConstant,
          &kChainQuotient, &kChainGradients, &kChainEven,  &kProductOrZero, &kMarkZeros, &kIsFinalZero};
}

Scalar final_zero(Dtype dtype) {
  if (!zero_rule.is_marked) return 0;
  return is_complex(dtype) ? Scalar(std::complex(-0.0, -0.0)) : Scalar(-0.0);
}

Tensor is_final_zero(const Tensor& g) { return zero_rule.is_marked ? call_op(kIsFinalZero, {g}) : g == 0; }

Tensor mark_zeros(const Tensor& g, const Tensor& is_flat) { return call_op(kMarkZeros, {g, is_flat}); }
Tensor mark_zeros(const Tensor& g, bool is_flat) { return mark_zeros(g, number("mark_zeros", is_flat ? 1 : 0, g)); }

Tensor with_marks_of_rows(const Tensor& result, const Tensor& g, AxisMask axes) {
  if (!zero_rule.is_needed_below) return result;
  return mark_zeros(result, sum_over(~is_final_zero(g), axes, reduced_shape(g.sizes(), axes, true), kInt64) == 0);
}

Tensor nan_where_absorbed(const Tensor& result, const Tensor& infinite_terms) {
  return where((infinite_terms > 0) & isfinite(result), std::numeric_limits<double>::quiet_NaN(), result);
}

bool may_not_be_finite(const Tensor& g) {
  if (!g.is_cpu() || g.is_complex() || Observer::any()) return true;
  return !std::isfinite(sum(g.detach(), kFloat64).item<double>());
}

Tensor chain(const Tensor& g, const Tensor& slope) { return call_op(kChain, {g, slope}); }
Tensor chain_div(const Tensor& g, const Tensor& run) { return call_op(kChainDiv, {g, run}); }
Tensor chain_neg(const Tensor& g) { return call_op(kChainNeg, {g}); }
Tensor product_or_zero(const Tensor& a, const Tensor& b) { return call_op(kProductOrZero, {a, b}); }

Tensor steep_chain(const Tensor& g, const Tensor& slope) {
  return call_op(zero_rule.is_marked ? kSteepChain : kChain, {g, slope});
}

Tensor steep_chain_div(const Tensor& g, const Tensor& run) {
  return call_op(zero_rule.is_marked ? kSteepChainDiv : kChainDiv, {g, run});
}

Tensor chain_constant(const Tensor& g, const Tensor& factor) {
  return call_op(zero_rule.is_marked ? kChainConstant : kProductOrZero, {g, factor});
}

Tensor chain_quotient(const Tensor& g, const Tensor& quotient, const Tensor& divisor) {
  if (!zero_rule.is_marked) return chain_neg(chain_div(product_or_zero(g, quotient), divisor));
  return call_op(kChainQuotient, {g, quotient, divisor});
}

/// A sweep through this product's own record is of a function that also has the slope in it, and so is not even.
Tensor chain_even(const Context& e, const Tensor& g, const Tensor& slope) {
  if (zero_rule.passed.any_even || (zero_rule.passed.even && e.is_differentiated())) return chain(g, slope);
  if (GradMode::is_enabled()) e.set_differentiated();
  return call_op(kChainEven, {g, slope}, Evenness{tracing.sees_ops || zero_rule.is_nested});
}

Tensor chain_gradients(const Tensor& a, const Tensor& b) {
  return call_op(zero_rule.is_marked ? kChainGradients : kProductOrZero, {a, b});
}

Tensor chain_conj(const Tensor& g) { return g.is_complex() ? complex(real(g), chain_neg(imag(g))) : g; }

Gradients gradient_of_fused(const Context& e, const Tensor& gg, FusedGradient first, FusedGradient second) {
  zero_rule.passed.steep_slope |= e.op().is_steep;
  return {if_needed(e, 0, [&] { return second(e.input(0), chain_gradients(e.input(1), gg)); }),
          if_needed(e, 1, [&] { return chain_conj(first(e.input(0), chain_conj(gg))); })};
}

}  // namespace spool::detail
