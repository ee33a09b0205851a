// Turns the ops that a function calls into a Program (program.h).
//
// It holds none of the function's values, so it must recognise each input of an op. One that is on the tape is known
// by its edge. Any other is known by where its elements lie, which also covers `detach` and what the tape saved.
// A tensor that is neither was closed over.
#pragma once

#include <spool/autograd/graph/program.h>
#include <spool/core/observer.h>

#include <unordered_map>

namespace spool::detail {

/// The function did something that a graph cannot hold.
class NotRecordable : public Error {
 public:
  using Error::Error;
};

/// When the program will run. The less may have changed by then, the more the function may do.
enum class Reuse : uint8_t {
  kAnyTime,     // `record`: the arguments, and the tensors that it closed over, will have other values
  kAtOnce,      // `vmap` and `scan`: only the arguments will
  kSameValues,  // `checkpoint`: nothing will. This call is the real one, so its checks and writes take effect
};

class Tracer : Observer {
 public:
  /// `caller` is for messages.
  Tracer(const char* caller, Reuse reuse);

  /// A dense copy of `example`, to give to the function.
  Tensor argument(const Tensor& example, bool is_on_tape);
  /// The same, with the strides of `example`.
  Tensor argument_as_it_lies(const Tensor& example, bool is_on_tape);
  Recording finish(Tensors outputs);

  /// With Reuse::kSameValues nothing is refused: the recording is just no good.
  bool has_given_up() const { return has_given_up_; }

 private:
  /// What some elements were computed from. A draw counts as an argument.
  enum class Source : uint8_t { kNumbers, kClosedOver, kArguments };

  using Key = std::array<uint64_t, 3>;
  struct Hash {
    size_t operator()(const Key& key) const;
    size_t operator()(const Form& form) const;
    size_t operator()(const View& layout) const;
    bool operator()(const View& a, const View& b) const;  // whether their layouts are equal
  };

  struct Memory {
    uint64_t serial;  // an address may be used again, but not this
    bool is_inside;   // whether it was allocated during the function
    Source source;
    ValueId first_value = kNoValue;
    const char* why_unwritable = nullptr;
    bool was_changed = false;  // by a write that the program lacks
    std::array<std::pair<Key, ValueId>, 2> first{{{{}, kNoValue}, {{}, kNoValue}}};  // see `slot`
  };

  void on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) override;
  void on_kernel(const KernelCall& call, const Proceed& proceed) override;
  void on_touch(const Tensor& tensor) override;
  void on_taped_write(const Tensor& target) override;
  void on_read(const char* op, const Tensor& tensor, bool may_write) override;
  void on_allocated(const Storage& storage) override;
  void on_mode(const std::shared_ptr<const bool>& is_training) override;
  void on_side_effect(const char* op, const char* advice) override;

  struct Decision {
    bool is_recorded = true, is_run = true;
  };
  Decision decide(const Call& call);
  Decision decide_write(const Tensor& target, const Tensor& source);
  void note_hidden_use(const Tensor& x);
  void refuse(const char* op, const std::string& what, const char* advice);

  Tensor add_argument(Tensor copy, bool is_on_tape);
  const std::shared_ptr<const OutputType>& layout_of(const Tensor& x);
  enum class By : uint8_t { kElements, kEdge };
  ValueId& slot(const Tensor& x, By by);
  void add_node(const Form& form, std::span<const ValueId> inputs, std::span<const ValueId> outputs);
  Memory& memory_of(const Tensor& x);
  bool is_hosts(const Tensor& x);
  ValueId value_of(const Tensor& x, bool passes_gradient);
  ValueId value_of_elements(const Tensor& x);
  ValueId value_of_edge(const Tensor& x);
  ValueId detached(ValueId id);
  ValueId add_value(const Tensor& x);
  ValueId add_constant(const Tensor& x);
  ValueId add_closed_over(const Tensor& x);
  void check_closed_over();
  const Tensor& hold(const Tensor& x);
  bool is_abandoned(const Tensor& x) const;

  const char* caller_;
  Reuse reuse_;
  ScopedValue<Tracing> state_;
  Recording recording_;
  Tensors arguments_;
  bool has_given_up_ = false;

  std::unordered_map<const Storage*, Memory> memories_;
  uint64_t next_serial_ = 0;
  std::unordered_map<Key, ValueId, Hash> numbers_;
  std::array<std::unordered_map<Key, ValueId, Hash>, 2> later_;  // see `slot`
  std::vector<ValueId> detached_;  // of each value: itself unless it is on the tape, and then none until it is needed
  std::unordered_map<Form, std::shared_ptr<const Form>, Hash> forms_;
  std::unordered_map<View, std::shared_ptr<const OutputType>, Hash, Hash> layouts_;
  Tensors new_leaves_;
  Tensors seen_outside_;
  std::unordered_map<const TensorImpl*, uint32_t> handles_;  // how many the lists above have of each tensor
  static inline constinit thread_local const Tracer* current_ = nullptr;
  const Tracer* enclosing_ = current_;
  ScopedValue<const Tracer*> entered_{current_, this};

  // Of the outermost op that is under way.
  const Call* call_ = nullptr;
  uint64_t serial_at_call_ = 0;
  bool has_drawn_ = false;
};

/// Records `f` on copies of `examples`, of which those that `is_on_tape` names may be differentiated by. With
/// Reuse::kAtOnce its invariants are hoisted, and `keeps_gradients` is for that.
Recording trace(const char* caller, Reuse reuse, const std::function<Tensors(const Tensors&)>& f,
                const Tensors& examples, const std::function<bool(size_t)>& is_on_tape, bool keeps_gradients = false);

}  // namespace spool::detail
