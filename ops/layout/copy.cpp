#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/core/observer.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>

namespace spool {

using namespace detail;

namespace {

constexpr Op kCopy{
    .name = "copy",
    .kind = Kind::kStacked,
    .result =
        [](const Call& call) {
          return Result{call.view(0).sizes, call.as<Placement>().dtype};
        },
    .kernel = KernelId::kCopy,
    .gradient = pass_through,
};

constexpr Op kTransfer{
    .name = "transfer",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const auto [dtype, device] = call.as<Placement>();
          Tensor result = allocate_tensor(call.op.name, call.view(0).sizes, dtype, device);
          copy_elements(call.op.name, *view_of(result), call.view(0));
          return result;
        },
    .gradient = pass_through,
    .needs_host = true,
};

extern const Op kFlip;
constexpr Op kFlip{
    .name = "flip",
    .kind = Kind::kOverAxes,
    .forward =
        [](const Call& call) {
          View backwards = call.view(0);
          for (int64_t axis = 0; axis < backwards.sizes.rank() && backwards.numel > 0; ++axis) {
            if (!has_axis(call.as<OverAxes>().axes, axis)) continue;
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
  return call_op(kCopy, {x}, Placement{dtype});
}

/// Only dense bytes cross between devices. Each side does its own gathering, converting and broadcasting.
void copy_across(const char* op, const View& to, const View& from) {
  if (!from.contiguous) {
    const Tensor dense = allocate_tensor(op, from.sizes, from.dtype, from.device);
    copy_elements(op, *view_of(dense), from);
    copy_across(op, to, *view_of(dense));
  } else if (!to.contiguous || to.numel != from.numel || to.dtype != from.dtype) {
    const Tensor arrived = allocate_tensor(op, from.sizes, from.dtype, to.device);
    copy_across(op, *view_of(arrived), from);
    copy_elements(op, to, *view_of(arrived));
  } else if (to.numel > 0) {
    tell_side_effect(op);
    settle(to, true);
    settle(from, false);
    backend(to.device.is_cpu() ? from.device : to.device).transfer(to, from);
  }
}

}  // namespace

OpList detail::copy_ops() { return {&kCopy, &kTransfer, &kFlip}; }

void detail::copy_elements(const char* op, const View& to, const View& from) {
  const bool is_host_number = from.device.is_cpu() && from.sizes.empty();
  if (to.device != from.device && !is_host_number) return copy_across(op, to, from);
  launch(op, KernelId::kCopy, to.dtype, {&to}, {&from});
}

void detail::replace_elements(const Tensor& tensor, const Tensor& values, const Tensor& gradient) {
  const bool wanted = tensor.requires_grad();
  TensorImpl& impl = tensor.impl();
  impl.view = values.impl().view;
  impl.storage = values.impl().storage;
  impl.edge = {};
  impl.base = {};
  impl.writes_seen = impl.storage->taped_writes();
  const std::shared_ptr<Leaf> before = std::exchange(impl.leaf, nullptr);
  if (before == nullptr) return;
  Leaf& leaf = leaf_of(tensor.requires_grad_(wanted));
  leaf.set_grad(gradient);
  leaf.alias.impl().edge.entry->port(0).hooks = before->alias.impl().edge.entry->port(0).hooks;
}

void detail::move_leaves(const Tensors& leaves, const std::vector<TensorOptions>& targets) {
  const NoGradGuard off_the_tape;
  std::vector<std::pair<Tensor, Tensor>> moved;
  for (const Tensor& leaf : leaves) {
    if (!leaf.is_leaf()) fail("to", "parameter ", moved.size(), " is the result of an op, not a leaf");
    const TensorOptions& options = targets[moved.size()];
    const Tensor values = to(leaf, options);
    if (leaf.requires_grad() && is_integral(values.dtype()))
      fail("to", "a parameter cannot have dtype ", values.dtype());
    moved.emplace_back(values, leaf.grad().defined() ? to(leaf.grad(), options) : Tensor());
  }
  for (size_t k = 0; k < leaves.size(); ++k) {
    const auto& [values, gradient] = moved[k];
    if (values.is_same(leaves[k])) continue;
    tell_side_effect("to");
    replace_elements(leaves[k], values, gradient);
  }
}

Tensor clone(const Tensor& x) { return copy_as("clone", x, x.impl("clone").view.dtype); }

Tensor contiguous(const Tensor& x) {
  return x.impl("contiguous").view.contiguous ? x : copy_as("contiguous", x, x.dtype());
}

Tensor to(const Tensor& x, const TensorOptions& options) {
  const View& from = x.impl("to").view;
  const TensorOptions target = options.or_else(x.options());
  if (target.requires_grad()) fail("to", "cannot set requires_grad; call requires_grad_() on the result");
  if (target.device() != from.device) {
    const OpScope scope("to");
    if (const Device device = resolved(target.device()); device != from.device) {
      return call_op(kTransfer, {x}, Placement{target.dtype(), device});
    }
  }
  return target.dtype() == from.dtype ? x : copy_as("to", x, target.dtype());
}

Tensor flip(const Tensor& x, IntArrayRef dims) {
  return call_op(kFlip, {x}, OverAxes{axis_mask("flip", dims, x.impl("flip").view.sizes)});
}

}  // namespace spool
