// Programs that run as plans.
#pragma once

#include <spool/autograd/plan/executable.h>

namespace spool::detail::plan {

/// A program that does nothing but launch kernels, and writes to none of its inputs.
class Stretch {
 public:
  explicit Stretch(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  const Program& program() const { return *program_; }

  /// Off the tape. It is planned at the first call with those layouts.
  Tensors run(Inputs inputs) const;
  /// As one op on the tape, if an input needs a gradient (taped.cpp).
  Tensors operator()(Inputs inputs) const;

 private:
  class Taped;

  std::shared_ptr<const Program> program_;
  Variants<Executable> executables_;
  Variants<Taped> taped_;
};

/// Any program: the nodes that need the host run as they are, and the stretches between them as plans.
class Planned {
 public:
  explicit Planned(std::shared_ptr<const Program> program);

  const Program& program() const { return *program_; }
  bool is_one_stretch() const { return whole_.has_value(); }

  /// As `run(program, inputs)`, which it is while a tool watches the ops.
  Tensors operator()(Inputs inputs) const;

 private:
  std::shared_ptr<const Program> program_;
  std::optional<Stretch> whole_;
  Program outer_;  // otherwise: with one node for each stretch
};

}  // namespace spool::detail::plan
