// Ops of your own, with gradient functions of your own.
#pragma once

#include <spool/core/error.h>
#include <spool/core/tensor.h>

#include <functional>
#include <string_view>

namespace spool {

/// `forward(inputs)` runs off the tape. `gradient(inputs, output, g)` returns a gradient for each input, or an
/// undefined Tensor for zero. Written in ops, it can be differentiated again.
///
/// Only the inputs get gradients, so pass a parameter as one and do not close over it.
std::function<Tensor(const Tensors&)> define_op(
    std::string_view name, std::function<Tensor(const Tensors& inputs)> forward,
    std::function<Tensors(const Tensors& inputs, const Tensor& output, const Tensor& g)> gradient);

/// For several outputs, and for choosing what is kept. `forward(inputs, saved)` appends to `saved` whatever
/// `gradient(saved, gs)` will need. An output that was not used has a gradient of zeros.
///
/// A saved input or output stays on the tape. Any other saved value serves for first derivatives; a higher one that
/// would need its gradient is an error, unless `gradient` calls `detach()` on it to say that it is constant.
std::function<Tensors(const Tensors&)> define_op(
    std::string_view name, std::function<Tensors(const Tensors& inputs, Tensors& saved)> forward,
    std::function<Tensors(const Tensors& saved, const Tensors& gs)> gradient);

namespace detail {

/// A user's gradient function was differentiated, and cannot be.
class NotDifferentiable : public Error {
 public:
  NotDifferentiable(const char* op, const std::string& reason) : Error(concat(op, ": ", reason)), op_(op) {}
  const char* op() const { return op_; }

 private:
  const char* op_;
};

}  // namespace detail
}  // namespace spool
