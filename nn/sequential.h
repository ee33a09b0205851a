// Lists of layers whose types differ.
#pragma once

#include <spool/nn/module.h>

#include <any>
#include <span>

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

/// A layer of any type, or a function of one tensor, and its name.
class NamedLayer {
 public:
  template <std::derived_from<ModuleBase> Layer>
  NamedLayer(std::string label, Layer layer)
      : name(std::move(label)),
        layer_(std::move(layer)),
        base_([](std::any& held) -> ModuleBase* { return std::any_cast<Layer>(&held); }),
        call_(call<Layer>),
        list_([](NamedLayer& self, Members& add) { add(self.name, std::any_cast<Layer&>(self.layer_)); }) {}
  template <class Function>
  NamedLayer(std::string label, Function function) : NamedLayer(std::move(label), Functional(std::move(function))) {}

  /// For a layer that takes up to three tensors, and gives one.
  template <std::same_as<Tensor> Result = Tensor, std::same_as<Tensor>... More>
  Result forward(const Tensor& x, const More&... more) const {
    return call_(layer_, x, std::array<Tensor, sizeof...(More)>{more...});
  }
  LayerPointer ptr() const { return LayerPointer(base_(layer_)); }
  LayerPointer operator->() const { return ptr(); }
  void add_to(Members& add) { list_(*this, add); }

  std::string name;

 private:
  template <class Layer, class... Inputs>
  static constexpr bool kTakes = requires(Layer layer, const Inputs&... inputs) {
    { layer.forward(inputs...) } -> std::convertible_to<Tensor>;
  };

  template <class Layer>
  static Tensor call(std::any& held, [[maybe_unused]] const Tensor& x, std::span<const Tensor> more) {
    auto& layer = std::any_cast<Layer&>(held);
    if constexpr (kTakes<Layer, Tensor>) {
      if (more.empty()) return layer(x);
    }
    if constexpr (kTakes<Layer, Tensor, Tensor>) {
      if (more.size() == 1) return layer(x, more[0]);
    }
    if constexpr (kTakes<Layer, Tensor, Tensor, Tensor>) {
      if (more.size() == 2) return layer(x, more[0], more[1]);
    }
    detail::fail("Sequential", layer.name(), " has no forward that makes a tensor from ", more.size() + 1);
  }

  mutable std::any layer_;  // a user's forward need not be const
  ModuleBase* (*base_)(std::any& held);
  Tensor (*call_)(std::any& held, const Tensor& x, std::span<const Tensor> more);
  void (*list_)(NamedLayer& self, Members& add);
};

/// By default, the layers' names are their positions.
template <class Self>
class LayerList : public Module<Self> {
 public:
  LayerList() = default;
  /// Empty, as LibTorch's optional parts are until they are assigned.
  LayerList(std::nullptr_t /*none*/) {}
  explicit LayerList(std::initializer_list<NamedLayer> named) : layers_(named) {}

  template <class... Layers>
  requires(sizeof...(Layers) > 1 ||
           !(std::derived_from<Layers, LayerList> && ...)) explicit LayerList(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  template <class Layer>
  void push_back(Layer layer) {
    push_back(std::to_string(size()), std::move(layer));
  }
  template <class Layer>
  void push_back(std::string label, Layer layer) {
    layers_.emplace_back(std::move(label), std::move(layer));
  }
  /// Adds the other's layers, which are named by their new positions.
  void extend(const Self& other) {
    for (NamedLayer& layer : std::vector(other.layers_)) {
      layer.name = std::to_string(size());
      layers_.push_back(std::move(layer));
    }
  }

  size_t size() const { return layers_.size(); }
  bool is_empty() const { return layers_.empty(); }
  auto begin() const { return layers_.begin(); }
  auto end() const { return layers_.end(); }

  LayerPointer operator[](size_t position) const {
    if (position >= size()) detail::fail(this->name(), "of its ", size(), " layers, there is none at ", position);
    return layers_[position].ptr();
  }
  /// The layer at that position, which must have that type.
  template <class Layer = ModuleBase>
  Layer* ptr(size_t position) const {
    const LayerPointer layer = (*this)[position];
    if (!layer->as<Layer>()) detail::fail(this->name(), "the layer at ", position, " is a ", layer->name());
    return layer->as<Layer>();
  }
  template <class Layer>
  Layer& at(size_t position) const {
    return *ptr<Layer>(position);
  }

  void members(Members& add) {
    for (NamedLayer& layer : layers_) layer.add_to(add);
  }

 private:
  std::vector<NamedLayer> layers_;
};

struct ModuleList : LayerList<ModuleList> {
  using LayerList::LayerList;
};

/// The first layer is given the inputs, and each other the result of the last.
struct Sequential : LayerList<Sequential> {
  using LayerList::LayerList;

  template <std::same_as<Tensor>... More>
  Tensor forward(const Tensor& x, const More&... more) const {
    if (is_empty()) return x;
    Tensor result = begin()->forward(x, more...);
    for (auto layer = begin() + 1; layer != end(); ++layer) result = layer->forward(result);
    return result;
  }
};
using SequentialImpl = Sequential;

}  // namespace spool::nn
