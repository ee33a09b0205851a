#include <spool/backends/cuda/kernels/elementwise.h>

namespace spool::detail::gpu {
namespace {

bool is_one_value(const View& view) {
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
    if (view.sizes[axis] > 1 && view.strides[axis] != 0) return false;
  }
  return true;
}

/// The axes of `shape` that an output lacks.
AxisMask summed_axes(const View& output, const Shape& shape) {
  AxisMask axes = 0;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && broadcast_stride(output, axis, shape.rank()) == 0) axes |= AxisMask{1} << axis;
  }
  return axes;
}

}  // namespace

std::optional<unsigned> dense_singles(const ElementwiseOperands& call, bool (*fits)(Dtype)) {
  unsigned singles = 0;
  for (int k = 0; k < call.count; ++k) {
    const View* view = call.views[k];
    if (view == nullptr) continue;
    if (k >= call.outputs && is_one_value(*view)) {
      singles |= 1U << (k - call.outputs);
    } else if (view->numel != call.largest->numel || !view->contiguous || !fits(view->dtype) ||
               !is_pack_aligned(view->data)) {
      return std::nullopt;
    }
  }
  return singles;
}

std::vector<SummingPass> summing_passes(const ElementwiseOperands& call) {
  const Shape& shape = call.largest->sizes;
  std::vector<SummingPass> passes;
  unsigned done = 0;
  for (int leader = 0; leader < call.outputs; ++leader) {
    if (!call.is_summed(leader) || (done >> leader & 1) != 0) continue;
    const AxisMask axes = summed_axes(*call.views[leader], shape);
    ElementwiseOperands part = call;
    unsigned summed = 0;
    for (int k = 0; k < call.outputs; ++k) {
      if (call.is_summed(k) && summed_axes(*call.views[k], shape) == axes) {
        summed |= 1U << k;
      } else if (call.is_summed(k) || !passes.empty()) {
        part.views[k] = nullptr;
      }
    }
    done |= summed;
    int64_t innermost = shape.rank() - 1;
    while (shape[innermost] == 1) --innermost;
    passes.push_back(
        {part, summed, walk_of(part.views, shape, ~axes), walk_of(part.views, shape, axes), has_axis(axes, innermost)});
  }
  return passes;
}

}  // namespace spool::detail::gpu
