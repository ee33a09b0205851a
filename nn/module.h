// A model is a plain struct. It derives from Module, and names its parts in one function:
//
//   struct Net : nn::Module<Net> {
//     nn::Linear hidden{4, 8}, out{8, 2};
//     void members(nn::Members& add) { add("hidden", hidden)("out", out); }
//   };
//
// A copy shares the weights, the buffers and the mode, as a copy of a Tensor does. `clone()` shares nothing.
#pragma once

#include <spool/core/tensor.h>

#include <atomic>
#include <typeinfo>
#include <unordered_set>

namespace spool {

/// Tensors by name, in the order of their declaration.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

namespace nn {

class Members;

class ModuleBase {
 public:
  ModuleBase() = default;
  ModuleBase(const ModuleBase& other) = default;
  ModuleBase& operator=(const ModuleBase& other) = default;
  virtual ~ModuleBase() = default;

  bool is_training() const;

 protected:
  /// A layer's `forward`, for as long as it runs. It refuses a layer that nobody looks after.
  class Calling {
   public:
    explicit Calling(const ModuleBase& layer);
    ~Calling();
    Calling(const Calling&) = delete;
    Calling& operator=(const Calling&) = delete;

   private:
    friend class ModuleBase;
    bool is_listed_above(const void* part) const;

    const ModuleBase& layer_;
    const Calling* caller_;
    mutable std::unordered_set<const void*> parts_;  // its tensors and its layers' states, found on first need
  };

  /// Whoever asks for them looks after the layers among them.
  Members parts() const;
  [[noreturn]] static void refuse_subclass();

 private:
  friend class Members;

  /// What copies share.
  struct State {
    bool is_training = true;
    std::atomic<bool> was_called = false, was_called_by_another = false;
    std::atomic<bool> has_owner = false;  // its parts were asked for: to train, save, move or call it or its model
  };

  virtual Members list() const = 0;
  void set_training(bool is_on) { state_->is_training = is_on; }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Collects the parts of a model, under names such as "blocks.0.weight". An undefined tensor is left out.
class Members {
 public:
  template <class Model>
  explicit Members(Model& model) {
    descend(model);
  }

  /// It needs a gradient from then on, unless `requires_grad_(false)` or a parameter's `detach()` has frozen it.
  Members& operator()(const std::string& name, Tensor& parameter) { return add(name, parameter, Kind::kParameter); }
  /// State that is saved and moved with the model, but not trained.
  Members& buffer(const std::string& name, Tensor& state) { return add(name, state, Kind::kBuffer); }
  /// A buffer that many small updates add to. It stays float32 in a model of 16 bits, where those would be lost.
  Members& running_statistic(const std::string& name, Tensor& state) { return add(name, state, Kind::kStatistic); }

  template <std::derived_from<ModuleBase> Layer>
  Members& operator()(const std::string& name, Layer& layer) {
    const size_t length = prefix_.size();
    prefix_ += name + '.';
    descend(layer);
    prefix_.resize(length);
    return *this;
  }

  template <class Part>
  Members& operator()(const std::string& name, std::vector<Part>& parts) {
    for (size_t k = 0; k < parts.size(); ++k) (*this)(name + '.' + std::to_string(k), parts[k]);
    return *this;
  }

  template <class Part>
  Members& operator()(const std::string& name, std::optional<Part>& part) {
    return part ? (*this)(name, *part) : *this;
  }

  /// The parts of a layer, as if they were those of the one that is being listed.
  template <class Layer>
  void descend(Layer& layer) {
    layers_.push_back(&layer);
    layer.members(*this);
  }

 private:
  template <class Model>
  friend class Module;
  friend class ModuleBase;

  enum class Kind : uint8_t { kParameter, kBuffer, kStatistic };

  struct Part {
    std::string name;
    Tensor* tensor;
    Kind kind;
  };

  Members& add(const std::string& name, Tensor& tensor, Kind kind);
  NamedTensors named(bool parameters) const;
  Tensors unnamed(bool parameters) const;
  StateDict state() const;
  void check_ties(const StateDict& state) const;
  void load(const StateDict& state, bool strict) const;
  void move(const TensorOptions& options) const;
  void unshare() const;
  void replace_parameters(const Tensors& values) const;
  void set_training(bool is_on) const;

  std::string prefix_;
  std::vector<Part> parts_;
  std::vector<ModuleBase*> layers_;
};

template <class Model>
class Module : public ModuleBase {
 public:
  /// A tensor that is there under several names counts once.
  Tensors parameters() const { return parts().unnamed(true); }
  NamedTensors named_parameters() const { return parts().named(true); }
  Tensors buffers() const { return parts().unnamed(false); }
  NamedTensors named_buffers() const { return parts().named(false); }

  /// Parameters and buffers. They are off the tape, and share the model's elements.
  StateDict state_dict() const { return parts().state(); }
  /// Copies the values in place, from any dtype and device. A wrong shape is an error, as with `strict` is a name that
  /// is missing or spare, and without it a state that has none of the names. After an error nothing has changed.
  void load_state_dict(const StateDict& state, bool strict = true) const { parts().load(state, strict); }

  /// Moves them, and the gradients, to a device or dtype. It works in place: every handle to them follows.
  const Model& to(const TensorOptions& options) const {
    parts().move(options);
    return model();
  }
  const Model& to(Device device, Dtype dtype) const { return to(TensorOptions(dtype).device(device)); }

  /// Tensors that were tied stay tied within the clone.
  Model clone() const {
    Model copy = model();
    Members(copy).unshare();
    return copy;
  }

  /// The model as a function of its parameters: a copy that has these in the place of `parameters()`, in that order.
  /// It shares the buffers and the mode.
  Model with_parameters(const Tensors& values) const {
    Model copy = model();
    Members(copy).replace_parameters(values);
    return copy;
  }

  void train(bool is_on = true) { parts().set_training(is_on); }
  void eval() { train(false); }

  void zero_grad() const {
    for (const Tensor& parameter : parameters()) detail::clear_gradient(parameter, true);
  }

  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) const {
    const Calling calling(*this);
    return model().forward(std::forward<Arguments>(arguments)...);
  }
  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    const Calling calling(*this);
    return const_cast<Model&>(model()).forward(std::forward<Arguments>(arguments)...);
  }

  /// For code that was written for LibTorch's holders.
  const Model* operator->() const {
    const Calling calling(*this);
    return &model();
  }
  Model* operator->() { return const_cast<Model*>(std::as_const(*this).operator->()); }

  /// For a layer that has none.
  void members(Members& /*add*/) {}

 private:
  const Model& model() const {
    if (typeid(*this) != typeid(Model)) refuse_subclass();
    return static_cast<const Model&>(*this);
  }
  Members list() const final { return Members(const_cast<Model&>(model())); }
};

}  // namespace nn

namespace detail {

/// Refuses `given` unless it has the shapes of `expected`, and with `strict`, just its names. Lists all that is wrong.
void check_state(const StateDict& given, const StateDict& expected, bool strict);

}  // namespace detail
}  // namespace spool
