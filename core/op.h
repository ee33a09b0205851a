// The op record, and the one path that every op takes.
#pragma once

#include <spool/core/backend.h>
#include <spool/core/error.h>
#include <spool/core/small_vector.h>
#include <spool/core/tensor.h>

#include <concepts>
#include <initializer_list>
#include <memory>
#include <span>

namespace spool::detail {

struct Op;
class Context;
struct Batch;

/// A borrowed tensor, so that a list of arguments touches no counts.
class Input {
 public:
  Input() = default;
  Input(const Tensor& tensor) : tensor_(&tensor) {}
  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }

 private:
  const Tensor* tensor_ = nullptr;
};
using Inputs = std::span<const Input>;

inline Tensors tensors_of(Inputs inputs) {
  Tensors tensors;
  for (const Input& input : inputs) tensors.push_back(*input);
  return tensors;
}

/// One use of an op.
struct Call {
  const Op& op;
  Inputs inputs;
  const Attributes& attributes;
  const Shape* shape = nullptr;  // the result's, for ops such as reshape that are told it

  const Tensor& input(size_t i) const { return *inputs[i]; }
  const View& view(size_t i) const { return inputs[i]->impl().view; }
  template <class Fields>
  Fields as() const {
    return attributes.as<Fields>();
  }

  /// Where the op runs. A 0-d tensor on the CPU may join tensors on a GPU, as a scalar does.
  Device device() const {
    for (const Input& each : inputs) {
      if (!each->is_cpu()) return each->device();
    }
    return kCPU;
  }
};

struct Result {
  Shape shape;
  Dtype dtype;
  Dtype operands = dtype;  // selects the kernel
};

/// A gradient for each input; undefined stands for zero. Each may still have the broadcast shape and the
/// promoted dtype: the sweep sums and casts it to fit.
class Gradients : public SmallVector<Tensor, 4> {
 public:
  explicit Gradients(size_t count) : SmallVector(count) {}
  template <std::convertible_to<Tensor>... Each>
  Gradients(Each&&... each) : SmallVector(sizeof...(Each)) {
    size_t i = 0;
    (((*this)[i++] = std::forward<Each>(each)), ...);
  }
};

/// What an op keeps for its gradient function.
enum class Saves : uint8_t {
  kNothing,
  kShapes,  // of the inputs that need no gradient too
  kChosen,  // call by call; for a RuntimeOp
  kInputs,
  kOutput,  // all of them
  kInputsAndOutput,
  kFirstInput,
  kSecondInput,
  kDivisor,      // the second input, and if that needs a gradient, the output
  kOtherFactor,  // of a product: each of the first two inputs, if the other needs a gradient
};

struct Outputs {
  Tensors tensors;
  /// With Saves::kChosen, what to save: positions among the inputs, and then on among the outputs.
  std::vector<uint32_t> chosen = {};
};

/// What kind of thing an op is: all that a transformation such as `vmap` needs to know of it.
enum class Kind : uint8_t {
  kOpaque,       // nothing is known of it, as of a user's op
  kElementwise,  // its inputs broadcast
  kOverAxes,     // it reduces or mixes some axes, and its attributes are an OverAxes
  kAlongAxis,    // it scans, cuts, joins or indexes along one axis, and its attributes are an AlongAxis
  kStacked,      // it works on the last axes, and is repeated over any others, as linear algebra is
  kOwnRule,      // none of those; see Op::batch
  kSource,       // it makes a tensor from its attributes
  kKeys,         // it takes places in the generator's sequence. A draw is a plain function of such a key
  kWrite,        // it changes its first input in place, and has no outputs
  kCheck,        // it reads inputs that broadcast, and does nothing but throw
  kHook,         // it attaches a hook to its input
};

struct Op {
  const char* name = nullptr;
  Kind kind = Kind::kOpaque;
  /// Checks the arguments and describes the result, which `kernel` then fills.
  Result (*result)(const Call&) = nullptr;
  KernelId kernel = KernelId::kNone;
  /// In place of those two, for views and for ops of several kernels. It runs off the tape.
  Tensor (*forward)(const Call&) = nullptr;
  /// The same, for an op that has several outputs.
  Outputs (*forward_many)(const Call&) = nullptr;
  Saves saves = Saves::kNothing;
  /// Whether a slope may be infinite where the inputs are finite, so that it matters which zeros are final
  /// (chain_rule.h).
  bool is_steep = false;
  /// Whether its gradient function cannot tell final zeros from others. Then none that it gives is final.
  bool loses_marks = false;
  /// Null for an op whose result has no gradient. With several outputs, `g` is the first one's.
  Gradients (*gradient)(const Context& e, const Tensor& g) = nullptr;
  /// For an op that reads a part of its input, in place of `gradient`: the op that adds a gradient into that part.
  const Op* adjoint = nullptr;
  /// The op on a batch of examples, in place of the rule for its kind (ops/common/batching.h).
  Tensors (*batch)(const Batch& batch) = nullptr;
  /// Whether its result, if that has the memory of its first input, is a view that writes on the tape go through.
  bool is_view = false;
  /// Whether it changes a part of its first input. Its gradient function may then change `g` in place, if that has one
  /// owner, so that N such ops cost O(N).
  bool changes_part = false;
  /// Whether, in a graph, its inputs may not be written to afterwards.
  bool freezes_inputs = false;
  /// Whether it does more than launch kernels, so that a plan cannot take its place.
  bool needs_host = false;
};

/// An op that is made while the program runs. Its entries and graphs keep it alive. It alone has Saves::kChosen.
struct RuntimeOp : Op, std::enable_shared_from_this<RuntimeOp> {
  RuntimeOp() { saves = Saves::kChosen; }

  bool is_repeatable = true;  // whether gradcheck may try it alone
};

/// Null for a constant op.
inline std::shared_ptr<const RuntimeOp> owner_of(const Op& op) {
  return op.saves == Saves::kChosen ? static_cast<const RuntimeOp&>(op).shared_from_this() : nullptr;
}

/// For any op, whatever its number of outputs.
Tensors call_many(const Call& call);

inline Tensors call_many(const Op& op, const Tensors& inputs, const Attributes& attributes = {},
                         const Shape* shape = nullptr) {
  return call_many({op, std::vector<Input>(inputs.begin(), inputs.end()), attributes, shape});
}

/// Checks, allocates, runs the kernel and, if an input needs a gradient, records an entry.
Tensor call_op(const Call& call);

inline Tensor call_op(const Op& op, std::initializer_list<Input> inputs, const Attributes& attributes = {}) {
  return call_op({op, inputs, attributes});
}

inline Tensor call_op(const Op& op, std::initializer_list<Input> inputs, const Attributes& attributes,
                      const Shape& shape) {
  return call_op({op, inputs, attributes, &shape});
}

/// Whether a new tensor lies in the memory of one of those.
bool shares_memory(const Tensor& output, Inputs inputs);

/// `value` as a 0-d operand on the CPU, stored in that dtype.
Tensor make_number(const char* op, const Scalar& value, Dtype dtype);

/// Refuses undefined inputs and mixed devices. Returns whether the call belongs on the tape.
bool check_inputs(const Call& call);

/// Runs one kernel on views; the first output that is not null gives the device.
void launch(KernelId id, Dtype dtype, const KernelCall& call);

inline void launch(const char* op, KernelId id, Dtype dtype, std::initializer_list<const View*> outputs,
                   std::initializer_list<const View*> inputs, const Attributes& attributes = {}) {
  launch(id, dtype, {op, outputs, inputs, attributes});
}

inline bool has_kernel(KernelId id, const Tensor& like) {
  return backend(like.device()).kernels.find(id, like.dtype()) != nullptr;
}

/// The same, for a kernel that may turn down some shapes or devices.
inline bool has_kernel(KernelId id, Dtype dtype, const KernelCall& call) {
  const Backend& device = backend(call.inputs[0]->device);
  return device.kernels.find(id, dtype) != nullptr && (device.suits == nullptr || device.suits(id, call));
}

inline const View* view_of(const Tensor& tensor) { return &tensor.impl().view; }

}  // namespace spool::detail
