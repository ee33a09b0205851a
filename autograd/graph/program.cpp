#include <spool/autograd/grad.h>
#include <spool/autograd/graph/program.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/core/grad_mode.h>

namespace spool::detail {
namespace {

/// Nothing else holds a user's op to the shapes that it gave at first.
void check_outputs(const Program& program, const Node& node, const Tensors& outputs) {
  if (outputs.size() != node.outputs.size())
    fail(node.op().name, "it gave or saved ", node.outputs.size(), " tensors when it was recorded, and now ",
         outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (node.outputs[k] == kNoValue) continue;
    const OutputType& type = *program.values[node.outputs[k]].type;
    if (outputs[k].defined() && has_type(outputs[k], type)) continue;
    fail(node.op().name, "output ", k, " was ", describe(type), " when it was recorded, and is now ",
         outputs[k].defined() ? describe(type_of(outputs[k])) : "undefined",
         "; shapes in a graph may not depend on data");
  }
}

/// Keeps the nodes that an output or an effect needs. `is_needed` gets the values that they read.
void drop_dead_nodes(Program& program, std::vector<bool>& is_needed) {
  std::vector<bool> is_memory_needed(program.values.size());
  const auto need = [&](ValueId id) { is_needed[id] = is_memory_needed[program.values[id].memory] = true; };
  const auto is_live = [&](const Node& node) {
    if (node.op().kind == Kind::kCheck) return true;
    if (node.op().kind == Kind::kHook) return bool{is_needed[node.inputs[0]]};
    if (node.op().kind == Kind::kWrite) {
      const Value& target = program.values[node.inputs[0]];
      return target.is_outside || is_memory_needed[target.memory];
    }
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return id != kNoValue && is_needed[id]; });
  };
  std::ranges::for_each(program.outputs, need);
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node)
    is_live(*node) ? void(std::ranges::for_each(node->inputs, need)) : node->form.reset();
  std::erase_if(program.nodes, [](const Node& node) { return node.form == nullptr; });
}

}  // namespace

bool has_type(const Tensor& x, const OutputType& type) {
  return x.sizes() == type.shape && x.dtype() == type.dtype && x.device() == type.device;
}

std::string describe(const OutputType& type) {
  return concat(type.dtype, " ", type.shape, type.device.is_cpu() ? "" : concat(" on ", type.device));
}

bool Program::is_steep() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.op().is_steep; });
}

Tensors Recording::inputs_for(Tensors arguments) const {
  arguments.insert(arguments.end(), closed_over.begin(), closed_over.end());
  return arguments;
}

void Recording::prune() {
  std::vector<bool> is_needed(program.values.size());
  Program kept;
  kept.values.reserve(program.values.size());
  drop_dead_nodes(program, is_needed);
  kept.nodes = std::move(program.nodes);

  // The values are numbered again, in the order of their first appearance.
  std::vector<ValueId> new_ids(program.values.size(), kNoValue);
  std::vector<ValueId> new_memories = new_ids;
  const auto renumber = [&](ValueId& id, size_t use) {
    if (id == kNoValue) return;
    if (new_ids[id] == kNoValue) {
      new_ids[id] = static_cast<ValueId>(kept.values.size());
      ValueId& memory = kept.values.emplace_back(program.values[id]).memory;
      if (new_memories[memory] == kNoValue) new_memories[memory] = new_ids[id];
      memory = new_memories[memory];
    }
    id = new_ids[id];
    kept.values[id].last_use = static_cast<int32_t>(use);
  };
  Tensors still_closed;
  for (size_t k = 0; k < program.inputs.size(); ++k) {
    const ValueId id = program.inputs[k];
    const bool is_argument = k < argument_count();
    if (!is_argument && !is_needed[id] && !program.values[id].is_kept) continue;
    if (!is_argument) still_closed.push_back(closed_over[k - argument_count()]);
    renumber(kept.inputs.emplace_back(id), 0);
  }
  for (size_t at = 0; at < kept.nodes.size(); ++at) {
    for (ValueId& id : kept.nodes[at].inputs) renumber(id, at);
    for (ValueId& id : kept.nodes[at].outputs) renumber(id, at);
  }
  for (const ValueId id : program.outputs) renumber(kept.outputs.emplace_back(id), kept.nodes.size());
  program = std::move(kept);
  program.nodes.shrink_to_fit();
  closed_over = std::move(still_closed);
}

void Recording::hoist_invariants(bool keeps_gradients) {
  std::vector<bool> varies;
  for (const Value& value : program.values) varies.push_back(value.is_written);
  for (size_t k = 0; k < argument_count(); ++k) varies[program.inputs[k]] = true;
  const auto does_vary = [&](ValueId id) { return id != kNoValue && varies[id]; };

  Recording fixed{
      {program.values, {}, {program.inputs.begin() + argument_count(), program.inputs.end()}, {}}, closed_over, {}};
  std::vector<bool> is_hoisted(varies.size());
  std::vector<bool> is_kept(varies.size());
  for (size_t k = 0; k < closed_over.size() && keeps_gradients; ++k)
    is_kept[fixed.program.inputs[k]] = closed_over[k].requires_grad() && closed_over[k].is_contiguous();
  const auto is_real = [&](ValueId id) { return id != kNoValue && !is_integral(program.values[id].type->dtype); };
  for (Node& node : std::exchange(program.nodes, {})) {
    const bool stays =
        node.form->draws || std::ranges::any_of(node.inputs, does_vary) || std::ranges::any_of(node.outputs, does_vary);
    const bool carries = !stays && std::ranges::any_of(node.outputs, is_real) &&
                         std::ranges::any_of(node.inputs, [&](ValueId id) { return is_kept[id]; });
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) (stays ? varies : carries ? is_kept : is_hoisted)[id] = true;
    }
    if (carries) program.nodes.push_back(node);  // a check may need it on the other side too
    (stays ? program : fixed.program).nodes.push_back(std::move(node));
  }
  if (fixed.program.nodes.empty()) return;

  const auto pass_on = [&](ValueId id) {
    if (!is_hoisted[id]) return;
    is_hoisted[id] = false;
    fixed.program.outputs.push_back(id);
    program.inputs.push_back(id);
  };
  for (const Node& node : program.nodes) std::ranges::for_each(node.inputs, pass_on);
  std::ranges::for_each(program.outputs, pass_on);
  fixed.prune();
  for (const Tensor& result : run(fixed.program, fixed.closed_over)) closed_over.push_back(result);
  prune();
}

Tensors run_node(const Program& program, const Node& node, const Tensors& inputs) {
  Tensors outputs = call_many(node.form->call(std::vector<Input>(inputs.begin(), inputs.end())));
  if (node.op().kind == Kind::kOpaque) check_outputs(program, node, outputs);
  return outputs;
}

Tensors run(const Program& program, const Tensors& inputs, const Apply& apply) {
  Tensors held(program.values.size());
  for (size_t k = 0; k < inputs.size(); ++k) held[program.inputs[k]] = inputs[k];
  const auto tensor_of = [&](ValueId id) -> const Tensor& {
    return held[id].defined() ? held[id] : program.values[id].constant;
  };
  Tensors operands;
  Tensors results;
  std::vector<Input> borrowed;
  for (int32_t at = 0; at < std::ssize(program.nodes); ++at) {
    const Node& node = program.nodes[at];
    const auto free_after_last_use = [&](ValueId id) {
      if (id != kNoValue && program.values[id].last_use == at) held[id] = Tensor();
    };
    for (const ValueId id : node.inputs) operands.push_back(tensor_of(id));
    std::ranges::for_each(node.inputs, free_after_last_use);  // first, so that the op may take their memory
    borrowed.assign(operands.begin(), operands.end());
    const OpScope scope = OpScope::restored(node.form->blamed);
    if (apply || node.op().forward_many != nullptr) {
      results = apply ? apply(node, operands) : run_node(program, node, operands);
    } else {
      results.push_back(call_op(node.form->call(borrowed)));
    }
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      if (node.outputs[k] != kNoValue) held[node.outputs[k]] = std::move(results[k]);
    }
    std::ranges::for_each(node.outputs, free_after_last_use);
    operands.clear();
    results.clear();
  }
  for (const ValueId id : program.outputs) results.push_back(tensor_of(id));
  return results;
}

Tensors pull_back_wanted(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs,
                         const std::vector<bool>& is_wanted, bool creates_graph) {
  Tensors wanted;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_wanted[i]) wanted.push_back(inputs[i]);
  }
  Tensors live_outputs;
  Tensors live_seeds;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].requires_grad() || !seeds[k].defined()) continue;
    live_outputs.push_back(outputs[k]);
    live_seeds.push_back(seeds[k]);
  }
  Tensors gradients(inputs.size());
  if (live_seeds.empty() || wanted.empty()) return gradients;
  const Tensors found = autograd::grad(live_outputs, wanted, live_seeds, creates_graph, creates_graph, true);
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (is_wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

Tensors run_backward(const Program& program, const Tensors& inputs, const std::vector<bool>& is_wanted,
                     const Tensors& seeds, const Apply& tap) {
  const bool creates_graph = GradMode::is_enabled();
  const AutoGradMode recording(true);
  Tensors own;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor x = creates_graph || !is_wanted[i] ? inputs[i] : inputs[i].detach();
    own.push_back(is_wanted[i] ? with_own_entry(x) : x);
  }
  Tensors tapped = own;
  const Apply apply = [&](const Node& node, const Tensors& operands) {
    const Tensors given = tap(node, operands);
    return given.empty() ? run_node(program, node, operands) : Tensors{tapped.emplace_back(with_own_entry(given[0]))};
  };
  const Tensors outputs = run(program, own, tap ? apply : nullptr);
  std::vector<bool> wanted = is_wanted;
  wanted.resize(tapped.size(), true);
  return pull_back_wanted(outputs, seeds, tapped, wanted, creates_graph);
}

}  // namespace spool::detail
