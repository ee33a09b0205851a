#include <spool/backends/cuda/kernels/elementwise.h>

namespace spool::detail::gpu {
namespace {

/// The axes of `shape` that an output lacks.
AxisMask summed_axes(const View& output, const Shape& shape) {
  AxisMask axes = 0;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && broadcast_stride(output, axis, shape.rank()) == 0) axes |= AxisMask{1} << axis;
  }
  return axes;
}

}  // namespace

bool is_narrow(const ElementwiseOperands& call) {
  return std::all_of(call.views.begin(), call.views.end(), [&](const View* view) {
    return view == nullptr || view->numel == 1 || element_size(view->dtype) <= 2;
  });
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
    passes.push_back({part, summed, Rows(*call.largest, shape, axes)});
  }
  return passes;
}

}  // namespace spool::detail::gpu
