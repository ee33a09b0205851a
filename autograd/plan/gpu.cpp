// The passes for a GPU: chains of elementwise steps, and the runs of stages that become CUDA Graphs.
#include <spool/autograd/plan/plan.h>

#include <map>

namespace spool::detail::plan {
namespace {

bool are_the_same(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && have_one_layout(a.view, b.view);
}

/// A graph would freeze a seed. cuSOLVER may wait for the GPU.
bool fits_a_graph(const Plan& plan, const Step& step) {
  const auto is_restless = [&](const Operand& operand) {
    return operand.buffer >= 0 && plan.buffers[operand.buffer].is_restless;
  };
  return !step.device().is_cpu() && step.kernel != nullptr && step.draw < 0 && !is_solver(step.id) &&
         std::ranges::none_of(step.operands, is_restless);
}

}  // namespace

std::optional<Step> chained(const Plan& plan, std::span<const Step* const> steps, const std::vector<int>& uses) {
  struct Value {
    const Operand* operand;
    int place;  // of a link's result, or else -1 less the place among the inputs
    int uses;
  };
  const Step& first = *steps[0];
  const Backend& device = backend(first.device());
  if (steps.size() > KernelChain::kMostLinks) return {};
  std::vector<Operand> inputs;
  std::map<int, Value> written;
  std::vector<std::vector<int>> sources;
  for (const Step* step : steps) {
    if (step->kernel == nullptr || step->draw >= 0 || !device.can_chain(step->id, step->dtype) ||
        step->dtype != first.dtype)
      return {};
    const Operand& output = step->operands[0];
    if (output.view.dtype != first.dtype || output.view.sizes != first.operands[0].view.sizes) return {};
    std::vector<int>& places = sources.emplace_back();
    for (const Operand& input : std::span(step->operands).subspan(1)) {
      if (const auto found = written.find(input.buffer); found != written.end()) {
        if (!are_the_same(input, *found->second.operand)) return {};
        places.push_back(found->second.place);
        ++found->second.uses;
        continue;
      }
      const auto at =
          std::find_if(inputs.begin(), inputs.end(), [&](const Operand& x) { return are_the_same(x, input); });
      places.push_back(-1 - static_cast<int>(at - inputs.begin()));
      if (at == inputs.end()) inputs.push_back(input);
    }
    Value& value = written.try_emplace(output.buffer, Value{&output, 0, 0}).first->second;
    const auto clashes = [&](const Operand& x) { return x.buffer == output.buffer && !are_the_same(x, output); };
    if (clashes(*value.operand) || std::any_of(inputs.begin(), inputs.end(), clashes)) return {};
    value = {&output, static_cast<int>(sources.size()) - 1, value.uses + 1};
  }

  const auto numbered = [&](int place) {
    return static_cast<uint8_t>(place < 0 ? -1 - place : std::ssize(inputs) + place);
  };
  KernelChain chain{first.dtype};
  Step fused{.op = first.op};
  for (const auto& [buffer, value] : written) {
    if (plan.buffers[buffer].kind == Buffer::kTemporary && value.uses == uses[buffer])
      continue;  // it stays in the kernel
    chain.outputs.push_back(numbered(value.place));
    fused.operands.push_back(*value.operand);
  }
  fused.outputs = fused.operands.size();
  if (fused.outputs == 0 || fused.outputs + inputs.size() > KernelChain::kMostOperands) return {};
  fused.operands.insert(fused.operands.end(), inputs.begin(), inputs.end());
  for (size_t k = 0; k < steps.size(); ++k) {
    KernelChain::Link& link = chain.links.emplace_back(KernelChain::Link{steps[k]->id});
    for (size_t i = 0; i < std::size(link.inputs) && i < sources[k].size(); ++i)
      link.inputs[i] = numbered(sources[k][i]);
  }
  fused.function = [chain, run = device.run_chain](const KernelCall& call) { run(chain, call); };
  return fused;
}

void find_segments(Plan& plan) {
  plan.segments.clear();
  for (size_t at = 0; at < plan.stages.size();) {
    Segment segment{at, at, plan.stages[at].steps[0].device()};
    const auto fits = [&](const Step& step) { return step.device() == segment.device && fits_a_graph(plan, step); };
    while (segment.end < plan.stages.size() && std::ranges::all_of(plan.stages[segment.end].steps, fits)) ++segment.end;
    at = std::max(segment.end, at + 1);
    if (segment.end - segment.first > 1) plan.segments.push_back(std::move(segment));
  }
}

}  // namespace spool::detail::plan
