// A map of the tape, for the newcomer. Read op.h, then this file, then autograd/tape/sweep.cpp.
//
// Each op whose result needs a gradient leaves an *Entry*: the op, its attributes, the values that it saved, and an
// *Edge* to the entry of each input. The result holds an edge to that entry. There is no list of entries: tensors own
// theirs, and entries own those of their inputs, so a branch that nobody holds frees itself.
//
// A tensor that the user made has an entry with no inputs, and a *Leaf*, in which its `grad()` adds up. Hooks and
// leaves are attached to a *Port*, of which an entry has one for each output.
//
// A write in place gives its target a new entry, as any op would (ops/layout/overwrite.cpp).
//
// A backward pass is a *Sweep*. It finds the entries behind the outputs, and takes them from the newest to the oldest.
// For each it calls the op's gradient function with a *Context*, and adds the results to the gradients of its inputs.
// Gradient functions are written in ops, so a sweep can itself go on the tape, which gives every higher derivative.
#pragma once

#include <spool/core/op.h>

#include <functional>
#include <memory>
#include <mutex>
#include <span>

namespace spool::detail {

/// A user's tensor that gradients end in. Its entry holds it weakly, since a gradient can hold the graph.
struct Leaf : std::enable_shared_from_this<Leaf> {
  std::mutex mutex;  // for `grad`: threads may share parameters
  Tensor grad;
  Tensor alias;  // the same elements and edge, without the ownership of this Leaf: what entries save
  std::atomic<bool> wanted = false;
  bool is_result = false;  // of an op, and here through retain_grad()
  Tensor wide_sum;         // what a 16-bit `grad` is the rounding of, once several passes have added to it
  std::optional<uint32_t> untouched_version;  // of a `grad` that the user did not set

  void set_grad(Tensor values) {
    grad = std::move(values);
    untouched_version = grad.defined() ? grad.impl().storage->version() : 0;
  }
  /// Whether the user has set `grad`, or written to it, and so expects `backward` to add into that very tensor.
  bool is_grad_users() const {
    const Storage& storage = *grad.impl().storage;
    return untouched_version != storage.version() || storage.is_exposed();
  }
};

/// The Leaf of `tensor`, made on first use.
Leaf& leaf_of(const Tensor& tensor);

/// What a gradient must look like.
struct OutputType {
  Shape shape;
  Dtype dtype = kFloat32;
  Device device;
  bool exists = false;  // an op with several outputs may leave some undefined
};

inline OutputType type_of(const Tensor& tensor) {
  const View& view = tensor.impl().view;
  return {view.sizes, view.dtype, view.device, true};
}

struct SavedValue {
  /// To tell whether the tensor has changed.
  struct Stamp {
    uint32_t version;
    uint32_t fingerprint;  // 0 unless its memory was exposed
  };

  Tensor tensor;
  union {
    Stamp stamp = {};
    double number;  // for a scalar, in place of a tensor that would be larger than the entry
  };
};

inline constexpr size_t kMostNumbers = 3;

using Hook = std::function<Tensor(Tensor)>;

/// What users have attached to one output of an entry.
struct Port {
  std::weak_ptr<Leaf> leaf;
  std::vector<Hook> hooks;  // a removed one is empty
};

/// Its output types, edges and saved values lie behind it in one block.
class Entry : public Counted {
 public:
  static Ref<Entry> make(const Op& op, const Attributes& attributes, size_t inputs, size_t outputs, size_t saved);
  friend void destroy(Entry* entry) noexcept;

  const Op& op() const { return *op_; }
  const Attributes& attributes() const { return attributes_; }
  /// Higher than that of every input.
  uint64_t number() const { return number_; }

  std::span<OutputType> outputs() { return {reinterpret_cast<OutputType*>(this + 1), outputs_}; }
  /// Empty for an input that needs no gradient.
  std::span<Edge> inputs() { return {reinterpret_cast<Edge*>(outputs().data() + outputs_), inputs_}; }
  /// A place for each input, then for each output; none if the op saves nothing.
  std::span<SavedValue> saved() { return {reinterpret_cast<SavedValue*>(inputs().data() + inputs_), saved_}; }

  /// Whether that input is a C++ number, and was saved.
  bool has_number(size_t input) const { return input < kMostNumbers && ((numbers_ >> input) & 1) != 0; }

  /// One for each output, or none if nothing was ever attached.
  std::span<Port> ports() { return extras_ ? std::span(extras_->ports) : std::span<Port>(); }
  Port& port(size_t output);

  /// Refuses saved values that were released or written to. `caller` names the sweep in the error.
  void check_saved(const char* caller);
  /// It releases the hooks too.
  void release_saved();
  /// A hook that holds its own tensor would else never be freed. To call one afterwards is an error.
  void release_hooks();
  /// An entry saves the user's own handle. This puts a private one, as it was then, in the place of any that has since
  /// been given a Leaf or another edge, as by `retain_grad` or `detach_`.
  void isolate_changed();
  /// The same for every handle that may yet change, here and in all the entries behind, each once. A tensor whose new
  /// edge led to an entry that holds it would never be freed.
  void isolate_all();

 private:
  friend class Context;
  friend void add_to_tape(const Call& call, std::span<const Tensor> outputs, std::span<const uint32_t> chosen);

  /// What few entries have.
  struct Extras {
    std::vector<Port> ports;
    std::shared_ptr<const Op> op;  // one that was made at run time
    std::vector<uint32_t> chosen;  // what it chose to save
  };

  Entry(const Op& op, const Attributes& attributes) : op_(&op), attributes_(attributes) {}
  void isolate(size_t place, bool only_if_changed);

  uint32_t inputs_ = 0;
  uint32_t saved_ : 28 = 0;
  uint32_t is_isolated_ : 1 = 0;
  uint32_t numbers_ : 3 = 0;  // a bit for each input that is saved as a number
  uint16_t outputs_ = 0;
  bool released_ = false;
  std::atomic<bool> is_differentiated_ = false;
  const Op* op_;
  union {
    uint64_t number_ = 0;
    Entry* next_to_destroy_;
  };
  Attributes attributes_;
  std::unique_ptr<Extras> extras_;
};

/// Whether it ends at a tensor that the user made, and not at the result of an op.
inline bool is_leaf_edge(const Edge& edge) { return edge.entry && edge.entry->inputs().empty(); }

/// Gives all the handles of `tensor` another place on the tape, or none. `retain_grad` follows, and hooks stay behind.
void move_edge(const Tensor& tensor, Edge edge);

/// Puts `outputs`, fresh tensors that `call` produced, on the tape. Undefined ones and integers
/// are skipped. `chosen` is as in Outputs.
void add_to_tape(const Call& call, std::span<const Tensor> outputs, std::span<const uint32_t> chosen = {});

/// What a gradient function knows of its entry.
class Context {
 public:
  /// `targets` holds, for each input, a number that is negative if its gradient was not asked for.
  Context(Entry& entry, const int32_t* targets, std::span<const Tensor> gradients)
      : entry_(entry), targets_(targets), gradients_(gradients) {
    if (entry.numbers_ != 0) restore_numbers();
  }

  const Op& op() const { return entry_.op(); }
  std::span<const OutputType> output_types() const { return entry_.outputs(); }
  const Edge& edge(size_t input) const { return entry_.inputs()[input]; }
  size_t input_count() const { return entry_.inputs().size(); }
  bool needs(size_t input) const { return targets_[input] >= 0; }

  /// Whether nothing that needs a gradient went into it.
  bool is_constant(size_t input) const { return !edge(input).entry; }
  bool is_number(size_t input) const { return entry_.has_number(input); }

  /// A note on the entry, for a gradient function that must know whether it has itself been recorded.
  bool is_differentiated() const { return entry_.is_differentiated_; }
  void set_differentiated() const { entry_.is_differentiated_ = true; }

  const Tensor& input(size_t i) const { return is_number(i) ? numbers_[i] : entry_.saved()[i].tensor; }
  /// A saved output, back on the tape if gradients are being recorded.
  Tensor output(uint32_t k = 0) const { return on_the_tape(entry_.saved()[input_count() + k].tensor, k); }
  /// What an op with Saves::kChosen saved, likewise.
  Tensors chosen() const;
  /// The gradient of one of several outputs; undefined for zero.
  const Tensor& gradient(size_t output) const { return gradients_[output]; }

  /// Known for the inputs that need a gradient, and for all with Saves::kShapes.
  const OutputType& input_type(size_t i) const {
    const Edge& edge = entry_.inputs()[i];
    return edge.entry->outputs()[edge.output];
  }
  const Shape& input_shape(size_t i) const { return input_type(i).shape; }

  const Attributes& attributes() const { return entry_.attributes(); }
  template <class Fields>
  Fields as() const {
    return attributes().as<Fields>();
  }

 private:
  Tensor on_the_tape(const Tensor& saved, uint32_t output) const;
  void restore_numbers();

  Entry& entry_;
  const int32_t* targets_;
  std::span<const Tensor> gradients_;
  std::array<Tensor, kMostNumbers> numbers_;
};

}  // namespace spool::detail
