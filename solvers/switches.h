// Steps and kinks in a function. Those at fixed points are found, so that no step passes over one. Those that move
// with an input would make its gradient wrong, and are caught.
#pragma once

#include <spool/solvers/function.h>

namespace spool::detail::solvers {

bool reads_first_argument(const Function& f);
/// Whether it has a step, such as a comparison, that depends on those inputs.
bool may_jump(const Function& f, const Mask& inputs);

/// Whether finite differences of sum(seed f(inputs)) clearly contradict its packed gradient by the inputs in `mask`.
/// `noise` is the relative error of f.
bool contradicts(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& seed,
                 const Tensor& gradient, double noise);

/// Where a jump in the function moves with an input, the derivative has a term that no op sees.
[[noreturn]] void refuse_moving_jump(const char* solver);

/// The points along a function's first argument where something happens that does not depend on the second: a
/// comparison changes, or a difference passes through zero, as at the middle of a pulse.
class Switches {
 public:
  /// Null if it has none.
  static std::shared_ptr<Switches> of(const Function& f, const Tensors& examples);
  Switches(const Function& readings, const Tensors& examples);

  /// Puts a point of the search into the function's first argument.
  using Place = std::function<void(double point, double* argument)>;
  /// The last point before the first switch, and the first one after it. If there is none, `to` twice.
  std::pair<double, double> first(const Place& place, double from, double to);

 private:
  Evaluator read_;  // each switch's outcome, and then for each a margin, which is smooth and is zero at the switch
  Vector first_argument_, second_argument_;
  double width_ = 0;  // of a stretch in which the margins were nearly straight
};

}  // namespace spool::detail::solvers
