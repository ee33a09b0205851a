#pragma once

#include <spool/autograd/plan/plan.h>

namespace spool::detail::plan {

struct Recorded {
  Tensors results;
  std::unique_ptr<Plan> plan;  // with its steps as they came; null if they cannot be replayed
  std::string refusal;
};

/// One real call. No argument is the result of an op on the tape.
Recorded record_call(const std::function<Tensors(const Tensors&)>& function, const Tensors& arguments);

std::vector<Parameter> parameters_of(const Tensors& arguments);

/// Puts the results that needed a gradient back on the tape, behind an entry that refuses to pass one.
void bar_gradients(const Plan& plan, const Tensors& results);

inline Tensor handle_to(TensorImpl* impl) {
  impl->retain();
  return Tensor(Ref(impl));
}

}  // namespace spool::detail::plan
