#include <spool/ops/draws.h>
#include <spool/ops/ops.h>
#include <spool/ops/rules.h>

namespace spool::detail {
namespace {

Tensor draw(const char* op, KernelId kernel, std::initializer_list<Input> parameters) {
  const Tensor& first = **parameters.begin();
  const Tensor index = reshape(arange(first.numel(), first.options()), first.sizes());
  std::vector<const View*> inputs{view_of(index)};
  for (const Input& parameter : parameters) inputs.push_back(view_of(*parameter));
  Tensor result = empty_like(first);
  const View* output = view_of(result);
  const RandomLog::Draw place = RandomLog::next(first.numel());
  launch(kernel, kFloat64,
         {op, {&output, 1}, inputs, {{static_cast<int64_t>(place.seed), static_cast<int64_t>(place.counter)}}});
  return result;
}

/// Of (a, the logs of draws). ints: the dtype to be precise for. Its gradient is not that of its forward function,
/// which only passes the draws on, so it is not in the registry, and gradcheck does not call it again.
struct Reparameterise : RuntimeOp {
  Reparameterise() {
    name = "gamma_draw";
    forward_many = [](const Call& call) { return Outputs{{call.input(1).detach()}, {0, 2}}; };
    saves = Saves::kChosen;
    gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensors saved = e.chosen();
      return {log_gamma_quantile_grad(saved[0], saved[1], g, static_cast<Dtype>(e.integer(0))), Tensor()};
    };
    is_repeatable = false;
  }
};

}  // namespace

Tensor draw_log_gamma(const Tensor& a, Dtype dtype) {
  static const auto* const op = new std::shared_ptr(std::make_shared<const Reparameterise>());
  const Tensor drawn = draw("gamma_draw", KernelId::kLogGammaDraw, {a});
  return call_many({**op, std::array<Input, 2>{a, drawn}, {{static_cast<int64_t>(dtype)}}})[0];
}

Tensor draw_poisson(const Tensor& rate) { return draw("poisson_draw", KernelId::kPoissonDraw, {rate}); }

Tensor draw_binomial(const Tensor& count, const Tensor& p) {
  return draw("binomial_draw", KernelId::kBinomialDraw, {count, p});
}

}  // namespace spool::detail
