#pragma once

#include <spool/nn/module.h>

#include <any>

namespace spool::nn {

/// Any function of one tensor, as a layer.
struct Functional : Module<Functional> {
  std::function<Tensor(const Tensor&)> forward;

  explicit Functional(Tensor (*function)(const Tensor&)) : forward(function) {}  // which picks among overloads
  template <std::invocable<Tensor> Function>
  requires(!std::derived_from<Function, ModuleBase>) explicit Functional(Function function)
      : forward(std::move(function)) {}
  /// The arguments come after the tensor.
  template <class Function, class First, class... Rest>
  Functional(Function function, First first, Rest... rest)
      : forward([=](const Tensor& x) { return function(x, first, rest...); }) {}
};

/// Layers, or functions, of one tensor, each applied to the result of the last. By default their names are
/// their positions.
class Sequential : public Module<Sequential> {
 public:
  /// A layer of any type, and its name.
  class Step {
   public:
    template <std::derived_from<ModuleBase> Layer>
    Step(std::string name, Layer layer)
        : name_(std::move(name)),
          layer_(std::move(layer)),
          base_([](std::any& held) -> ModuleBase* { return std::any_cast<Layer>(&held); }),
          call_([](std::any& held, const Tensor& x) -> Tensor { return std::any_cast<Layer&>(held)(x); }),
          list_([](const Step& step, Members& add) { add(step.name_, std::any_cast<Layer&>(step.layer_)); }) {}
    template <class Function>
    Step(std::string name, Function function) : Step(std::move(name), Functional(std::move(function))) {}

    template <std::same_as<Tensor> Result = Tensor>
    Result forward(const Tensor& x) const {
      return call_(layer_, x);
    }
    LayerPointer ptr() const { return LayerPointer(base_(layer_)); }

   private:
    friend class Sequential;

    std::string name_;
    mutable std::any layer_;  // a user's forward need not be const
    ModuleBase* (*base_)(std::any& held);
    Tensor (*call_)(std::any& held, const Tensor& x);
    void (*list_)(const Step& step, Members& add);
  };

  Sequential() = default;
  explicit Sequential(std::initializer_list<Step> named) : steps_(named) {}

  template <class... Layers>
  requires(sizeof...(Layers) > 1 || !(std::same_as<Layers, Sequential> && ...)) explicit Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  template <class Layer>
  void push_back(Layer layer) {
    push_back(std::to_string(size()), std::move(layer));
  }
  template <class Layer>
  void push_back(std::string label, Layer layer) {
    steps_.emplace_back(std::move(label), std::move(layer));
  }
  /// Adds the other's layers, which are named by their new positions.
  void extend(const Sequential& other) {
    for (Step& step : std::vector(other.steps_)) {
      step.name_ = std::to_string(size());
      steps_.push_back(std::move(step));
    }
  }

  size_t size() const { return steps_.size(); }
  bool is_empty() const { return steps_.empty(); }
  auto begin() const { return steps_.begin(); }
  auto end() const { return steps_.end(); }

  LayerPointer ptr(size_t position) const {
    if (position >= size()) detail::fail("Sequential", "of its ", size(), " layers, there is none at ", position);
    return steps_[position].ptr();
  }
  LayerPointer operator[](size_t position) const { return ptr(position); }

  /// The layer at that position, which must have that type.
  template <class Layer>
  Layer& at(size_t position) {
    auto* found = ptr(position)->as<Layer>();
    if (found == nullptr) detail::fail("Sequential", "the layer at ", position, " is a ", ptr(position)->name());
    return *found;
  }

  Tensor forward(Tensor x) const {
    for (const Step& step : steps_) x = step.forward(x);
    return x;
  }

  void members(Members& add) {
    for (const Step& step : steps_) step.list_(step, add);
  }

 private:
  std::vector<Step> steps_;
};
using SequentialImpl = Sequential;

}  // namespace spool::nn
