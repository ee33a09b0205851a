#pragma once

#include <spool/backends/cuda/backend.h>
#include <spool/backends/cuda/runtime.h>

namespace spool::detail::gpu {

/// One kernel call's hold on its GPU and stream.
class Work {
 public:
  explicit Work(const KernelCall& call)
      : op_(call.op),
        queue_(graph_ != nullptr ? graph_->queue : Queue::current(call.output().device)),
        scope_(queue_.device) {
    if (graph_ != nullptr) return;  // which notes its uses at each launch
    note_use(queue_, call.outputs);
    note_use(queue_, call.inputs);
  }
  ~Work() { queue_.mark_work(); }
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  const char* op() const { return op_; }
  Queue& queue() const { return queue_; }

  /// Uninitialised memory, for the work that is queued before this object ends.
  template <class T>
  T* scratch(int64_t count) {
    const Shape bytes{count, static_cast<int64_t>(sizeof(T))};
    Tensors& held = graph_ != nullptr ? graph_->memory : held_;
    return static_cast<T*>(held.emplace_back(allocate_tensor(op_, bytes, kUInt8, queue_.device)).data_ptr());
  }

  void zero(void* data, int64_t bytes) const {
    check(cudaMemsetAsync(data, 0, static_cast<size_t>(bytes), queue_.stream), "clearing memory", op_);
  }
  void zero(const View& dense) const { zero(dense.data, dense.numel * element_size(dense.dtype)); }

 private:
  const char* op_;
  GraphInMaking* graph_ = GraphInMaking::current();
  Queue& queue_;
  DeviceScope scope_;
  Tensors held_;
};

}  // namespace spool::detail::gpu
