#include <spool/autograd/plan/planned.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>

#include <unordered_map>

namespace spool::detail::plan {
namespace {

bool is_stretch(const Op& op) { return op.kind == Kind::kCheck && op.forward_many == nullptr; }

/// It counts as a check, since it may have some, and must run even if nothing reads its outputs.
struct StretchOp : RuntimeOp {
  explicit StretchOp(Program part) : stretch(std::make_shared<const Program>(std::move(part))) {
    name = "Graph";
    kind = Kind::kCheck;
  }

  Stretch stretch;
};

/// Which nodes stay out of plans. If any does, so do all that touch memory that is written, since a stretch could not
/// tell who else has that.
std::vector<bool> find_loose_nodes(const Program& program) {
  const auto touches = [&](const Node& node, bool only_outside) {
    const auto counts = [&](ValueId id) {
      return id != kNoValue && program.values[id].is_written && (program.values[id].is_outside || !only_outside);
    };
    return std::ranges::any_of(node.inputs, counts) || std::ranges::any_of(node.outputs, counts);
  };
  std::vector<bool> is_loose;
  for (const Node& node : program.nodes) {
    const Kind kind = node.op().kind;
    is_loose.push_back(kind == Kind::kOpaque || kind == Kind::kKeys || kind == Kind::kHook || node.op().needs_host ||
                       touches(node, true));
  }
  if (std::ranges::count(is_loose, true) == 0) return {};
  for (size_t at = 0; at < is_loose.size(); ++at) is_loose[at] = is_loose[at] || touches(program.nodes[at], false);
  return is_loose;
}

/// The nodes from `first` to `end`, as one.
Node stretch_of(const Program& program, int32_t first, int32_t end) {
  Recording part;
  Program& inner = part.program;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::unordered_map<ValueId, ValueId> ids;
  std::unordered_map<ValueId, ValueId> memories;
  const auto renumber = [&](ValueId& id, bool is_read) {
    if (id == kNoValue) return;
    const auto [found, is_new] = ids.try_emplace(id, inner.values.size());
    if (is_new) {
      Value& value = inner.values.emplace_back(program.values[id]);
      value.memory = memories.try_emplace(value.memory, found->second).first->second;
      if (is_read ? !value.constant.defined() : value.last_use >= end) {
        (is_read ? inputs : outputs).push_back(id);
        (is_read ? inner.inputs : inner.outputs).push_back(found->second);
      }
    }
    id = found->second;
  };
  for (int32_t at = first; at < end; ++at) {
    Node& node = inner.nodes.emplace_back(program.nodes[at]);
    for (ValueId& id : node.inputs) renumber(id, true);
    for (ValueId& id : node.outputs) renumber(id, false);
  }
  part.prune();
  const auto op = std::make_shared<StretchOp>(std::move(inner));
  return {std::make_shared<Form>(Form{op.get(), op}), ValueIds(inputs), ValueIds(outputs)};
}

}  // namespace

Tensors Stretch::run(Inputs inputs) const {
  const auto by_nodes = [&](const Tensors& in) { return detail::run(*program_, in); };
  const Executable* executable =
      executables_.find_or_make([&](const Executable& known) { return known.fits(inputs); },
                                [&] { return std::make_shared<Executable>(by_nodes, inputs, false); });
  Tensors outputs;
  if (executable != nullptr && executable->run(inputs, outputs)) return outputs;
  const NoGradGuard off_the_tape;
  outputs = by_nodes(tensors_of(inputs));
  for (Tensor& output : outputs) output = output.detach();
  return outputs;
}

Planned::Planned(std::shared_ptr<const Program> program) : program_(std::move(program)) {
  const std::vector<bool> is_loose = find_loose_nodes(*program_);
  if (is_loose.empty()) {
    whole_.emplace(program_);
    return;
  }
  Recording outer{{program_->values, {}, program_->inputs, program_->outputs}, {}, {}};
  for (int32_t at = 0, end = 0; at < std::ssize(is_loose); at = end) {
    end = is_loose[at]
              ? at + 1
              : static_cast<int32_t>(std::find(is_loose.begin() + at, is_loose.end(), true) - is_loose.begin());
    outer.program.nodes.push_back(end == at + 1 ? program_->nodes[at] : stretch_of(*program_, at, end));
  }
  outer.prune();
  outer_ = std::move(outer.program);
}

Tensors Planned::operator()(Inputs inputs) const {
  if (Observer::any()) return run(*program_, tensors_of(inputs));
  if (whole_) return (*whole_)(inputs);
  return run(outer_, tensors_of(inputs), [&](const Node& node, const Tensors& operands) {
    if (!is_stretch(node.op())) return run_node(outer_, node, operands);
    return static_cast<const StretchOp&>(node.op()).stretch(std::vector<Input>(operands.begin(), operands.end()));
  });
}

}  // namespace spool::detail::plan
