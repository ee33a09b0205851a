// A model is a plain struct. It derives from Module, and names its parts in one function:
//
//   struct Net : nn::Module<Net> {
//     nn::Linear hidden{4, 8}, out{8, 2};
//     void members(nn::Members& add) { add("hidden", hidden)("out", out); }
//   };
//
// A copy shares the weights, the buffers and the mode, as a copy of a Tensor does. `clone()` shares nothing.
#pragma once

#include <spool/core/error.h>
#include <spool/core/tensor.h>
#include <spool/nn/ordered_dict.h>

#include <atomic>
#include <typeinfo>
#include <unordered_set>

namespace spool {

/// Tensors by name, in the order of their declaration.
using NamedTensors = OrderedDict<std::string, Tensor>;

namespace nn {

class Members;
class ModuleBase;

/// Points at a layer in a model, and does not keep it alive.
class LayerPointer {
 public:
  explicit LayerPointer(ModuleBase* layer) : layer_(layer) {}

  ModuleBase* get() const { return layer_; }
  ModuleBase* operator->() const { return layer_; }
  ModuleBase& operator*() const { return *layer_; }

 private:
  ModuleBase* layer_;
};

using NamedLayers = OrderedDict<std::string, LayerPointer>;

/// A model or a layer of any type.
class ModuleBase {
 public:
  ModuleBase() = default;
  ModuleBase(const ModuleBase& other) = default;
  ModuleBase& operator=(const ModuleBase& other) = default;
  virtual ~ModuleBase() = default;

  /// A tensor that is there under several names counts once. Without `recurse`, those of its layers are left out.
  Tensors parameters(bool recurse = true) const;
  NamedTensors named_parameters(bool recurse = true) const;
  Tensors buffers(bool recurse = true) const;
  NamedTensors named_buffers(bool recurse = true) const;

  /// Parameters and buffers. They are off the tape, and share the model's elements.
  StateDict state_dict() const;
  /// Copies the values in place, from any dtype and device. A wrong shape is an error, as with `strict` is a name that
  /// is missing or spare, and without it a state that has none of the names. After an error nothing has changed.
  void load_state_dict(const StateDict& state, bool strict = true) const;

  bool is_training() const;
  void train(bool is_on = true);
  void eval() { train(false); }
  void zero_grad(bool set_to_none = true) const;

  /// The layers at every depth, each before those within it.
  std::vector<LayerPointer> modules(bool include_self = true) const;
  NamedLayers named_modules(const std::string& prefix = "", bool include_self = true) const;
  /// The layers that its own `members` lists.
  std::vector<LayerPointer> children() const;
  NamedLayers named_children() const;
  /// Calls it on each of `modules()`. It must not add layers or remove any.
  void apply(const std::function<void(ModuleBase&)>& function) const;
  void apply(const std::function<void(const std::string& path, ModuleBase&)>& function) const;

  /// That of its type, with no namespace, such as "Conv2d".
  std::string name() const;
  /// Null if it has another type.
  template <class Layer>
  Layer* as() {
    return dynamic_cast<Layer*>(this);
  }
  template <class Layer>
  const Layer* as() const {
    return dynamic_cast<const Layer*>(this);
  }

  /// Its line in a printed model.
  virtual void pretty_print(std::ostream& out) const = 0;
  friend std::ostream& operator<<(std::ostream& out, const ModuleBase& model) { return model.print_tree(out); }

 protected:
  /// Calls `work`, and adds this layer's path to the message of any Error from it. The library's layers use it in
  /// `forward`, since a call of `layer->forward(x)` does not pass through this class.
  template <class Work>
  decltype(auto) naming_errors(const Work& work) const {
    try {
      return work();
    } catch (Error& error) {
      add_path_to(error);
      throw;
    }
  }
  void add_path_to(Error& error) const;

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
    std::string place;                    // its path, in the model that last asked for it as a new part
  };

  virtual Members list() const = 0;
  std::ostream& print_tree(std::ostream& out) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// Collects the parts of a model, under names such as "blocks.0.weight". An undefined tensor is left out.
class Members {
 public:
  template <class Model>
  explicit Members(Model& model) {
    layers_.push_back({&model, "", 0, 0});
    model.members(*this);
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
    layers_.push_back({&layer, prefix_ + name, length, ++depth_});
    prefix_ += name + '.';
    layer.members(*this);
    prefix_.resize(length);
    --depth_;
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

 private:
  template <class Model>
  friend class Module;
  friend class ModuleBase;

  enum class Kind : uint8_t { kParameter, kBuffer, kStatistic };

  struct Part {
    std::string name;
    Tensor* tensor;
    Kind kind;
    int depth;
  };

  struct Listed {
    ModuleBase* layer;
    std::string path;
    size_t name_start;  // where in the path its name within its parent starts
    int depth;          // 0 for the model itself
  };

  Members& add(const std::string& name, Tensor& tensor, Kind kind);
  NamedTensors named(bool parameters, bool recurse = true) const;
  StateDict state() const;
  void check_ties(const StateDict& state) const;
  void load(const StateDict& state, bool strict) const;
  void move(const TensorOptions& options) const;
  void unshare() const;
  void replace_parameters(const Tensors& values) const;

  std::string prefix_;
  int depth_ = 0;
  std::vector<Part> parts_;
  std::vector<Listed> layers_;
};

template <class Model>
class Module : public ModuleBase {
 public:
  /// Moves the parameters, their gradients and the buffers to a device or dtype. It works in place: every handle to
  /// them follows.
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

  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) const {
    const Calling calling(*this);
    return naming_errors([&]() -> decltype(auto) { return model().forward(std::forward<Arguments>(arguments)...); });
  }
  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    const Calling calling(*this);
    return naming_errors([&]() -> decltype(auto) { return (**this).forward(std::forward<Arguments>(arguments)...); });
  }

  /// For code that was written for LibTorch's holders.
  const Model* operator->() const {
    const Calling calling(*this);
    return &model();
  }
  Model* operator->() { return const_cast<Model*>(std::as_const(*this).operator->()); }
  const Model& operator*() const { return model(); }
  Model& operator*() { return const_cast<Model&>(model()); }

  void pretty_print(std::ostream& out) const override {
    out << name();
    if constexpr (requires(const Model& layer) { layer.options.summary(); })
      out << '(' << model().options.summary() << ')';
  }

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
