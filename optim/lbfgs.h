#pragma once

#include <spool/optim/optimizer.h>

namespace spool::optim {

class LBFGSOptions : public OptionsOf<LBFGSOptions> {
 public:
  LBFGSOptions(double lr = 1) : OptionsOf(lr) {}
  void check() const override;

  /// For each call of `step`. By default there are 5/4 as many evaluations as iterations.
  SPOOL_OPTION(int64_t, max_iter, 20);
  SPOOL_OPTION(std::optional<int64_t>, max_eval);
  SPOOL_OPTION(double, tolerance_grad, 1e-7);
  SPOOL_OPTION(double, tolerance_change, 1e-9);
  SPOOL_OPTION(int64_t, history_size, 100);
  /// With std::nullopt, steps have a fixed length, as they have by default in LibTorch.
  SPOOL_OPTION(std::optional<std::string>, line_search_fn, "strong_wolfe");
};

/// Limited-memory BFGS, for one group of real parameters. It works in float64, and keeps no master copy.
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const Tensors& parameters, const LBFGSOptions& options = {})
      : Optimizer("LBFGS", parameters, options) {}

  /// The closure clears the gradients, computes the loss, calls `backward` and returns the loss. This returns the
  /// first such loss. The line search backs away from a loss that is not finite, and from a DomainError.
  Tensor step(const LossClosure& closure) override;

  /// Whether the last step ended at a minimum: the gradient is within `tolerance_grad`, or the loss has stopped falling
  /// where the slope promises no more. False if it ran out of iterations, or got stuck on a slope.
  bool converged() const { return has_converged_; }

 private:
  detail::UpdateRule rule_for(const Tensor& values, StateDict& state, const OptimizerOptions& options,
                              const Rates& rates) override;
  StateDict blank_state(const Shape& shape, const StateDict& given) const override;

  bool has_converged_ = false;
};

}  // namespace spool::optim
