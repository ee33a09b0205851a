// A map of the solvers, for the newcomer. Read this file, then problem.h, then implicit.cpp.
//
// A solver records the user's function once, as a *Function*: of one or two flat float64 *arguments* on the CPU, and
// then of its *parameters*, which are the tensors that it closed over. The solve is one op of those parameters. Its
// gradient is another problem of the same kind, on a Function that is *derived* from the first, so every order works.
//
// A function that reads values on the host cannot be recorded, and may not be called after its solver returns. host.h
// has what is done for those.
#pragma once

#include <spool/autograd/plan/executable.h>
#include <spool/solvers/packing.h>

namespace spool::detail::solvers {

/// It gives one float64 tensor on the CPU. Copies are cheap, and many threads may use one.
class Function {
 public:
  /// One that stays a call of `f`.
  explicit Function(ManyToOneFunction f, Dtype precision);

  /// Records `f`, and appends its parameters to `inputs`, which are examples of its arguments. It may throw
  /// NotRecordable. With `is_local`, `f` may read values, and the result holds only where it takes the same branches.
  static Function record(const char* solver, const ManyToOneFunction& f, Tensors& inputs, bool is_local = false);
  static std::optional<Function> try_to_record(const char* solver, const ManyToOneFunction& f, Tensors& inputs);

  /// Op by op, on the tape.
  Tensor operator()(const Tensors& inputs, const Apply& apply = nullptr) const;
  /// The same, for the examples along the first axis of both arguments.
  Tensor map(const Tensors& inputs) const;
  /// As a plan, off the tape.
  Tensor evaluate(const Tensors& inputs) const;

  /// `body`, which calls this function, recorded the first time that `key` is asked for. It may hold no tensors.
  Function derived(std::string key, const ManyToOneFunction& body, const Tensors& examples) const;

  /// Null unless it was recorded.
  const Program* program() const;
  /// The coarsest floating dtype that it computes in.
  Dtype precision() const;

 private:
  friend class Evaluator;
  struct State;
  explicit Function(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Calls a function of two arguments on plain arrays, with next to no overhead. It is for one thread.
class Evaluator {
 public:
  /// The first two inputs are examples, and the rest stay as they are.
  Evaluator(Function f, Tensors inputs);
  void operator()(const double* first, const double* second, double* result);
  Vector operator()(const double* first, const double* second);

 private:
  Tensor on_tensors(const double* first, const double* second) const;

  Function f_;
  Tensors inputs_;
  std::optional<plan::Executable::Lease> lease_;
  const plan::Operand* result_ = nullptr;
};

}  // namespace spool::detail::solvers
