#include <spool/autograd/plan/plan.h>

#include <cstring>
#include <map>
#include <unordered_map>

namespace spool::detail::plan {
namespace {

/// Keeping a buffer of this size for longer costs nothing worth counting.
constexpr int64_t kNegligibleBytes = 4096;

void drop_dead_steps(Plan& plan) {
  std::vector<bool> is_live;
  for (const Buffer& buffer : plan.buffers) is_live.push_back(buffer.kind != Buffer::kTemporary);
  for (size_t at = plan.steps.size(); at > 0; --at) {
    Step* step = &plan.steps[at - 1];
    const auto outputs = std::span(step->operands).first(step->outputs);
    const auto is_needed = [&](const Operand& output) { return output.buffer >= 0 && is_live[output.buffer]; };
    if (!step->has_effect() && std::none_of(outputs.begin(), outputs.end(), is_needed)) step->op = nullptr;
    for (const Operand& operand : step->operands) {
      if (step->op != nullptr && operand.buffer >= 0) is_live[operand.buffer] = true;
    }
  }
  std::erase_if(plan.steps, [](const Step& step) { return step.op == nullptr; });
}

Operand one(Plan& plan, Dtype dtype) {
  const int constant = plan.add_constant(element_size(dtype));
  visit_dtype(dtype, [&]<class T>(T) {
    const T value = convert<T>(1.0);
    std::memcpy(plan.buffers[constant].data, &value, sizeof value);
  });
  return {{.numel = 1, .dtype = dtype, .device = kCPU}, constant};
}

/// For each step that weighs a slope on the CPU, the first that has the same slope. For the others, none.
std::vector<const Step*> first_users_of_slopes(const Plan& plan) {
  std::vector<const Step*> firsts;
  // By the buffer of x since it was last written, and then by the kernel and the offset.
  std::unordered_map<int, std::map<std::pair<KernelId, int64_t>, const Step*>> known;
  for (const Step& step : plan.steps) {
    const Step*& first = firsts.emplace_back();
    const bool is_real = step.dtype == kFloat32 || step.dtype == kFloat64;
    if (weighs_a_slope(step.id) && is_real && step.device().is_cpu() && step.operands[1].view.contiguous) {
      const Step*& earlier = known[step.operands[1].buffer][{step.id, step.operands[1].offset}];
      if (earlier == nullptr || earlier->dtype != step.dtype || earlier->attributes != step.attributes ||
          !have_one_layout(earlier->operands[1].view, step.operands[1].view)) {
        earlier = &step;
      }
      first = earlier;
    }
    for (const Operand& output : std::span(step.operands).first(step.outputs)) known.erase(output.buffer);
  }
  return firsts;
}

/// A higher derivative, or a batch, weighs one slope by many gradients. That slope is computed once, with a gradient
/// of 1.
void share_slopes(Plan& plan) {
  const std::vector<const Step*> firsts = first_users_of_slopes(plan);
  std::unordered_map<const Step*, Operand> slopes;
  for (size_t at = 0; at < firsts.size(); ++at) {
    const std::vector<Operand>& operands = plan.steps[at].operands;
    if (firsts[at] != nullptr && (firsts[at] != &plan.steps[at] || operands[1].view.numel < operands[0].view.numel))
      slopes[firsts[at]] = {};
  }
  if (slopes.empty()) return;

  std::vector<Step> steps;
  for (size_t at = 0; at < firsts.size(); ++at) {
    Step& step = plan.steps[at];
    if (const auto found = slopes.find(firsts[at]); found != slopes.end()) {
      Operand& slope = found->second;
      if (slope.buffer < 0) {
        slope.view = step.operands[1].view;
        slope.view.dtype = step.dtype;
        slope.buffer = plan.add({Buffer::kTemporary, kCPU, slope.view.numel * element_size(step.dtype)});
        steps.emplace_back(step).operands = {slope, step.operands[1], one(plan, step.dtype)};
      }
      std::tie(step.op, step.id) = std::pair("chain", KernelId::kChain);
      step.kernel = backend(kCPU).kernels.find(step.id, step.dtype);
      step.operands = {step.operands[0], step.operands[2], slope};
    }
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

/// Replaces a step that alone writes a temporary, wherever the same values are to be had already.
class Sharing {
 public:
  explicit Sharing(Plan& plan) : plan_(plan), facts_(plan.buffers.size()) {
    for (size_t at = 0; at < plan.steps.size(); ++at) {
      const Step& step = plan.steps[at];
      for (size_t k = 0; k < step.operands.size(); ++k) {
        if (step.operands[k].buffer < 0) continue;
        Facts& facts = facts_[step.operands[k].buffer];
        facts.writes += k < step.outputs ? 1 : 0;
        facts.last_use = at;
      }
    }
  }

  void run() {
    for (size_t at = 0; at < plan_.steps.size(); ++at) {
      Step& step = plan_.steps[at];
      for (Operand& operand : std::span(step.operands).subspan(step.outputs)) {
        if (operand.buffer < 0) continue;
        const Facts& facts = facts_[operand.buffer];
        if (facts.stand_in >= 0)
          std::tie(operand.buffer, operand.offset) = std::pair(facts.stand_in, operand.offset + facts.shift);
      }
      if (defines_a_temporary(step) && (skip_copy(step) || fold(step) || share(step, at))) {
        step.op = nullptr;
        continue;
      }
      for (const Operand& output : std::span(step.operands).first(step.outputs)) {
        if (output.buffer >= 0) ++facts_[output.buffer].writes_so_far;
      }
    }
    std::erase_if(plan_.steps, [](const Step& step) { return step.op == nullptr; });
  }

 private:
  struct Facts {
    int writes = 0, writes_so_far = 0;
    size_t last_use = 0;
    int stand_in = -1;
    int64_t shift = 0;
  };

  bool defines_a_temporary(const Step& step) const {
    if (step.outputs != 1 || step.kernel == nullptr || step.draw >= 0 || reads_outputs(step.id)) return false;
    const Operand& output = step.operands[0];
    const Buffer& buffer = plan_.buffers[output.buffer];
    return buffer.kind == Buffer::kTemporary && facts_[output.buffer].writes == 1 && output.view.contiguous &&
           output.view.numel * element_size(output.view.dtype) == buffer.bytes;
  }

  bool replace(const Step& step, int by, int64_t shift = 0) {
    Facts& facts = facts_[step.operands[0].buffer];
    std::tie(facts.stand_in, facts.shift) = std::pair(by, shift);
    facts_[by].last_use = std::max(facts_[by].last_use, facts.last_use);
    return true;
  }

  /// Equal constants become one, so that the steps that read them can be found equal.
  int canonical(int constant) {
    const Buffer& buffer = plan_.buffers[constant];
    return constants_
        .try_emplace({reinterpret_cast<const char*>(buffer.data), static_cast<size_t>(buffer.bytes)}, constant)
        .first->second;
  }

  bool skip_copy(const Step& step) {
    if (step.id != KernelId::kCopy) return false;
    const View& to = step.operands[0].view;
    const Operand& from = step.operands[1];
    const Buffer& source = plan_.buffers[from.buffer];
    const bool is_the_same = from.view.contiguous && from.view.dtype == to.dtype && from.view.numel == to.numel &&
                             from.view.device == to.device;
    const bool stays_larger =
        source.kind == Buffer::kTemporary && source.bytes > plan_.buffers[step.operands[0].buffer].bytes;
    if (!is_the_same || stays_larger || facts_[from.buffer].writes_so_far != facts_[from.buffer].writes) return false;
    return replace(step, source.kind == Buffer::kConstant ? canonical(from.buffer) : from.buffer, from.offset);
  }

  bool fold(Step& step) {
    const int64_t bytes = plan_.buffers[step.operands[0].buffer].bytes;
    const auto is_constant = [&](const Operand& input) {
      return input.buffer >= 0 && plan_.buffers[input.buffer].kind == Buffer::kConstant;
    };
    if (!step.device().is_cpu() || step.has_effect() || bytes > kNegligibleBytes ||
        !std::all_of(step.operands.begin() + 1, step.operands.end(), is_constant))
      return false;
    const int constant = plan_.add_constant(bytes);
    facts_.emplace_back();
    for (Operand& operand : step.operands) {
      operand.view.data =
          plan_.buffers[&operand == step.operands.data() ? constant : operand.buffer].data + operand.offset;
    }
    std::vector<const View*> pointers;
    step.kernel(step.call(pointers));
    return replace(step, canonical(constant));
  }

  /// Only with a result that is still in use, or it would undo what a checkpoint saves.
  bool share(const Step& step, size_t at) {
    key_.clear();
    const auto add = [&](const auto&... parts) {
      (key_.append(reinterpret_cast<const char*>(&parts), sizeof parts), ...);
    };
    add(step.id, step.dtype, step.attributes);
    for (const Operand& operand : step.operands) {
      const bool is_input = &operand != step.operands.data() && operand.buffer >= 0;
      add(is_input ? operand.buffer : -1, is_input ? facts_[operand.buffer].writes_so_far : 0, operand.offset);
      add(operand.view.dtype, operand.view.device.index(), operand.view.sizes.rank());
      for (int64_t axis = 0; axis < operand.view.sizes.rank(); ++axis)
        add(operand.view.sizes[axis], operand.view.strides[axis]);
    }
    const auto [found, is_new] = known_.try_emplace(key_);
    const int earlier = found->second;
    if (!is_new && (facts_[earlier].last_use >= at || plan_.buffers[earlier].bytes <= kNegligibleBytes))
      return replace(step, earlier);
    found->second = step.operands[0].buffer;
    return false;
  }

  Plan& plan_;
  std::vector<Facts> facts_;
  std::unordered_map<std::string_view, int> constants_;
  std::unordered_map<std::string, int> known_;
  std::string key_;
};

}  // namespace

void simplify(Plan& plan) {
  drop_dead_steps(plan);
  Sharing(plan).run();
  share_slopes(plan);
}

}  // namespace spool::detail::plan
