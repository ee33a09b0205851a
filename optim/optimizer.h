// What all optimizers share: groups of parameters, their options and their state.
//
// A 16-bit parameter has a float32 master copy, which takes the steps and is rounded into it. So a step too small for
// 16 bits is not lost.
#pragma once

#include <spool/nn/module.h>
#include <spool/nn/option.h>

#include <memory>
#include <unordered_set>

namespace spool::detail {
struct UpdateRule;
}

namespace spool::optim {

class OptimizerOptions {
 public:
  virtual ~OptimizerOptions() = default;
  virtual std::unique_ptr<OptimizerOptions> clone() const = 0;
  /// Refuses options that are out of range.
  virtual void check() const = 0;

  double get_lr() const { return lr_; }
  void set_lr(double lr) { lr_ = lr; }

 protected:
  explicit OptimizerOptions(double lr) : lr_(lr) {}
  OptimizerOptions(const OptimizerOptions&) = default;
  OptimizerOptions& operator=(const OptimizerOptions&) = default;

 private:
  double lr_;
};

template <class Self>
class OptionsOf : public OptimizerOptions {
 public:
  std::unique_ptr<OptimizerOptions> clone() const final {
    return std::make_unique<Self>(static_cast<const Self&>(*this));
  }
  double lr() const { return get_lr(); }
  Self& lr(double value) {
    set_lr(value);
    return static_cast<Self&>(*this);
  }

 protected:
  using OptimizerOptions::OptimizerOptions;
};

/// Parameters with options of their own, or else with the optimizer's.
class OptimizerParamGroup {
 public:
  OptimizerParamGroup(Tensors params, std::unique_ptr<OptimizerOptions> options = {})
      : params_(std::move(params)), options_(std::move(options)) {}
  OptimizerParamGroup(Tensors params, const OptimizerOptions& options)
      : OptimizerParamGroup(std::move(params), options.clone()) {}
  OptimizerParamGroup(const OptimizerParamGroup& other)
      : params_(other.params_), options_(other.options_ ? other.options_->clone() : nullptr) {}
  OptimizerParamGroup& operator=(const OptimizerParamGroup&) = delete;

  const Tensors& params() const { return params_; }
  bool has_options() const { return options_ != nullptr; }
  OptimizerOptions& options() const;
  void set_options(std::unique_ptr<OptimizerOptions> options) { options_ = std::move(options); }

 private:
  Tensors params_;
  std::unique_ptr<OptimizerOptions> options_;
};

/// One list of parameters, or several groups.
struct ParamGroups : std::vector<OptimizerParamGroup> {
  ParamGroups() = default;
  ParamGroups(Tensors parameters) : vector{OptimizerParamGroup(std::move(parameters))} {}
  ParamGroups(std::initializer_list<Tensor> parameters) : ParamGroups(Tensors(parameters)) {}
  ParamGroups(std::vector<OptimizerParamGroup> groups) : vector(std::move(groups)) {}
  template <std::same_as<OptimizerParamGroup> Group>
  ParamGroups(std::initializer_list<Group> groups) : vector(groups) {}
};

class Scheduler;

class Optimizer {
 public:
  using LossClosure = std::function<Tensor()>;

  virtual ~Optimizer() = default;

  /// Updates every parameter that has a gradient. A closure is called first, and its loss is returned.
  virtual Tensor step(const LossClosure& closure = nullptr);

  /// Drops the gradients, or else fills them with zeros.
  void zero_grad(bool set_to_none = true);

  /// The parameters must be distinct real or complex leaves.
  void add_param_group(const OptimizerParamGroup& group);
  const std::vector<OptimizerParamGroup>& param_groups() const { return groups_; }
  /// For changing their options. A step refuses groups that were added or removed through this.
  std::vector<OptimizerParamGroup>& param_groups() { return groups_; }
  const Tensors& parameters() const { return parameters_; }

  /// What a group with no options of its own takes when it is added.
  OptimizerOptions& defaults() const { return *defaults_; }

  /// That of the first group.
  double lr() const { return groups_.at(0).options().get_lr(); }
  /// For every group. To keep their ratios, use a Scheduler.
  void set_lr(double lr);

  /// Each group's learning rate, as "lr.0", and each parameter's state, as "0.exp_avg". It shares the elements.
  StateDict state_dict() const;
  /// Takes copies. After an error, nothing has changed.
  void load_state_dict(const StateDict& state);

 protected:
  Optimizer(const char* name, const ParamGroups& groups, const OptimizerOptions& defaults);
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// The numbers that change from step to step. An update has them as operands, so that a plan can give it new ones.
  static constexpr int kRates = 3;
  using Rates = std::array<double, kRates>;

  StateDict& state_of(size_t parameter) { return states_[parameter]; }
  /// Refuses groups or options that have been changed into what a step cannot take.
  void check_groups() const;

 private:
  friend class Scheduler;

  /// What its schedulers share: each group's rate is its base times all their factors.
  struct Scheduling {
    std::vector<std::shared_ptr<double>> factors;  // each is held by its scheduler too, while that lasts
    std::vector<double> bases, last_rates;
  };

  /// The host's part of a step.
  virtual Rates advance(StateDict& /*state*/, const OptimizerOptions& options) { return {options.get_lr()}; }
  /// A complex parameter comes as pairs of reals, and a 16-bit parameter as its master.
  virtual detail::UpdateRule rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                                      const Rates& rates) = 0;
  /// Tensors of the shapes that a parameter's state has, if it has any. `shape` is that of what `rule_for` is given.
  virtual StateDict blank_state(const Shape& shape, const StateDict& given) const = 0;

  void check_options(const OptimizerOptions& options, size_t group) const;

  const char* name_;
  std::unique_ptr<OptimizerOptions> defaults_;
  std::vector<OptimizerParamGroup> groups_;
  Tensors parameters_;
  std::vector<StateDict> states_;
  Scheduling scheduling_;
  std::unordered_set<const detail::TensorImpl*> known_;  // of the parameters
};

}  // namespace spool::optim

namespace spool::detail {

/// Refuses a value that is not in [0, below).
void check_option(const char* op, const char* option, double value,
                  double below = std::numeric_limits<double>::infinity());

}  // namespace spool::detail
