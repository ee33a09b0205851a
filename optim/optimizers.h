// Optimizers, with LibTorch's options and defaults, and PyTorch's names for their state. A step of SGD or Adam is one
// fused pass over each parameter. The others, and amsgrad, are composed of ops.
#pragma once

#include <spool/optim/optimizer.h>

namespace spool::optim {

class SGDOptions : public OptionsOf<SGDOptions> {
 public:
  SGDOptions(double lr) : OptionsOf(lr) {}
  void check() const override;

  SPOOL_OPTION(double, momentum, 0);
  SPOOL_OPTION(double, dampening, 0);
  SPOOL_OPTION(double, weight_decay, 0);
  SPOOL_OPTION(bool, nesterov, false);
};

class SGD : public Optimizer {
 public:
  SGD(const ParamGroups& parameters, const SGDOptions& options) : Optimizer("SGD", parameters, options) {}

 private:
  detail::UpdateRule rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                              const Rates& rates) override;
  StateDict blank_state(const Shape& shape, const StateDict& given) const override;
};

/// AdamW's decay is decoupled: it shrinks the parameter, and is not part of the gradient.
template <bool IsDecoupled>
class BasicAdamOptions : public OptionsOf<BasicAdamOptions<IsDecoupled>> {
  using Betas = std::tuple<double, double>;

 public:
  BasicAdamOptions(double lr = 1e-3) : OptionsOf<BasicAdamOptions>(lr) {}
  void check() const override;

  SPOOL_OPTION(Betas, betas, 0.9, 0.999);
  SPOOL_OPTION(double, eps, 1e-8);
  SPOOL_OPTION(double, weight_decay, IsDecoupled ? 1e-2 : 0);
  /// Divides by the largest second moment so far.
  SPOOL_OPTION(bool, amsgrad, false);
};

template <bool IsDecoupled>
class BasicAdam : public Optimizer {
 public:
  explicit BasicAdam(const ParamGroups& parameters, const BasicAdamOptions<IsDecoupled>& options = {})
      : Optimizer(IsDecoupled ? "AdamW" : "Adam", parameters, options) {}

 private:
  Rates advance(StateDict& state, const OptimizerOptions& options) override;
  detail::UpdateRule rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                              const Rates& rates) override;
  StateDict blank_state(const Shape& shape, const StateDict& given) const override;
};

using AdamOptions = BasicAdamOptions<false>;
using AdamWOptions = BasicAdamOptions<true>;
using Adam = BasicAdam<false>;
using AdamW = BasicAdam<true>;

class RMSpropOptions : public OptionsOf<RMSpropOptions> {
 public:
  RMSpropOptions(double lr = 1e-2) : OptionsOf(lr) {}
  void check() const override;

  SPOOL_OPTION(double, alpha, 0.99);
  SPOOL_OPTION(double, eps, 1e-8);
  SPOOL_OPTION(double, weight_decay, 0);
  SPOOL_OPTION(double, momentum, 0);
  /// Divides by the gradient's deviation, in place of its root mean square.
  SPOOL_OPTION(bool, centered, false);
};

class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const ParamGroups& parameters, const RMSpropOptions& options = {})
      : Optimizer("RMSprop", parameters, options) {}

 private:
  Rates advance(StateDict& state, const OptimizerOptions& options) override;
  detail::UpdateRule rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                              const Rates& rates) override;
  StateDict blank_state(const Shape& shape, const StateDict& given) const override;
};

class AdagradOptions : public OptionsOf<AdagradOptions> {
 public:
  AdagradOptions(double lr = 1e-2) : OptionsOf(lr) {}
  void check() const override;

  SPOOL_OPTION(double, lr_decay, 0);
  SPOOL_OPTION(double, weight_decay, 0);
  SPOOL_OPTION(double, initial_accumulator_value, 0);
  SPOOL_OPTION(double, eps, 1e-10);
};

class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const ParamGroups& parameters, const AdagradOptions& options = {})
      : Optimizer("Adagrad", parameters, options) {}

 private:
  Rates advance(StateDict& state, const OptimizerOptions& options) override;
  detail::UpdateRule rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                              const Rates& rates) override;
  StateDict blank_state(const Shape& shape, const StateDict& given) const override;
};

}  // namespace spool::optim
