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

/// A borrowed tensor, so that a list of arguments touches no counts.
class Input {
 public:
  Input(const Tensor& tensor) : tensor_(&tensor) {}
  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }

 private:
  const Tensor* tensor_;
};
using Inputs = std::span<const Input>;

/// One use of an op.
struct Call {
  const Op& op;
  Inputs inputs;
  const Attributes& attributes;
  const Shape* shape = nullptr;  // the result's, for ops such as reshape that are told it

  const Tensor& input(size_t i) const { return *inputs[i]; }
  const View& view(size_t i) const { return inputs[i]->impl().view; }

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
  kOutput,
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

struct Op {
  const char* name = nullptr;
  /// Checks the arguments and describes the result, which `kernel` then fills.
  Result (*result)(const Call&) = nullptr;
  KernelId kernel = KernelId::kNone;
  /// In place of those two, for views and for ops of several kernels. It runs off the tape.
  Tensor (*forward)(const Call&) = nullptr;
  /// The same, for an op that has several outputs.
  Outputs (*forward_many)(const Call&) = nullptr;
  Saves saves = Saves::kNothing;
  /// Whether a slope may be infinite where the inputs are finite, so that it matters which zeros are final (chain.h).
  bool is_steep = false;
  /// Whether its gradient function cannot tell final zeros from others. Then none that it gives is final.
  bool loses_marks = false;
  /// Null for an op whose result has no gradient. With several outputs, `g` is the first one's.
  Gradients (*gradient)(const Context& e, const Tensor& g) = nullptr;
  /// For a view of part of its input, in place of `gradient`: the op that puts a gradient into that part of zeros.
  const Op* adjoint = nullptr;
};

/// An op that is made while the program runs. Its entries keep it alive.
struct RuntimeOp : Op, std::enable_shared_from_this<RuntimeOp> {
  bool is_repeatable = true;  // whether it may be called again, on other values
};

/// For any op, whatever its number of outputs.
Tensors call_many(const Call& call);

/// Checks, allocates, runs the kernel and, if an input needs a gradient, records an entry.
Tensor call_op(const Call& call);

inline Tensor call_op(const Op& op, std::initializer_list<Input> inputs, const Attributes& attributes = {}) {
  return call_op({op, inputs, attributes});
}

inline Tensor call_op(const Op& op, std::initializer_list<Input> inputs, const Attributes& attributes,
                      const Shape& shape) {
  return call_op({op, inputs, attributes, &shape});
}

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
