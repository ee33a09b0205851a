#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/optim/optimizer.h>
#include <spool/optim/updates.h>

void spool::detail::check_option(const char* op, const char* option, double value, double below) {
  if (!(value >= 0 && value < below)) fail(op, option, " is ", value, ", not in [0, ", below, ")");
}

namespace spool::optim {

using namespace detail;

namespace {

Tensor reals(const Tensor& x) { return x.is_complex() ? view_as_real(x) : x; }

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

void Optimizer::check_options(const OptimizerOptions& options, size_t group) const {
  const OptimizerOptions& defaults = *defaults_;
  if (typeid(options) != typeid(defaults)) fail(name_, "group ", group, " has another optimizer's options");
  check_option(name_, "the learning rate", options.get_lr());
  options.check();
}

void Optimizer::check_groups() const {
  size_t next = 0;
  bool is_same = true;
  for (size_t k = 0; k < groups_.size(); ++k) {
    check_options(groups_[k].options(), k);
    for (const Tensor& parameter : groups_[k].params())
      is_same = is_same && next < parameters_.size() && &parameter.impl(name_) == &parameters_[next++].impl();
  }
  if (!is_same || next != parameters_.size()) fail(name_, "its list of groups has been changed; use add_param_group");
}

void Optimizer::add_param_group(const OptimizerParamGroup& group) {
  const OpScope scope(name_);
  const OptimizerOptions& options = group.has_options() ? group.options() : *defaults_;
  check_options(options, groups_.size());
  std::unordered_set<const TensorImpl*> added;
  for (const Tensor& parameter : group.params()) {
    const size_t index = parameters_.size() + added.size();
    const TensorImpl* impl = &parameter.impl(name_);
    if (known_.contains(impl) || !added.insert(impl).second) fail(name_, "parameter ", index, " is in the list twice");
    if (!parameter.is_leaf())
      fail(name_, "parameter ", index, " is the result of an op, not a leaf; detach() it and call requires_grad_()");
    if (is_integral(parameter.dtype())) fail(name_, "parameter ", index, " has dtype ", parameter.dtype());
  }
  const Tensors& params = groups_.emplace_back(group.params(), options).params();
  parameters_.insert(parameters_.end(), params.begin(), params.end());
  known_.merge(added);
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
  check_groups();  // all is checked before anything is changed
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
    const Rates own_rates = advance(states_[index], *options);
    reinterpret_cast<Rates*>(view_of(rates)->data)[row] = own_rates;
    std::array<View, kRates> numbers;
    for (int k = 0; k < kRates; ++k) {
      const View& all = *view_of(rates);
      numbers[k] = {.data = all.data, .numel = 1, .dtype = kFloat64, .device = all.device, .storage = all.storage};
      numbers[k].advance(static_cast<int64_t>(row) * kRates + k);
    }
    StateDict& state = states_[index];
    const bool has_master = is_half(parameter.dtype());
    const Tensor values = has_master ? master_of(parameter, state["master"]) : reals(parameter);
    updates.add(rule_for(values, state, *options, own_rates), values, has_master ? parameter : Tensor(),
                reals(gradients[index]), numbers);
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
  StateDict given = state;
  for (auto& [name, values] : given) values = values.defined() ? reals(values) : values;  // PyTorch's may be complex
  StateDict expected;
  for (size_t k = 0; k < groups_.size(); ++k) expected[concat("lr.", k)] = placeholder({});
  std::vector<StateDict> loaded(states_.size());
  for (size_t k = 0; k < loaded.size(); ++k) {
    const std::string prefix = concat(k, ".");
    for (auto each = given.lower_bound(prefix); each != given.end() && each->first.starts_with(prefix); ++each) {
      loaded[k][each->first.substr(prefix.size())] = clone(each->second);
    }
    const Shape shape = reals(parameters_[k].detach()).sizes();
    if (loaded[k].contains("master")) expected[prefix + "master"] = placeholder(shape);
    if (loaded[k].size() == loaded[k].count("master")) continue;
    if (loaded[k].contains("step")) check_option(name_, "the step", loaded[k].at("step").item<double>(), 0x1p62);
    for (const auto& [name, blank] : blank_state(shape, loaded[k])) expected[prefix + name] = blank;
  }
  check_state(given, expected, true);
  std::vector<double> rates;
  for (size_t k = 0; k < groups_.size(); ++k)
    check_option(name_, "the learning rate", rates.emplace_back(state.at(concat("lr.", k)).item<double>()));
  for (size_t k = 0; k < groups_.size(); ++k) groups_[k].options().set_lr(rates[k]);
  if (!scheduling_.last_rates.empty()) scheduling_.last_rates = rates;  // they were not set by hand
  states_ = std::move(loaded);
}

}  // namespace spool::optim
