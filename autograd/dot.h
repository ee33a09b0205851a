#pragma once

#include <spool/core/tensor.h>

#include <map>
#include <string>

namespace spool {

/// The graph behind `outputs` in Graphviz's DOT language: each op with its shapes, and the bytes that it keeps for
/// the backward pass. `names` labels some of its tensors.
std::string to_dot(const Tensors& outputs, const std::map<std::string, Tensor>& names = {});

template <std::same_as<Tensor> T>
std::string to_dot(const T& output, const std::map<std::string, Tensor>& names = {}) {
  return to_dot(Tensors{output}, names);
}

}  // namespace spool
