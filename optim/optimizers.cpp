#include <spool/ops/ops.h>
#include <spool/optim/optimizers.h>
#include <spool/optim/updates.h>

#include <cmath>

namespace spool::optim {

using namespace detail;

namespace {

/// It is filled with `first` at first, and follows a parameter that has moved.
const Tensor& state_for(const Tensor& values, Tensor& state, double first = 0) {
  return state = state.defined() ? to(state, values.options()) : full_like(values, first);
}

/// Counts one more, on the host, which need not wait to read it.
double count_step(StateDict& state) {
  Tensor& count = state["step"];
  count = count.defined() ? count.to(kCPU, kInt64) : zeros({}, kInt64);
  return static_cast<double>(++*count.data_ptr<int64_t>());
}

/// A step count and `always`, with those of `optional` that are given, since options may change between steps.
StateDict counted_state(const Shape& shape, const StateDict& given, std::initializer_list<const char*> always,
                        std::initializer_list<const char*> optional = {}) {
  StateDict state{{"step", placeholder({})}};
  for (const char* name : always) state[name] = placeholder(shape);
  for (const char* name : optional) {
    if (given.contains(name)) state[name] = placeholder(shape);
  }
  return state;
}

Tensor with_decay(const Tensor& gradient, const Tensor& values, double weight_decay) {
  return weight_decay == 0 ? gradient : (values * weight_decay).add_(gradient);
}

/// An exponential average, which keeps the share `kept` of itself.
const Tensor& update_average(const Tensor& average, const Tensor& x, double kept) {
  return average.mul_(kept).add_(x, 1 - kept);
}

/// Adam's kernel with no mean, whose last two rates are 1. `squares` keeps the share `kept` of itself; at 1 it is a
/// sum.
UpdateRule over_root_of(const Tensor& squares, double kept, double eps, double weight_decay) {
  return {.kernel = KernelId::kAdam,
          .list_kernel = KernelId::kAdamOfList,
          .attributes = AdamSettings{0, kept, eps, weight_decay},
          .rates = 3,
          .state = {nullptr, view_of(squares)}};
}

}  // namespace

void SGDOptions::check() const {
  check_option("SGD", "momentum", momentum());
  check_option("SGD", "dampening", dampening());
  check_option("SGD", "weight_decay", weight_decay());
  if (nesterov() && (momentum() == 0 || dampening() != 0))
    fail("SGD", "nesterov needs momentum and no dampening, not ", momentum(), " and ", dampening());
}

StateDict SGD::blank_state(const Shape& shape, const StateDict& /*given*/) const {
  return {{"momentum_buffer", placeholder(shape)}};
}

UpdateRule SGD::rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                         const Rates& /*rates*/) {
  const auto& sgd = static_cast<const SGDOptions&>(options);
  const double dampening =
      state.contains("momentum_buffer") ? sgd.dampening() : 0;  // the first velocity is the gradient itself
  return {.kernel = KernelId::kSgd,
          .list_kernel = KernelId::kSgdOfList,
          .attributes = SgdSettings{sgd.momentum(), dampening, sgd.weight_decay(), sgd.nesterov()},
          .rates = 1,
          .state = {sgd.momentum() != 0 ? view_of(state_for(values, state["momentum_buffer"])) : nullptr}};
}

template <bool IsDecoupled>
void BasicAdamOptions<IsDecoupled>::check() const {
  check_option("Adam", "beta1", std::get<0>(betas()), 1);
  check_option("Adam", "beta2", std::get<1>(betas()), 1);
  check_option("Adam", "eps", eps());
  check_option("Adam", "weight_decay", weight_decay());
}

template <bool IsDecoupled>
StateDict BasicAdam<IsDecoupled>::blank_state(const Shape& shape, const StateDict& given) const {
  return counted_state(shape, given, {"exp_avg", "exp_avg_sq"}, {"max_exp_avg_sq"});
}

template <bool IsDecoupled>
auto BasicAdam<IsDecoupled>::advance(StateDict& state, const OptimizerOptions& options) -> Rates {
  const auto& adam = static_cast<const BasicAdamOptions<IsDecoupled>&>(options);
  const double steps = count_step(state);
  const auto [beta1, beta2] = adam.betas();
  return {adam.lr() / (1 - std::pow(beta1, steps)), 1 / std::sqrt(1 - std::pow(beta2, steps)),
          IsDecoupled ? 1 - adam.weight_decay() * adam.lr() : 1};
}

template <bool IsDecoupled>
UpdateRule BasicAdam<IsDecoupled>::rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                                            const Rates& rates) {
  const auto& adam = static_cast<const BasicAdamOptions<IsDecoupled>&>(options);
  const double beta1 = std::get<0>(adam.betas());
  const double beta2 = std::get<1>(adam.betas());
  const double decay = IsDecoupled ? 0 : adam.weight_decay();
  const Tensor& first = state_for(values, state["exp_avg"]);
  const Tensor& second = state_for(values, state["exp_avg_sq"]);
  if (adam.amsgrad()) {  // Reddi, Kale and Kumar, "On the Convergence of Adam and Beyond", 2018
    return {.by_ops = [&, beta1, beta2, decay](const Tensor& gradient) {
      const auto [step_size, correction, shrinkage] = rates;
      const Tensor g = with_decay(gradient, values, decay);
      update_average(first, g, beta1);
      const Tensor& largest = state_for(values, state["max_exp_avg_sq"]);
      largest.copy_(maximum(largest, update_average(second, square(g), beta2)));
      if (IsDecoupled) values.mul_(shrinkage);
      values.sub_(first / sqrt(largest).mul_(correction).add_(adam.eps()), step_size);
    }};
  }
  return {.kernel = KernelId::kAdam,
          .list_kernel = KernelId::kAdamOfList,
          .attributes = AdamSettings{beta1, beta2, adam.eps(), decay},
          .rates = 3,
          .state = {view_of(first), view_of(second)}};
}

template class BasicAdamOptions<false>;
template class BasicAdamOptions<true>;
template class BasicAdam<false>;
template class BasicAdam<true>;

void RMSpropOptions::check() const {
  check_option("RMSprop", "alpha", alpha(), 1);
  check_option("RMSprop", "eps", eps());
  check_option("RMSprop", "weight_decay", weight_decay());
  check_option("RMSprop", "momentum", momentum());
}

StateDict RMSprop::blank_state(const Shape& shape, const StateDict& given) const {
  return counted_state(shape, given, {"square_avg"}, {"grad_avg", "momentum_buffer"});
}

auto RMSprop::advance(StateDict& state, const OptimizerOptions& options) -> Rates {
  count_step(state);  // PyTorch's state has it
  return {options.get_lr(), 1, 1};
}

UpdateRule RMSprop::rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                             const Rates& rates) {
  const auto& rms = static_cast<const RMSpropOptions&>(options);
  if (!rms.centered() && rms.momentum() == 0)
    return over_root_of(state_for(values, state["square_avg"]), rms.alpha(), rms.eps(), rms.weight_decay());
  return {.by_ops = [&](const Tensor& gradient) {
    const Tensor g = with_decay(gradient, values, rms.weight_decay());
    Tensor power = update_average(state_for(values, state["square_avg"]), square(g), rms.alpha());
    if (rms.centered()) {  // rounding can take the variance of a steady gradient below zero
      power = clamp_min(power - square(update_average(state_for(values, state["grad_avg"]), g, rms.alpha())), 0);
    }
    Tensor move = g / sqrt(power).add_(rms.eps());
    if (rms.momentum() != 0) move = state_for(values, state["momentum_buffer"]).mul_(rms.momentum()).add_(move);
    values.sub_(move, rates[0]);
  }};
}

void AdagradOptions::check() const {
  check_option("Adagrad", "lr_decay", lr_decay());
  check_option("Adagrad", "weight_decay", weight_decay());
  check_option("Adagrad", "initial_accumulator_value", initial_accumulator_value());
  check_option("Adagrad", "eps", eps());
}

StateDict Adagrad::blank_state(const Shape& shape, const StateDict& given) const {
  return counted_state(shape, given, {"sum"});
}

auto Adagrad::advance(StateDict& state, const OptimizerOptions& options) -> Rates {
  return {options.get_lr() / (1 + (count_step(state) - 1) * static_cast<const AdagradOptions&>(options).lr_decay()), 1,
          1};
}

UpdateRule Adagrad::rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                             const Rates& /*rates*/) {
  const auto& adagrad = static_cast<const AdagradOptions&>(options);
  return over_root_of(state_for(values, state["sum"], adagrad.initial_accumulator_value()), 1, adagrad.eps(),
                      adagrad.weight_decay());
}

}  // namespace spool::optim
