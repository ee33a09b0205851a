#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>

namespace spool::detail::gpu {
namespace {

void copy(const KernelCall& call) {
  const View& to = *call.outputs[0];
  const View& from = *call.inputs[0];
  if (from.device.is_cuda() && to.contiguous && from.contiguous && to.dtype == from.dtype && to.numel == from.numel) {
    const Work work(call);
    const auto bytes = static_cast<size_t>(to.numel * element_size(to.dtype));
    return check(cudaMemcpyAsync(to.data, from.data, bytes, cudaMemcpyDeviceToDevice, work.queue().stream), "a copy",
                 call.op);
  }
  // In a type that holds the source exactly, so that each value is rounded once. A pack converts from a narrower one.
  const bool widens =
      is_floating(to.dtype) && (from.dtype == kBool || (from.dtype == kFloat32 && to.dtype == kFloat64));
  visit_computed(widens ? to.dtype : from.dtype, [&]<class T>(T) { Elementwise::run<Identity, T>(call); });
}

/// Nearly all of the result is zeros, which the driver writes at the speed of the memory.
void diagonal_grad(const KernelCall& call) {
  Work(call).zero(*call.outputs[0]);
  View diagonal = diagonal_layout(*call.outputs[0], call.attributes.as<DiagonalAxes>());
  diagonal.refresh();
  const View* const target = &diagonal;
  if (diagonal.numel > 0) copy({call.op, {&target, 1}, call.inputs, {}});
}

}  // namespace

void add_copy_kernels(KernelTable& table) {
  table.add(KernelId::kCopy, copy);
  table.add(KernelId::kDiagonalGrad, diagonal_grad);
}

}  // namespace spool::detail::gpu
