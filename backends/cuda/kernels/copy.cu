#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>

namespace spool::detail::gpu {
namespace {

/// Reading and writing do the converting.
struct Copy : math::Formula<KernelId::kCopy, 1, math::kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return x;
  }
};

void copy(const KernelCall& call) {
  const View& to = *call.outputs[0];
  const View& from = *call.inputs[0];
  if (from.device.is_cuda() && to.contiguous && from.contiguous && to.dtype == from.dtype && to.numel == from.numel) {
    const Work work(call);
    const auto bytes = static_cast<size_t>(to.numel * element_size(to.dtype));
    return check(cudaMemcpyAsync(to.data, from.data, bytes, cudaMemcpyDeviceToDevice, work.queue().stream), "a copy",
                 call.op);
  }
  // In the source's type, so that each value is rounded once.
  visit_computed(from.dtype, [&]<class T>(T) { Elementwise::run<Copy, T>(call); });
}

/// Nearly all of the result is zeros, which the driver writes at the speed of the memory.
void diagonal_grad(const KernelCall& call) {
  Work(call).zero(*call.outputs[0]);
  View diagonal = diagonal_layout(*call.outputs[0], call.attributes.ints);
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
