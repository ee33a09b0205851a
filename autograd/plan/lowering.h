// From the ops of a program to a plan. The program runs once more, on tensors with no values: each kernel that it
// launches is written down, not run.
#pragma once

#include <spool/autograd/graph/program.h>
#include <spool/autograd/plan/plan.h>

namespace spool::detail::plan {

struct Lowered {
  Plan plan;  // its first buffers are the inputs, each from its first element
  std::vector<Operand> outputs;
  std::vector<int> results;  // the buffers that a run needs new memory for
};

/// For inputs that are laid out as these are. `function` may write only to memory that it made. There is none if it
/// needs the host. With dense outputs, each fills a buffer of its own.
std::optional<Lowered> lower(const std::function<Tensors(const Tensors&)>& function, std::span<const View> inputs,
                             bool with_dense_outputs);

}  // namespace spool::detail::plan
