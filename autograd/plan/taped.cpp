// A stretch as one op on the tape. Its gradient is another stretch, made by recording a backward pass through it.
//
// That backward program would repeat the forward one. So the op also gives the results of its large kernels that the
// gradient needs, its *residuals*, and the backward program is cut off at those. Small values are computed again,
// which costs no more than to keep them.
#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/plan/planned.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>

#include <numeric>

namespace spool::detail::plan {
namespace {

constexpr size_t kMostOutputs = UINT16_MAX;

/// What is worth keeping for the backward pass: new memory from a node that is large on either side.
std::vector<ValueId> costly_values(const Program& program) {
  const auto is_large = [&](ValueId id) {
    if (id == kNoValue) return false;
    const OutputType& type = *program.values[id].type;
    return !type.device.is_cpu() || checked_numel("Graph", type.shape) > kSmallElements;
  };
  std::vector<ValueId> values;
  for (const Node& node : program.nodes) {
    if (std::ranges::none_of(node.inputs, is_large) && std::ranges::none_of(node.outputs, is_large)) continue;
    for (const ValueId id : node.outputs) {
      if (id != kNoValue && program.values[id].memory == id && !program.values[id].is_written) values.push_back(id);
    }
  }
  return values;
}

std::shared_ptr<const Program> with_more_outputs(const Program& program, const std::vector<ValueId>& more) {
  Recording longer{program, {}, {}};
  longer.program.outputs.insert(longer.program.outputs.end(), more.begin(), more.end());
  longer.prune();
  return std::make_shared<const Program>(std::move(longer.program));
}

struct Pullback {
  Recording recording;            // of the inputs, the seeds, the residuals, and constants that it closed over
  std::vector<size_t> found;      // the input that each of its outputs is the gradient of
  std::vector<bool> are_on_tape;  // the forward outputs
};

/// The outputs of `forward` past those that have a place among the seeds are its residuals.
Pullback record_pullback(const Program& forward, const Tensors& inputs, const std::vector<bool>& is_wanted,
                         const Tensors& seeds) {
  const Observer::Alone alone;
  const AutoGradMode recording(true);
  Pullback pullback;
  Tracer tracer("Graph", Reuse::kAnyTime);
  Tensors own;
  Tensors own_seeds;
  for (const Tensor& x : inputs) own.push_back(tracer.argument_as_it_lies(x, x.requires_grad()));
  for (const Tensor& seed : seeds) own_seeds.push_back(seed.defined() ? tracer.argument(seed, false) : Tensor());
  Tensors outputs = run(forward, own, [&](const Node& node, const Tensors& operands) {
    return node.op().kind == Kind::kCheck ? Tensors() : run_node(forward, node, operands);
  });
  Tensors results(outputs.begin() + std::ssize(seeds), outputs.end());
  const auto residuals = std::ssize(results);
  outputs.resize(seeds.size());
  for (const Tensor& output : outputs) pullback.are_on_tape.push_back(output.requires_grad());
  const Tensors gradients = pull_back_wanted(outputs, own_seeds, own, is_wanted, false);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    pullback.found.push_back(i);
    results.push_back(gradients[i]);
  }
  pullback.recording = tracer.finish(std::move(results));

  Program& program = pullback.recording.program;
  const auto last_cut = program.outputs.begin() + residuals;
  std::vector<bool> is_cut(program.values.size());
  std::for_each(program.outputs.begin(), last_cut, [&](ValueId id) { is_cut[id] = true; });
  for (Node& node : program.nodes) {
    for (ValueId& id : node.outputs) id = id != kNoValue && is_cut[id] ? kNoValue : id;
  }
  program.inputs.insert(program.inputs.end() - std::ssize(pullback.recording.closed_over), program.outputs.begin(),
                        last_cut);
  program.outputs.erase(program.outputs.begin(), last_cut);
  pullback.recording.prune();
  return pullback;
}

}  // namespace

/// For one choice of the inputs that need gradients, and of their layouts.
class Stretch::Taped : public RuntimeOp {
 public:
  Taped(std::shared_ptr<const Program> program, Inputs inputs)
      : program_(std::move(program)), layouts_(layouts_of(inputs)) {
    name = "Graph";
    is_steep = program_->is_steep();
    is_repeatable = false;
    needs_host = true;
    forward_many = [](const Call& call) { return static_cast<const Taped&>(call.op).run_forward(call.inputs); };
    gradient = [](const Context& e, const Tensor& /*first*/) { return static_cast<const Taped&>(e.op()).pass_back(e); };
    for (const Input& input : inputs) needs_gradient_.push_back(input->requires_grad());
    try {
      choose_residuals(tensors_of(inputs));
    } catch (const Error&) {  // op by op, it comes again where and if it should
      forward_.reset();
    }
  }

  bool fits(Inputs inputs) const {
    return std::ranges::equal(inputs, needs_gradient_, {}, [](const Input& x) { return x->requires_grad(); }) &&
           have_layouts(inputs, layouts_);
  }

  Tensors operator()(Inputs inputs) const {
    if (!forward_) return detail::run(*program_, tensors_of(inputs));
    Tensors outputs = call_many({*this, inputs, {}});
    outputs.resize(are_on_tape_.size());
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (!are_on_tape_[k]) outputs[k].impl().edge = {};
    }
    return outputs;
  }

 private:
  /// For one choice of seeds and wanted gradients, under one zero rule.
  struct Backward {
    std::vector<bool> key;
    ZeroRule before;
    ZeroRule::Passed passed{};
    std::optional<Stretch> stretch{};
    Tensors closed_over{};
    std::vector<size_t> found{};
  };

  /// Those that a pass from all the outputs to all the inputs reads. Any other pass computes again what it lacks.
  void choose_residuals(const Tensors& inputs) {
    if (program_->outputs.size() > kMostOutputs) return;
    const ScopedValue usual(zero_rule, {});
    Tensors seeds;
    for (const ValueId id : program_->outputs) {
      const OutputType& type = *program_->values[id].type;
      seeds.push_back(is_integral(type.dtype) ? Tensor()
                                              : ones(type.shape, TensorOptions(type.dtype).device(type.device)));
    }
    const std::vector<ValueId> costly = costly_values(*program_);
    const Pullback pullback = record_pullback(*with_more_outputs(*program_, costly), inputs, needs_gradient_, seeds);
    const Program& backward = pullback.recording.program;
    std::vector<bool> is_read(backward.values.size());
    for (const Node& node : backward.nodes) {
      for (const ValueId id : node.inputs) is_read[id] = true;
    }
    std::vector<ValueId> residuals;
    const size_t first = pullback.recording.argument_count() - costly.size();
    for (size_t k = 0; k < costly.size() && seeds.size() + residuals.size() < kMostOutputs; ++k) {
      if (is_read[backward.inputs[first + k]]) residuals.push_back(costly[k]);
    }
    are_on_tape_ = pullback.are_on_tape;
    forward_.emplace(residuals.empty() ? program_ : with_more_outputs(*program_, residuals));
  }

  Outputs run_forward(Inputs inputs) const {
    Outputs outputs{forward_->run(inputs), std::vector<uint32_t>(inputs.size())};
    std::iota(outputs.chosen.begin(), outputs.chosen.end(), 0);
    for (size_t k = are_on_tape_.size(); k < outputs.tensors.size(); ++k) outputs.chosen.push_back(inputs.size() + k);
    return outputs;
  }

  std::shared_ptr<Backward> make_backward(const std::vector<bool>& key, const Tensors& inputs,
                                          const Tensors& seeds) const {
    auto backward = std::make_shared<Backward>();
    std::tie(backward->key, backward->before) = std::tie(key, zero_rule);
    try {
      Pullback pullback = record_pullback(forward_->program(), inputs, key, seeds);
      backward->passed = zero_rule.passed;
      backward->stretch.emplace(std::make_shared<const Program>(std::move(pullback.recording.program)));
      backward->closed_over = std::move(pullback.recording.closed_over);
      backward->found = std::move(pullback.found);
    } catch (const NotRecordable&) {
      zero_rule = backward->before;
    }
    return backward;
  }

  Gradients pass_back(const Context& e) const {
    const Tensors saved = e.chosen();
    const Tensors inputs(saved.begin(), saved.begin() + std::ssize(needs_gradient_));
    std::vector<bool> key;  // which gradients are wanted, and then which seeds there are
    Tensors seeds;
    for (size_t i = 0; i < inputs.size(); ++i) key.push_back(e.needs(i));
    for (size_t k = 0; k < are_on_tape_.size(); ++k) key.push_back(seeds.emplace_back(e.gradient(k)).defined());

    const auto fits = [&](const Backward& known) { return known.key == key && known.before == zero_rule; };
    const bool is_plain = !GradMode::is_enabled() && !Observer::any();
    const Backward* backward =
        is_plain ? backwards_.find_or_make(fits, [&] { return make_backward(key, inputs, seeds); }) : nullptr;
    Gradients gradients(inputs.size());
    if (backward == nullptr || !backward->stretch) {
      std::ranges::move(run_backward(*program_, inputs, key, seeds), gradients.begin());
      return gradients;
    }
    std::vector<Input> all(inputs.begin(), inputs.end());
    for (Tensor& seed : seeds) {
      if (seed.defined()) all.emplace_back(seed = contiguous(seed));
    }
    all.insert(all.end(), saved.begin() + std::ssize(inputs), saved.end());
    all.insert(all.end(), backward->closed_over.begin(), backward->closed_over.end());
    Tensors found = backward->stretch->run(all);
    for (size_t k = 0; k < found.size(); ++k) gradients[backward->found[k]] = std::move(found[k]);
    zero_rule.passed = backward->passed;
    return gradients;
  }

  std::shared_ptr<const Program> program_;
  std::vector<View> layouts_;
  std::vector<bool> needs_gradient_, are_on_tape_;
  std::optional<Stretch> forward_;  // with the residuals as its last outputs
  Variants<Backward> backwards_;
};

Tensors Stretch::operator()(Inputs inputs) const {
  const auto needs_gradient = [](const Input& input) { return input->requires_grad(); };
  if (!GradMode::is_enabled() || std::ranges::none_of(inputs, needs_gradient)) return run(inputs);
  const Taped* taped = taped_.find_or_make([&](const Taped& known) { return known.fits(inputs); },
                                           [&] { return std::make_shared<Taped>(program_, inputs); });
  return taped != nullptr ? (*taped)(inputs) : detail::run(*program_, tensors_of(inputs));
}

}  // namespace spool::detail::plan
