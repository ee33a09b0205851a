// The passes for a GPU: chains of elementwise steps, and the runs of stages that become CUDA Graphs.
#include <spool/autograd/plan/plan.h>

#include <map>
#include <set>

namespace spool::detail::plan {
namespace {

constexpr int64_t kSmallResultBytes = 1 << 16;

bool are_the_same(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && have_one_layout(a.view, b.view);
}

void redirect(Plan& plan, int from, int to) {
  for (Step& step : plan.steps) {
    for (Operand& operand : step.operands) operand.buffer = operand.buffer == from ? to : operand.buffer;
  }
}

/// As a function, it stays out of chains and graphs.
Step loose_copy(const char* op, const Operand& to, const Operand& from) {
  Step step = copy_step(op, to, from);
  step.function = step.kernel;
  return step;
}

/// A graph would freeze a seed, or a number from the host. cuSOLVER may wait for the GPU.
bool fits_a_graph(const Plan& plan, const Step& step) {
  const auto is_fixed = [&](const Operand& operand) {
    return operand.buffer < 0 || operand.view.device == step.device() ||
           plan.buffers[operand.buffer].kind == Buffer::kConstant;
  };
  return !step.device().is_cpu() && step.function == nullptr && !is_solver(step.id) &&
         std::all_of(step.operands.begin(), step.operands.end(), is_fixed);
}

}  // namespace

void stage_for_graphs(Plan& plan) {
  for (const Parameter& parameter : plan.parameters) {
    const View& layout = parameter.layout;
    if (parameter.buffer < 0 || layout.device.is_cpu() || !layout.contiguous || layout.numel == 0 ||
        plan.buffers[parameter.buffer].is_written)
      continue;
    const int copy = plan.add({Buffer::kTemporary, layout.device, layout.numel * element_size(layout.dtype)});
    redirect(plan, parameter.buffer, copy);
    plan.steps.insert(plan.steps.begin(), loose_copy("argument", {layout, copy}, {layout, parameter.buffer}));
  }
  std::set<int> small;
  for (const Outcome& result : plan.results) {
    if (result.operand.buffer < 0) continue;
    const Buffer& buffer = plan.buffers[result.operand.buffer];
    if (buffer.kind == Buffer::kResult && !buffer.device.is_cpu() && buffer.bytes > 0 &&
        buffer.bytes <= kSmallResultBytes)
      small.insert(result.operand.buffer);
  }
  for (const int result : small) {
    const int draft = plan.add({Buffer::kTemporary, plan.buffers[result].device, plan.buffers[result].bytes});
    redirect(plan, result, draft);
    plan.steps.push_back(loose_copy("result", bytes_of(plan, result), bytes_of(plan, draft)));
  }
}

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
    if (step->function != nullptr || !device.can_chain(step->id, step->dtype) || step->dtype != first.dtype) return {};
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
  for (size_t at = 0; at < plan.stages.size();) {
    Segment segment{at, at, plan.stages[at].steps[0].device()};
    std::set<int> buffers;
    const auto fits = [&](const Step& step) { return step.device() == segment.device && fits_a_graph(plan, step); };
    for (; segment.end < plan.stages.size(); ++segment.end) {
      const std::vector<Step>& steps = plan.stages[segment.end].steps;
      if (!std::all_of(steps.begin(), steps.end(), fits)) break;
      for (const Step& step : steps) {
        for (const Operand& operand : step.operands) buffers.insert(operand.buffer);
      }
    }
    buffers.erase(-1);
    segment.buffers.assign(buffers.begin(), buffers.end());
    at = std::max(segment.end, at + 1);
    if (segment.end - segment.first > 1) plan.segments.push_back(std::move(segment));
  }
}

}  // namespace spool::detail::plan
