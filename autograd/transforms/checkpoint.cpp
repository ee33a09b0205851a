// The function runs on the tape while it is recorded, and its entries are then replaced by one. That entry's inputs are
// the tensors that the program closed over: so they get their gradients, and a change to one is noticed.
#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/autograd/transforms.h>
#include <spool/autograd/transforms/batched.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/common/batching.h>

#include <numeric>

namespace spool {

using namespace detail;

namespace {

struct Checkpoint : RuntimeOp {
  Checkpoint(Program recorded, Tensors first) : program(std::move(recorded)), first_results(std::move(first)) {
    name = "checkpoint";
    kind = Kind::kOwnRule;
    is_steep = program.is_steep();
    is_repeatable = false;
    needs_host = true;
    forward_many = [](const Call& call) {
      const auto& self = static_cast<const Checkpoint&>(call.op);
      Outputs outputs{self.first_results.empty() ? run(self.program, tensors_of(call.inputs))
                                                 : std::exchange(self.first_results, {})};
      for (Tensor& output : outputs.tensors) output = output.detach();
      outputs.chosen.resize(call.inputs.size());
      std::iota(outputs.chosen.begin(), outputs.chosen.end(), 0);
      return outputs;
    };
    gradient = [](const Context& e, const Tensor& /*first*/) {
      std::vector<bool> is_wanted;
      Tensors seeds;
      for (size_t i = 0; i < e.input_count(); ++i) is_wanted.push_back(e.needs(i));
      for (size_t k = 0; k < e.output_types().size(); ++k) seeds.push_back(e.gradient(k));
      Tensors found = run_backward(static_cast<const Checkpoint&>(e.op()).program, e.chosen(), is_wanted, seeds);
      Gradients results(found.size());
      std::ranges::move(found, results.begin());
      return results;
    };
    batch = [](const Batch& all) {
      const Program& one = static_cast<const Checkpoint&>(all.call.op).program;
      return checkpoint([&](const Tensors& inputs) { return run_on_batch(one, inputs, all.is_batched, all.size); },
                        tensors_of(all.call.inputs));
    };
  }

  Program program;
  mutable Tensors first_results;  // on their way to the tape. Only a graph calls the op again
};

}  // namespace

Tensors checkpoint(const ManyToManyFunction& f, const Tensors& inputs) {
  if (!f) fail("checkpoint", "the function is empty");
  for (const Tensor& input : inputs) input.impl("checkpoint");
  if (!GradMode::is_enabled()) return f(inputs);

  Tensors results;
  Tensors on_tape;
  Recording recording;
  {
    Tracer tracer("checkpoint", Reuse::kSameValues);
    Tensors arguments = inputs;
    for (Tensor& argument : arguments) {
      if (argument.requires_grad()) argument = with_own_entry(argument);  // so that a hook on it belongs to this call
    }
    results = f(arguments);
    for (size_t k = 0; k < results.size(); ++k) {
      if (!results[k].defined()) fail("checkpoint", "output ", k, " of the function is undefined");
      if (results[k].requires_grad()) on_tape.push_back(results[k]);
    }
    recording = tracer.finish(on_tape);
    if (tracer.has_given_up() || on_tape.empty()) return results;  // with their own entries, which are as right
  }
  const Tensors outputs =
      call_many(*std::make_shared<Checkpoint>(std::move(recording.program), std::move(on_tape)), recording.closed_over);
  size_t next = 0;
  for (Tensor& result : results) {
    if (result.requires_grad()) result = outputs[next++];
  }
  return results;
}

Tensor checkpoint(const ManyToOneFunction& f, const Tensors& inputs) {
  return checkpoint(of_lists("checkpoint", f), inputs)[0];
}

}  // namespace spool
