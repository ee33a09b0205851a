#pragma once

#include <spool/backends/cuda/kernels/launch.h>
#include <spool/core/error.h>

namespace spool::detail::gpu {

/// An index out of range is left out, and reported through the stream's IndexFault.
class IndexCheck {
 public:
  int64_t axis, size;

  IndexCheck(const Work& work, int64_t indexed_axis, int64_t axis_size)
      : axis(indexed_axis), size(axis_size), op_(blamed_op(work.op())), fault_(work.queue().fault) {}

  SPOOL_DEVICE bool accepts(int64_t index) const {
    if (index >= 0 && index < size) return true;
    if (fault_->op != nullptr) return false;  // the first is the user's own, and later ones its gradients
    fault_->index = index;
    fault_->axis = axis;
    fault_->size = size;
    __threadfence_system();
    fault_->op = op_;
    return false;
  }

 private:
  const char* op_;
  volatile IndexFault* fault_;
};

}  // namespace spool::detail::gpu
