#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>

namespace spool {

using namespace detail;

namespace {

/// ints: the result's dtype.
constexpr Op kCopy{
    .name = "copy",
    .result =
        [](const Call& call) {
          return Result{call.view(0).sizes, static_cast<Dtype>(call.attributes.ints[0])};
        },
    .kernel = KernelId::kCopy,
    .gradient = pass_through,
};

/// ints: the mask of the axes.
extern const Op kFlip;
constexpr Op kFlip{
    .name = "flip",
    .forward =
        [](const Call& call) {
          View backwards = call.view(0);
          for (int64_t axis = 0; axis < backwards.sizes.rank() && backwards.numel > 0; ++axis) {
            if (!has_axis(call.attributes.ints[0], axis)) continue;
            backwards.advance((backwards.sizes[axis] - 1) * backwards.strides[axis]);
            backwards.strides[axis] = -backwards.strides[axis];
          }
          backwards.refresh();
          Tensor result = empty_like(call.input(0));
          copy_elements("flip", *view_of(result), backwards);
          return result;
        },
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {call_op(kFlip, {g}, e.attributes())}; },
};

Tensor copy_as(const char* op, const Tensor& x, Dtype dtype) {
  const OpScope scope(op);
  return call_op(kCopy, {x}, {{static_cast<int64_t>(dtype)}});
}

}  // namespace

OpList detail::copy_ops() { return {&kCopy, &kFlip}; }

void detail::copy_elements(const char* op, const View& to, const View& from) {
  launch(op, KernelId::kCopy, to.dtype, {&to}, {&from});
}

Tensor clone(const Tensor& x) { return copy_as("clone", x, x.impl("clone").view.dtype); }

Tensor contiguous(const Tensor& x) {
  return x.impl("contiguous").view.contiguous ? x : copy_as("contiguous", x, x.dtype());
}

Tensor to(const Tensor& x, const TensorOptions& options) {
  const View& from = x.impl("to").view;
  const TensorOptions target = options.or_else(x.options());
  if (target.requires_grad()) fail("to", "cannot set requires_grad; call requires_grad_() on the result");
  if (target.device() != from.device) backend(target.device());  // refuses a device that this build lacks
  return target.dtype() == from.dtype ? x : copy_as("to", x, target.dtype());
}

Tensor flip(const Tensor& x, IntArrayRef dims) {
  return call_op(kFlip, {x}, {{axis_mask("flip", dims, x.impl("flip").view.sizes)}});
}

}  // namespace spool
