#include <spool/autograd/graph.h>
#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/plan/planned.h>
#include <spool/core/grad_mode.h>
#include <spool/core/text.h>
#include <spool/ops/copy.h>

#include <forward_list>

namespace spool {

struct detail::Recorded {
  explicit Recorded(Recording recording)
      : planned(std::make_shared<const Program>(std::move(recording.program))),
        closed_over(std::move(recording.closed_over)),
        frozen(std::move(recording.frozen)),
        modes(std::move(recording.modes)) {}

  size_t argument_count() const { return program.inputs.size() - closed_over.size(); }

  plan::Planned planned;
  const Program& program = planned.program();
  Tensors closed_over;
  Tensors frozen;
  std::vector<Mode> modes;
};

using namespace detail;

namespace {

/// Refuses what has changed since the recording, so that the function would now call other ops.
void check_unchanged(const Recorded& recorded) {
  for (const auto& [is_training, was_training] : recorded.modes) {
    if (*is_training != was_training)
      fail("Graph", "a layer was in ", was_training ? "training" : "eval",
           " mode when it was recorded, and is not now; record a graph for each mode");
    Observer::tell(&Observer::on_mode, is_training);
  }
  for (size_t k = 0; k < recorded.closed_over.size(); ++k) {
    const Tensor& x = recorded.closed_over[k];
    const OutputType& type = *recorded.program.values[recorded.program.inputs[recorded.argument_count() + k]].type;
    if (!has_type(x, type))
      fail("Graph", "a tensor that it closed over was ", describe(type), ", and is now ", describe(type_of(x)),
           "; record it again");
  }
  for (const Tensor& x : recorded.frozen) {
    if (tracing.general != 0) Observer::tell(&Observer::on_touch, x);
    if (x.requires_grad() && GradMode::is_enabled())
      fail("Graph", "a tensor of shape ", x.sizes(),
           " that it closed over needs a gradient, and did not when it was recorded; record it again");
  }
}

/// The graph takes a copy, which would miss its own writes to those elements.
Tensor dense_argument(const Recorded& recorded, const Tensor& x) {
  for (size_t k = 0; k < recorded.closed_over.size(); ++k) {
    if (recorded.closed_over[k].impl().storage.get() == x.impl().storage.get() &&
        recorded.program.values[recorded.program.inputs[recorded.argument_count() + k]].is_written)
      fail("Graph", "an argument of shape ", x.sizes(),
           " is a strided view of a tensor that it writes to; pass a clone()");
  }
  return contiguous(x);
}

/// Such as "%3", or for a number its value.
std::string name_of(const Program& program, ValueId id) {
  const Tensor& constant = program.values[id].constant;
  if (!constant.defined()) return concat('%', id);
  const auto unseen = Observer::mute();
  return constant.dim() == 0 ? concat(constant.item()) : describe(*program.values[id].type);
}

std::string list_of(const Program& program, std::span<const ValueId> ids, bool with_types) {
  std::string text;
  for (const ValueId id : ids) {
    if (id == kNoValue) continue;
    text += concat(text.empty() ? "" : ", ", name_of(program, id),
                   with_types ? concat(": ", describe(*program.values[id].type)) : "");
  }
  return text;
}

}  // namespace

Graph record(const ManyToManyFunction& f, const Tensors& examples) {
  const AutoGradMode recording(true);
  return Graph(std::make_shared<Recorded>(trace("record", Reuse::kAnyTime, f, examples, [](size_t) { return true; })));
}

Graph record(const ManyToOneFunction& f, const Tensors& examples) { return record(of_lists("record", f), examples); }

Tensors Graph::operator()(const Tensors& arguments) const {
  if (recorded_ == nullptr) fail("Graph", "it was moved from");
  const Program& program = recorded_->program;
  if (arguments.size() != recorded_->argument_count())
    fail("Graph", arguments.size(), " arguments for a graph that takes ", recorded_->argument_count());
  SmallVector<Input, 8> inputs(program.inputs.size());
  std::forward_list<Tensor> copies;
  for (size_t k = 0; k < arguments.size(); ++k) {
    const Tensor& x = arguments[k];
    const OutputType& type = *program.values[program.inputs[k]].type;
    x.impl("Graph");
    if (!has_type(x, type)) {
      fail("Graph", "argument ", k, " is ", describe(type_of(x)), ", but was ", describe(type),
           " when it was recorded; record a graph for each shape and dtype");
    }
    inputs[k] = x.is_contiguous() ? x : copies.emplace_front(dense_argument(*recorded_, x));
  }
  check_unchanged(*recorded_);
  std::ranges::copy(recorded_->closed_over, inputs.begin() + arguments.size());
  Tensors outputs = recorded_->planned(inputs);
  for (const Tensor& output : outputs) {
    // A plan's results do not know what they are views of.
    TensorImpl& impl = output.impl();
    if (impl.storage->owners() == 1 || impl.base || impl.owners() > 1) continue;
    impl.is_stray = !impl.edge.entry || shares_memory(output, inputs);
  }
  return outputs;
}

size_t Graph::size() const { return recorded_ != nullptr ? recorded_->program.nodes.size() : 0; }

std::ostream& operator<<(std::ostream& out, const Graph& graph) {
  if (graph.recorded_ == nullptr) fail("Graph", "it was moved from");
  const Program& program = graph.recorded_->program;
  const std::span inputs(program.inputs);
  const size_t count = graph.recorded_->argument_count();
  out << "graph(" << list_of(program, inputs.first(count), true) << ")\n";
  if (count < inputs.size()) out << "  closed over " << list_of(program, inputs.subspan(count), true) << '\n';
  for (const Node& node : program.nodes) {
    out << "  " << list_of(program, node.outputs, true) << (node.outputs.size() == 0 ? "" : " = ") << node.op().name
        << '(' << list_of(program, node.inputs, false) << ")\n";
  }
  return out << "  return " << list_of(program, program.outputs, false);
}

std::string to_dot(const Graph& graph) {
  if (graph.recorded_ == nullptr) fail("to_dot", "the graph was moved from");
  const Program& program = graph.recorded_->program;
  std::string text = kDotPreamble;
  std::vector<std::string> makers(program.values.size());  // the box that each value comes from
  const auto add_box = [&](const std::string& box, const std::string& label, const char* colour,
                           std::span<const ValueId> reads) {
    text += concat("  ", box, " [label=", dot_string(label), ", fillcolor=", colour, "];\n");
    for (const ValueId id : reads) {
      if (!makers[id].empty()) text += concat("  ", makers[id], " -> ", box, ";\n");
    }
  };
  for (size_t k = 0; k < program.inputs.size(); ++k) {
    const ValueId id = program.inputs[k];
    const bool is_argument = k < graph.recorded_->argument_count();
    add_box(makers[id] = concat("in", k),
            concat(is_argument ? concat("argument ", k) : "closed over", "\n", describe(*program.values[id].type)),
            "lightblue", {});
  }
  for (size_t at = 0; at < program.nodes.size(); ++at) {
    const Node& node = program.nodes[at];
    std::string label = node.op().name;
    for (const ValueId id : node.inputs)
      label += program.values[id].constant.defined() ? concat(" ", name_of(program, id)) : "";
    for (const ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      label += concat("\n", describe(*program.values[id].type));
      makers[id] = concat("n", at);
    }
    add_box(concat("n", at), label, "white", node.inputs);
  }
  for (size_t k = 0; k < program.outputs.size(); ++k)
    add_box(concat("out", k), concat("output ", k), "palegreen", {&program.outputs[k], 1});
  return text + "}\n";
}

}  // namespace spool
