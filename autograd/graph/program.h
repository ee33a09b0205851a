// A map of graphs, for the newcomer. Read this file, then tracer.h.
//
// A *Program* is a list of op calls (*nodes*) that read and make numbered *values*. It holds no tensors but its
// constants. To run it is to call each op again, so the tape, another recording and every tool see ordinary ops.
//
// A *Tracer* watches a function's ops and writes them down. What it gives is a *Recording*: the program, and the
// tensors that the function closed over, which are the program's last inputs.
//
// `record` keeps a recording for later, and runs it as a plan (../plan/planned.h). The transformations in ../transforms
// use theirs at once: `vmap` runs each node by its rule for a batch, and `scan` and `checkpoint` are ops that hold a
// program, and run it again for a gradient.
#pragma once

#include <spool/core/tape.h>

#include <bit>
#include <functional>
#include <vector>

namespace spool::detail {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;  // for an output that is undefined

/// A list of them in 16 bytes, with no allocation up to three: a graph may have millions of nodes.
class ValueIds {
 public:
  explicit ValueIds(std::span<const ValueId> ids = {}) : size_(static_cast<uint32_t>(ids.size())) {
    if (size_ > inline_.size()) inline_ = std::bit_cast<Inline>(Outside{new ValueId[size_], 0});
    std::ranges::copy(ids, begin());
  }
  ValueIds(const ValueIds& other) : ValueIds(std::span(other.begin(), other.size())) {}
  ValueIds(ValueIds&& other) noexcept : inline_(other.inline_), size_(std::exchange(other.size_, 0)) {}
  ValueIds& operator=(ValueIds other) noexcept {
    std::swap(inline_, other.inline_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~ValueIds() {
    if (size_ > inline_.size()) delete[] begin();
  }

  ValueId* begin() { return size_ > inline_.size() ? std::bit_cast<Outside>(inline_).data : inline_.data(); }
  const ValueId* begin() const { return const_cast<ValueIds*>(this)->begin(); }
  ValueId* end() { return begin() + size_; }
  const ValueId* end() const { return begin() + size_; }
  size_t size() const { return size_; }
  ValueId operator[](size_t i) const { return begin()[i]; }

 private:
  using Inline = std::array<ValueId, 3>;
  struct [[gnu::packed]] Outside {
    ValueId* data;
    int32_t unused;
  };

  Inline inline_{};
  uint32_t size_;
};

struct Value {
  std::shared_ptr<const OutputType> type;
  ValueId memory;           // the first value that has its storage; views share one
  int32_t last_use = 0;     // the node after which it is freed
  bool is_written = false;  // whether a node writes to that memory
  bool is_outside = false;  // whether that memory was there before the function was called
  bool is_kept = false;     // for an input: even if no node reads it
  Tensor constant{};
};

/// All of a call but its tensors. The nodes that are alike share one.
struct Form {
  const Op* op;
  std::shared_ptr<const RuntimeOp> owner;
  Attributes attributes{};
  Shape shape{};
  const char* blamed = op->name;  // in its errors
  bool draws = false;             // whether it gives other results at each call

  bool operator==(const Form&) const = default;
  Call call(Inputs inputs) const { return {*op, inputs, attributes, &shape}; }
};

inline Form form_of(const Call& call) {
  return {&call.op, owner_of(call.op), call.attributes, call.shape != nullptr ? *call.shape : Shape(),
          blamed_op(call.op.name)};
}

struct Node {
  std::shared_ptr<const Form> form;
  ValueIds inputs, outputs;

  const Op& op() const { return *form->op; }
};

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
  Tensors frozen{};  // the handles from outside that needed no gradient, so that the program gives them none

  size_t argument_count() const { return program.inputs.size() - closed_over.size(); }
  /// `arguments`, and then the tensors that it closed over.
  Tensors inputs_for(Tensors arguments) const;

  /// Drops the nodes, values and closed-over tensors that no output or effect needs.
  void prune();
  /// Runs now what does not depend on the arguments, and closes over the results. With `keeps_gradients`, the ops that
  /// carry the gradient of a dense tensor stay, so that the program still closes over that tensor itself.
  void hoist_invariants(bool keeps_gradients = false);
};

/// Gives a node's outputs from its inputs.
using Apply = std::function<Tensors(const Node& node, const Tensors& inputs)>;

/// The outputs. The inputs must lie in memory as they did when it was recorded; arguments were dense then.
Tensors run(const Program& program, const Tensors& inputs, const Apply& apply = nullptr);

/// What `run` does for one node, unless it is told otherwise.
Tensors run_node(const Program& program, const Node& node, const Tensors& inputs);

/// The gradients of those inputs that are wanted. An undefined tensor stands for zeros, on both sides.
Tensors pull_back_wanted(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs,
                         const std::vector<bool>& is_wanted, bool creates_graph);

/// For a gradient function: runs the program on the tape, and goes back through it from `seeds`, to the inputs that
/// are wanted. An undefined tensor stands for zeros, on both sides.
///
/// Where `tap` gives a node's one output, the gradient of that is wanted too, and comes after those of the inputs.
Tensors run_backward(const Program& program, const Tensors& inputs, const std::vector<bool>& is_wanted,
                     const Tensors& seeds, const Apply& tap = nullptr);

/// Whether `x` has that shape, dtype and device.
bool has_type(const Tensor& x, const OutputType& type);
/// Such as "float32 [2, 3]".
std::string describe(const OutputType& type);

}  // namespace spool::detail
