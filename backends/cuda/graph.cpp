#include <spool/backends/cuda/work.h>
#include <spool/core/log.h>
#include <spool/core/observer.h>

#include <map>

namespace spool::detail::gpu {
namespace {

class CudaGraph final : public DeviceGraph {
 public:
  CudaGraph(Queue& queue, cudaGraphExec_t graph, Tensors memory)
      : queue_(queue), graph_(graph), memory_(std::move(memory)) {}
  ~CudaGraph() override { cudaGraphExecDestroy(graph_); }  // which lets a launch that is under way finish
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  void launch(std::span<const void* const> touched) override {
    const DeviceScope scope(queue_.device);
    note_use(queue_, touched);
    check(cudaGraphLaunch(graph_, queue_.stream), "launching a graph", "capture");
    queue_.mark_work();
  }

 private:
  Queue& queue_;
  cudaGraphExec_t graph_;
  Tensors memory_;
};

/// The default stream cannot be captured, and other threads may be using any other. So each has a stand-in.
Queue& stand_in_for(Queue& real) {
  static auto* const all = new std::map<const Queue*, Queue>;
  Queue& queue = (*all)[&real];
  if (queue.stream == nullptr)
    check(cudaStreamCreateWithFlags(&queue.stream, cudaStreamNonBlocking), "making a stream");
  queue.device = real.device;
  queue.most_blocks = real.most_blocks;
  queue.fault = real.fault;
  if (const std::lock_guard lock(real.mutex); real.blas != nullptr) start_blas(queue);  // which a capture forbids
  return queue;
}

}  // namespace

GraphInMaking*& GraphInMaking::current() {
  static constinit thread_local GraphInMaking* making = nullptr;
  return making;
}

std::unique_ptr<DeviceGraph> make_graph(Device device, const std::function<void()>& launch_kernels) try {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const DeviceScope scope(device);
  Queue& real = Queue::current(device);
  GraphInMaking making{stand_in_for(real), {}};
  // Relaxed, so that this thread and others may still allocate.
  check(cudaStreamBeginCapture(making.queue.stream, cudaStreamCaptureModeRelaxed), "beginning a graph");
  std::exception_ptr failure;
  try {
    const ScopedValue redirected(GraphInMaking::current(), &making);
    launch_kernels();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(making.queue.stream, &graph), "ending a graph");
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiateWithFlags(&ready, graph, 0), "instantiating a graph");
  return std::make_unique<CudaGraph>(real, ready, std::move(making.memory));
} catch (const Error& error) {
  write_log(LogLevel::kWarn, "capture: the kernels are launched one by one, after ", error.what());
  return nullptr;
}

}  // namespace spool::detail::gpu
