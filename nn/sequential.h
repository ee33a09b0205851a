#pragma once

#include <spool/core/error.h>
#include <spool/nn/module.h>

#include <any>

namespace spool::nn {

/// Layers, or functions, of one tensor, each applied to the result of the last. By default their names are
/// their positions.
class Sequential : public Module<Sequential> {
 public:
  Sequential() = default;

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
    steps_.push_back({std::move(label), std::move(layer),
                      [](std::any& held, const Tensor& x) -> Tensor { return std::any_cast<Layer&>(held)(x); },
                      [](std::any& held, Members& add, const std::string& name) {
                        if constexpr (std::derived_from<Layer, ModuleBase>) add(name, std::any_cast<Layer&>(held));
                      }});
  }

  size_t size() const { return steps_.size(); }

  /// The layer at that position, which must have that type.
  template <class Layer>
  Layer& at(size_t position) {
    Layer* found = position < size() ? std::any_cast<Layer>(&steps_[position].layer) : nullptr;
    if (found == nullptr)
      detail::fail("Sequential", "of its ", size(), " layers, there is none of that type at ", position);
    return *found;
  }

  Tensor forward(Tensor x) const {
    for (Step& step : steps_) x = step.forward(step.layer, x);
    return x;
  }

  void members(Members& add) {
    for (Step& step : steps_) step.list(step.layer, add, step.name);
  }

 private:
  struct Step {
    std::string name;
    std::any layer;
    Tensor (*forward)(std::any& layer, const Tensor& x);
    void (*list)(std::any& layer, Members& add, const std::string& name);
  };

  mutable std::vector<Step> steps_;  // a user's forward need not be const
};

}  // namespace spool::nn
