// A map of graphs, for the newcomer. Read this file, then tracer.h, then graph.cpp.
//
// A *Program* is a list of op calls (*nodes*) that read and make numbered *values*. It holds no tensors but its
// constants. To run it is to call each op again, so the tape, another recording and every tool see ordinary ops.
//
// A *Tracer* watches a function's ops and writes them down. What it gives is a *Recording*: the program, and the
// tensors that the function closed over, which are the program's last inputs.
//
// `record` keeps a recording for later. The transformations in ../transforms use theirs at once: `vmap` runs each node
// by its rule for a batch, and `scan` and `checkpoint` are ops that hold a program, and run it again for a gradient.
#pragma once

#include <spool/core/tape.h>

#include <functional>
#include <vector>

namespace spool::detail {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;  // for an output that is undefined

struct Value {
  OutputType type;
  ValueId memory;           // the first value that has its storage; views share one
  bool is_written = false;  // whether a node writes to that memory
  bool is_outside = false;  // whether that memory was there before the function was called
  bool is_kept = false;     // for an input: even if no node reads it
  Tensor constant{};
  int32_t last_use = 0;  // the node after which it is freed
};

struct Node {
  const Op* op;
  std::shared_ptr<const RuntimeOp> owner;
  Attributes attributes{};
  Shape shape{};
  std::vector<ValueId> inputs{}, outputs{};
  bool draws = false;  // whether it gives other results at each call
};

/// Without its values.
inline Node node_of(const Call& call) {
  return {&call.op, owner_of(call.op), call.attributes, call.shape != nullptr ? *call.shape : Shape()};
}

struct Program {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs, outputs;

  /// Whether it has a steep op (Op::is_steep).
  bool is_steep() const;
};

/// What a layer's mode was.
struct Mode {
  std::shared_ptr<const bool> is_training;
  bool was_training;
};

struct Recording {
  Program program;
  Tensors closed_over;
  std::vector<Mode> modes;

  size_t argument_count() const { return program.inputs.size() - closed_over.size(); }
  /// `arguments`, and then the tensors that it closed over.
  Tensors inputs_for(Tensors arguments) const;

  /// Drops the nodes, values and closed-over tensors that no output or effect needs.
  void prune();
  /// Runs now what does not depend on the arguments, and closes over the results.
  void hoist_invariants();
};

/// Gives a node's outputs from its inputs.
using Apply = std::function<Tensors(const Node& node, const Tensors& inputs)>;

/// The outputs. The inputs must lie in memory as they did when it was recorded; arguments were dense then.
Tensors run(const Program& program, const Tensors& inputs, const Apply& apply = nullptr);

/// For a gradient function: runs the program on the tape, and goes back through it from `seeds`, to the inputs that
/// are wanted. An undefined tensor stands for zeros, on both sides.
Tensors run_backward(const Program& program, const Tensors& inputs, const std::vector<bool>& is_wanted,
                     const Tensors& seeds);

/// Whether `x` has that shape, dtype and device.
bool has_type(const Tensor& x, const OutputType& type);
/// Such as "float32 [2, 3]".
std::string describe(const OutputType& type);

}  // namespace spool::detail
