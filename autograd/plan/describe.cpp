// A plan as text and as a picture.
#include <spool/autograd/plan/plan.h>
#include <spool/core/text.h>

#include <set>

namespace spool::detail::plan {
namespace {

std::string name_of(const Plan& plan, int buffer) {
  constexpr std::array kKinds{"t", "result", "constant", "outer"};
  return concat(kKinds[plan.buffers[buffer].kind], buffer);
}

std::string label_of(const Step& step) {
  const auto outputs = std::span(step.operands).first(step.outputs);
  const auto first = std::find_if(outputs.begin(), outputs.end(), [](const Operand& x) { return x.buffer >= 0; });
  if (!step.code.empty()) return concat(step.code.size(), " instructions");
  if (first == outputs.end()) return step.op;
  return concat(step.op, " ", first->view.dtype, " ", first->view.sizes);
}

std::string label_of(const Stage& stage) {
  if (stage.chain) return "fused into one kernel";
  return concat("fused, in ", divide_up(stage.rows, stage.tile_rows), " tiles");
}

std::string summary_of(const Plan& plan) {
  size_t kernels = 0;
  size_t groups = 0;
  for (const Stage& stage : plan.stages) {
    kernels += stage.steps.size();
    groups += stage.is_fused() ? 1 : 0;
  }
  std::string text = concat(kernels, " kernels of ", plan.recorded_steps, " recorded, ", groups, " fused groups");
  if (!plan.segments.empty()) text += concat(", ", plan.segments.size(), " CUDA Graphs");
  for (const auto& [device, bytes] : plan.arena_bytes) {
    text += concat(", an arena of ", readable_bytes(static_cast<double>(bytes)), " on ", device);
  }
  return text;
}

}  // namespace

std::string describe(const Plan& plan) {
  std::string text = summary_of(plan) + '\n';
  for (const Stage& stage : plan.stages) {
    if (stage.is_fused()) text += concat("  ", label_of(stage), ":\n");
    for (const Step& step : stage.steps) {
      std::array<std::vector<std::string>, 2> names;
      for (size_t k = 0; k < step.operands.size(); ++k) {
        if (step.operands[k].buffer >= 0)
          names[k < step.outputs ? 0 : 1].push_back(name_of(plan, step.operands[k].buffer));
      }
      text += concat(stage.is_fused() ? "    " : "  ", label_of(step), ": ", listed(names[0]), " <- ", listed(names[1]),
                     "\n");
    }
  }
  return text;
}

std::string draw(const Plan& plan) {
  std::string nodes;
  std::set<std::pair<int, int>> edges;
  std::vector<int> writers(plan.buffers.size(), -1);
  int node = 0;
  for (const Stage& stage : plan.stages) {
    if (stage.is_fused())
      nodes += concat("  subgraph cluster", node, " {\n  label=", dot_string(label_of(stage)),
                      "; style=filled; color=lightblue;\n");
    for (const Step& step : stage.steps) {
      nodes += concat("  n", node, " [label=", dot_string(label_of(step)), "];\n");
      for (size_t k = step.operands.size(); k-- > 0;) {
        if (step.operands[k].buffer < 0) continue;
        int& writer = writers[step.operands[k].buffer];
        if (writer >= 0 && writer != node) edges.emplace(writer, node);
        if (k < step.outputs) writer = node;
      }
      ++node;
    }
    if (stage.is_fused()) nodes += "  }\n";
  }
  for (const auto& [from, to] : edges) nodes += concat("  n", from, " -> n", to, ";\n");
  return concat(
      "digraph {\n  graph [fontname=\"Helvetica\", fontsize=11, ranksep=0.3, label=", dot_string(summary_of(plan)),
      "];\n  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=\"Helvetica\", fontsize=11];\n",
      nodes, "}\n");
}

}  // namespace spool::detail::plan
