#include <spool/core/grad_mode.h>
#include <spool/nn/optimizers.h>
#include <spool/ops/ops.h>
#include <spool/ops/rules.h>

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

/// Where the parameter is no longer the master's rounding, somebody has changed it, and the master follows.
const Tensor& master_of(const Tensor& parameter, Tensor& master) {
  master = to(master.defined() ? master : parameter, parameter.options().dtype(kFloat32));
  return master.copy_(where(to(master, parameter.dtype()) == parameter, master, parameter));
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
  for (const OptimizerParamGroup& group : groups_) group.options().set_lr(lr);
}

void Optimizer::zero_grad(bool set_to_none) {
  for (const Tensor& parameter : parameters_) {
    Leaf* leaf = parameter.impl().leaf.get();
    if (leaf == nullptr) continue;
    const std::lock_guard lock(leaf->mutex);
    leaf->grad = set_to_none || !leaf->grad.defined() ? Tensor() : leaf->grad.detach().zero_();
  }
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
  size_t next = 0;
  for (const OptimizerParamGroup& group : groups_) {
    for (const Tensor& parameter : group.params()) {
      StateDict& state = states_[next];
      const Tensor& g = gradients[next++];
      if (!g.defined()) continue;
      const Tensor values = is_half(parameter.dtype()) ? master_of(parameter, state["master"]) : reals(parameter);
      update(values, reals(g), state, group.options());
      if (is_half(parameter.dtype())) parameter.copy_(values);
      parameter.impl().storage->mark_written();
    }
  }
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

void SGD::update(const Tensor& parameter, const Tensor& gradient, StateDict& state, const OptimizerOptions& options) {
  const auto& sgd = static_cast<const SGDOptions&>(options);
  const double dampening =
      state.contains("momentum_buffer") ? sgd.dampening() : 0;  // the first velocity is the gradient itself
  const View* velocity = sgd.momentum() != 0 ? state_for(parameter, state["momentum_buffer"]) : nullptr;
  launch("SGD", KernelId::kSgd, parameter.dtype(), {view_of(parameter), velocity},
         {view_of(parameter), velocity != nullptr ? velocity : view_of(gradient), view_of(gradient),
          view_of(number("SGD", sgd.lr(), parameter))},
         {{sgd.nesterov() ? 1 : 0}, {sgd.momentum(), dampening, sgd.weight_decay()}});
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
void BasicAdam<IsDecoupled>::update(const Tensor& parameter, const Tensor& gradient, StateDict& state,
                                    const OptimizerOptions& options) {
  const auto& adam = static_cast<const BasicAdamOptions<IsDecoupled>&>(options);
  const View* mean = state_for(parameter, state["exp_avg"]);
  const View* square = state_for(parameter, state["exp_avg_sq"]);
  Tensor& count = state["step"];  // on the host, which need not wait to read it
  count = count.defined() ? count.to(kCPU, kInt64) : zeros({}, kInt64);
  const auto steps = static_cast<double>(++*count.data_ptr<int64_t>());
  const auto [beta1, beta2] = adam.betas();
  const Tensor step_size = number("Adam", adam.lr() / (1 - std::pow(beta1, steps)), parameter);
  const Tensor root_scale = number("Adam", 1 / std::sqrt(1 - std::pow(beta2, steps)), parameter);
  launch("Adam", KernelId::kAdam, parameter.dtype(), {view_of(parameter), mean, square},
         {view_of(parameter), mean, square, view_of(gradient), view_of(step_size), view_of(root_scale)},
         {{IsDecoupled ? 1 : 0}, {beta1, beta2, adam.eps(), adam.weight_decay() * (IsDecoupled ? adam.lr() : 1)}});
}

template class BasicAdamOptions<false>;
template class BasicAdamOptions<true>;
template class BasicAdam<false>;
template class BasicAdam<true>;

}  // namespace spool::optim
