// What the library's layers are made from.
#pragma once

#include <spool/nn/module.h>
#include <spool/nn/option.h>

/// A layer with a type of its own, for `as`, `name` and typeid, and with LibTorch's other name for it.
// NOLINTBEGIN(bugprone-macro-parentheses): they are types
#define SPOOL_LAYER(Name, Base, ...)              \
  struct Name : detail::Base<Name, __VA_ARGS__> { \
    using Base::Base;                             \
  };                                              \
  using Name##Impl = Name
// NOLINTEND(bugprone-macro-parentheses)

namespace spool::detail {

template <class Self, Tensor (*Function)(const Tensor&)>
struct PlainLayer : nn::Module<Self> {
  Tensor forward(const Tensor& x) const {
    return this->naming_errors([&] { return Function(x); });
  }
};

/// It is made from its options, or from what they are made from.
template <class Self, class Options>
struct LayerWithOptions : nn::Module<Self> {
  Options options;

  LayerWithOptions() = default;
  explicit LayerWithOptions(Options settings) : options(std::move(settings)) {}
  template <class First, class... Rest>
  requires std::constructible_from<Options, const First&, const Rest&...>
  explicit LayerWithOptions(const First& first, const Rest&... rest) : options(first, rest...) {}
};

template <class Self, class Options, Tensor (*Function)(const Tensor&, const Options&)>
struct FunctionLayer : LayerWithOptions<Self, Options> {
  using LayerWithOptions<Self, Options>::LayerWithOptions;

  Tensor forward(const Tensor& x) const {
    return this->naming_errors([&] { return Function(x, this->options); });
  }
};

}  // namespace spool::detail
