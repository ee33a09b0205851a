// The launches of an optimizer's step.
#pragma once

#include <spool/core/op.h>

#include <deque>
#include <functional>
#include <vector>

namespace spool::detail {

/// How one parameter takes its step. The kernel has the inputs (values, state..., gradient, rates...), and writes the
/// values and the state.
struct UpdateRule {
  KernelId kernel{};
  KernelId list_kernel{};  // the same for many parameters
  Attributes attributes{};
  size_t rates = 0;                  // how many of them it takes
  std::vector<const View*> state{};  // null for one that these options do not use
  /// In place of a kernel. It is called at once, with the gradient in the dtype of the values.
  std::function<void(const Tensor& gradient)> by_ops{};
};

/// Stands for a part of the state, where only its shape matters.
Tensor placeholder(const Shape& shape);

/// Where a device has the kernel for it, parameters with the same rule wait, and are all updated by one launch.
class Updates {
 public:
  explicit Updates(const char* op) : op_(op) {}

  /// `rounded` is a 16-bit parameter, of which `values` is the master, or else undefined.
  void add(const UpdateRule& rule, const Tensor& values, const Tensor& rounded, const Tensor& gradient,
           std::span<const View> rates);
  void finish();

 private:
  struct Operands {
    std::vector<const View*> outputs{}, inputs{};
  };
  struct List {
    KernelId kernel;
    Dtype dtype;
    Attributes attributes;
    Operands operands{};
  };

  const char* op_;
  std::vector<List> lists_;
  Tensors held_;  // so that the views of the lists last
  std::deque<View> rates_;
};

}  // namespace spool::detail
