#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/optim/optimizers.h>
#include <spool/optim/updates.h>

#include <cmath>
#include <unordered_set>

void spool::detail::check_option(const char* op, const char* option, double value, double below) {
  if (!(value >= 0 && value < below)) fail(op, option, " is ", value, ", not in [0, ", below, ")");
}

namespace spool::optim {

using namespace detail;

namespace {

Tensor reals(const Tensor& x) { return x.is_complex() ? view_as_real(x) : x; }
Tensor placeholder(const Shape& shape) { return expand(zeros({}), shape); }

/// Zeros at first. The state follows a parameter that has moved.
const View* state_for(const Tensor& parameter, Tensor& state) {
  state = state.defined() ? to(state, parameter.options()) : zeros_like(parameter);
  return view_of(state);
}

const Tensor& master_of(const Tensor& parameter, Tensor& master) {
  return master = to(master.defined() ? master : parameter, parameter.options().dtype(kFloat32));
}

}  // namespace

OptimizerOptions& OptimizerParamGroup::options() const {
  if (!has_options()) fail("OptimizerParamGroup", "it has no options");
  return *options_;
}

Optimizer::Optimizer(const char* name, const ParamGroups& groups, const OptimizerOptions& defaults)
    : name_(name), defaults_(defaults.clone()) {
  for (const OptimizerParamGroup& group : groups) add_param_group(group);
  if (parameters_.empty()) fail(name, "the list of parameters is empty");
}

void Optimizer::add_param_group(const OptimizerParamGroup& group) {
  const OpScope scope(name_);
  const OptimizerOptions& defaults = *defaults_;
  const OptimizerOptions& options = group.has_options() ? group.options() : defaults;
  if (typeid(options) != typeid(defaults)) fail(name_, "group ", groups_.size(), " has another optimizer's options");
  check_option(name_, "the learning rate", options.get_lr());
  options.check();
  Tensors all = parameters_;
  all.insert(all.end(), group.params().begin(), group.params().end());
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& parameter : all) {
    const size_t index = seen.size();
    if (!seen.insert(&parameter.impl(name_)).second) fail(name_, "parameter ", index, " is in the list twice");
    if (!parameter.is_leaf())
      fail(name_, "parameter ", index, " is the result of an op, not a leaf; detach() it and call requires_grad_()");
    if (is_integral(parameter.dtype())) fail(name_, "parameter ", index, " has dtype ", parameter.dtype());
  }
  groups_.emplace_back(group.params(), options);
  parameters_ = std::move(all);
  states_.resize(parameters_.size());
}

void Optimizer::set_lr(double lr) {
  check_option(name_, "the learning rate", lr);
  tell_side_effect(name_);
  for (const OptimizerParamGroup& group : groups_) group.options().set_lr(lr);
}

void Optimizer::zero_grad(bool set_to_none) {
  for (const Tensor& parameter : parameters_) clear_gradient(parameter, set_to_none);
}

Tensor Optimizer::step(const LossClosure& closure) {
  Tensor loss;
  if (closure) {
    const AutoGradMode recording(true);
    loss = closure();
  }
  const NoGradGuard off_the_tape;
  const OpScope scope(name_);
  // All is checked before anything is changed.
  for (const OptimizerParamGroup& group : groups_) {
    check_option(name_, "the learning rate", group.options().get_lr());
    group.options().check();
  }
  Tensors gradients;
  for (const Tensor& parameter : parameters_) {
    const Tensor& g = gradients.emplace_back(parameter.grad());
    if (!g.defined()) continue;
    check_writable(name_, parameter, {});
    if (g.sizes() != parameter.sizes() || g.dtype() != parameter.dtype() || g.device() != parameter.device()) {
      fail(name_, "parameter ", gradients.size() - 1, " is ", parameter.dtype(), " ", parameter.sizes(), " on ",
           parameter.device(), ", but its gradient is ", g.dtype(), " ", g.sizes(), " on ", g.device());
    }
  }
  std::vector<std::pair<size_t, const OptimizerOptions*>> active;
  size_t next = 0;
  for (const OptimizerParamGroup& group : groups_) {
    for (const size_t end = next + group.params().size(); next < end; ++next) {
      if (gradients[next].defined()) active.emplace_back(next, &group.options());
    }
  }

  const Tensor rates = allocate_tensor(name_, {std::ssize(active), kRates}, kFloat64, kCPU);
  Updates updates(name_);
  for (size_t row = 0; row < active.size(); ++row) {
    const auto [index, options] = active[row];
    const Tensor& parameter = parameters_[index];
    reinterpret_cast<Rates*>(view_of(rates)->data)[row] = advance(states_[index], *options);
    std::array<View, kRates> numbers;
    for (int k = 0; k < kRates; ++k) {
      const View& all = *view_of(rates);
      numbers[k] = {.data = all.data, .numel = 1, .dtype = kFloat64, .device = all.device, .storage = all.storage};
      numbers[k].advance(static_cast<int64_t>(row) * kRates + k);
    }
    StateDict& state = states_[index];
    const bool has_master = is_half(parameter.dtype());
    const Tensor values = has_master ? master_of(parameter, state["master"]) : reals(parameter);
    updates.add(rule_for(values, state, *options), values, has_master ? parameter : Tensor(), reals(gradients[index]),
                numbers);
    parameter.impl().storage->mark_written();
  }
  updates.finish();
  return loss;
}

StateDict Optimizer::state_dict() const {
  StateDict all;
  for (size_t k = 0; k < groups_.size(); ++k) all[concat("lr.", k)] = full({}, groups_[k].options().get_lr(), kFloat64);
  for (size_t k = 0; k < states_.size(); ++k) {
    for (const auto& [name, values] : states_[k]) all[concat(k, ".", name)] = values;
  }
  return all;
}

void Optimizer::load_state_dict(const StateDict& state) {
  const NoGradGuard off_the_tape;
  const OpScope scope("load_state_dict");
  StateDict expected;
  for (size_t k = 0; k < groups_.size(); ++k) expected[concat("lr.", k)] = placeholder({});
  std::vector<StateDict> loaded(states_.size());
  for (size_t k = 0; k < loaded.size(); ++k) {
    const std::string prefix = concat(k, ".");
    for (auto each = state.lower_bound(prefix); each != state.end() && each->first.starts_with(prefix); ++each) {
      loaded[k][each->first.substr(prefix.size())] = clone(each->second);
    }
    const Shape shape = reals(parameters_[k].detach()).sizes();
    if (loaded[k].contains("master")) expected[prefix + "master"] = placeholder(shape);
    if (loaded[k].size() == loaded[k].count("master")) continue;
    for (const auto& [name, blank] : blank_state(shape, loaded[k])) expected[prefix + name] = blank;
  }
  check_state(state, expected, true);
  std::vector<double> rates;
  for (size_t k = 0; k < groups_.size(); ++k)
    check_option(name_, "the learning rate", rates.emplace_back(state.at(concat("lr.", k)).item<double>()));
  for (size_t k = 0; k < groups_.size(); ++k) groups_[k].options().set_lr(rates[k]);
  if (!scheduling_.last_rates.empty()) scheduling_.last_rates = rates;  // they were not set by hand
  states_ = std::move(loaded);
}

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

UpdateRule SGD::rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options) {
  const auto& sgd = static_cast<const SGDOptions&>(options);
  const double dampening =
      state.contains("momentum_buffer") ? sgd.dampening() : 0;  // the first velocity is the gradient itself
  return {.kernel = KernelId::kSgd,
          .list_kernel = KernelId::kSgdOfList,
          .attributes = SgdSettings{sgd.momentum(), dampening, sgd.weight_decay(), sgd.nesterov()},
          .rates = 1,
          .state = {sgd.momentum() != 0 ? state_for(values, state["momentum_buffer"]) : nullptr}};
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
  if (given.contains("step")) check_option("Adam", "the step", given.at("step").item<double>(), 0x1p62);
  return {{"exp_avg", placeholder(shape)}, {"exp_avg_sq", placeholder(shape)}, {"step", placeholder({})}};
}

template <bool IsDecoupled>
auto BasicAdam<IsDecoupled>::advance(StateDict& state, const OptimizerOptions& options) -> Rates {
  const auto& adam = static_cast<const BasicAdamOptions<IsDecoupled>&>(options);
  Tensor& count = state["step"];  // on the host, which need not wait to read it
  count = count.defined() ? count.to(kCPU, kInt64) : zeros({}, kInt64);
  const auto steps = static_cast<double>(++*count.data_ptr<int64_t>());
  const auto [beta1, beta2] = adam.betas();
  return {adam.lr() / (1 - std::pow(beta1, steps)), 1 / std::sqrt(1 - std::pow(beta2, steps)),
          IsDecoupled ? 1 - adam.weight_decay() * adam.lr() : 1};
}

template <bool IsDecoupled>
UpdateRule BasicAdam<IsDecoupled>::rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options) {
  const auto& adam = static_cast<const BasicAdamOptions<IsDecoupled>&>(options);
  const auto [beta1, beta2] = adam.betas();
  return {.kernel = KernelId::kAdam,
          .list_kernel = KernelId::kAdamOfList,
          .attributes = AdamSettings{beta1, beta2, adam.eps(), IsDecoupled ? 0 : adam.weight_decay()},
          .rates = 3,
          .state = {state_for(values, state["exp_avg"]), state_for(values, state["exp_avg_sq"])}};
}

template class BasicAdamOptions<false>;
template class BasicAdamOptions<true>;
template class BasicAdam<false>;
template class BasicAdam<true>;

}  // namespace spool::optim
