#include <spool/ops/activation.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/losses.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>

#include <cmath>

namespace spool::detail {
namespace {

extern const Op kChanceLossGrad;

/// Its kernel multiplies two inputs and divides by a third, which only float64 has the range for.
Result computed_in_float64(const Call& call) {
  const Result result = floating_elementwise(call);
  return {result.shape, result.dtype, is_complex(result.dtype) ? result.dtype : kFloat64};
}

/// Of (p, target, g). It is linear in the target.
constexpr Op kChanceLossGrad = elementwise_op(
    "binary_cross_entropy_grad", KernelId::kBinaryLossGrad, computed_in_float64, Saves::kInputs,
    [](const Context& e, Arg gg) -> Gradients {
      const auto again = [&](Arg y, Arg g) { return call_op(kChanceLossGrad, {e.input(0), y, g}, e.attributes()); };
      const Tensor p = to(e.input(0), kFloat64);
      const Tensor y = to(e.input(1), kFloat64);
      const Tensor both = chain_gradients(to(e.input(2), kFloat64), gg);
      const auto curve = [&](Arg share, Arg chance) {
        const Tensor run = where(chance < std::exp(-100.0), std::numeric_limits<double>::infinity(), chance);
        return chain_div(chain_div(product_or_zero(both, share), run), run);
      };
      const auto at = [&](int target) { return again(number(e.op().name, target, p), both); };
      return {if_needed(e, 0, [&] { return curve(y, p) + curve(1 - y, 1 - p); }),
              if_needed(e, 1, [&] { return at(1) + chain_neg(at(0)); }), if_needed(e, 2, [&] { return again(y, gg); })};
    });

constexpr Op kChanceLoss = steep(elementwise_op(
    "binary_cross_entropy", KernelId::kBinaryLoss, floating_elementwise, Saves::kInputs,
    [](const Context& e, Arg g) -> Gradients {
      const Tensor& p = e.input(0);
      zero_rule.passed.complement = true;  // the kernel forms 1 - p, which a softmax below must match
      const Dtype stored = e.as<Placement>().dtype;
      const auto by_chance = [&] { return call_op(kChanceLossGrad, {p, e.input(1), g}, e.attributes()); };
      const auto at = [&](int target) { return chance_losses(p, number(e.op().name, target, g), stored); };
      return {if_needed(e, 0, by_chance), if_needed(e, 1, [&] { return chain(g, at(1) - at(0)); })};
    }));

extern const Op kLogitLossGrad;

/// Of (x, target, g).
constexpr Op kLogitLossGrad =
    elementwise_op("binary_cross_entropy_with_logits_grad", KernelId::kLogitLossGrad, floating_elementwise,
                   Saves::kInputs, [](const Context& e, Arg gg) -> Gradients {
                     const Tensor x = widened(e.input(0));
                     const Tensor both = chain_gradients(e.input(2), gg);
                     return {if_needed(e, 0, [&] { return chain(both, sigmoid(x) * sigmoid(-x)); }),
                             if_needed(e, 1, [&] { return chain_neg(both); }), if_needed(e, 2, [&] {
                               return call_op(kLogitLossGrad, {x, e.input(1), gg});
                             })};
                   });

constexpr Op kLogitLoss = elementwise_op(
    "binary_cross_entropy_with_logits", KernelId::kLogitLoss, floating_elementwise, Saves::kInputs,
    [](const Context& e, Arg g) -> Gradients {
      const auto by_logit = [&] { return call_op(kLogitLossGrad, {e.input(0), e.input(1), g}); };
      return {if_needed(e, 0, by_logit), if_needed(e, 1, [&] { return chain_neg(chain(g, e.input(0))); })};
    });

struct HuberWidth {
  double delta, divisor;
};

/// Of the gap, and those two as numbers.
constexpr Op kHuber = elementwise_op(
    "huber_loss", KernelId::kHuber, floating_elementwise, Saves::kFirstInput, [](const Context& e, Arg g) -> Gradients {
      const auto [delta, divisor] = e.as<HuberWidth>();
      const Tensor slope = hardtanh(e.input(0), -delta, delta);
      return {chain_even(e, g, divisor == 1 ? slope : slope / divisor), Tensor(), Tensor()};
    });

}  // namespace

OpList loss_ops() { return {&kChanceLoss, &kChanceLossGrad, &kLogitLoss, &kLogitLossGrad, &kHuber}; }

Tensor chance_losses(const Tensor& p, const Tensor& target, Dtype stored) {
  return call_op(kChanceLoss, {p, target}, Placement{stored});
}
Tensor logit_losses(const Tensor& x, const Tensor& target) { return call_op(kLogitLoss, {x, target}); }
Tensor huber(const Tensor& gap, double delta, double divisor) {
  return call_op(kHuber, {gap, number(kHuber.name, delta, gap), number(kHuber.name, divisor, gap)},
                 HuberWidth{delta, divisor});
}

}  // namespace spool::detail
