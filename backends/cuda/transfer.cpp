#include <spool/backends/cuda/work.h>

#include <cstring>

namespace spool::detail::gpu {
namespace {

constexpr size_t kStagingBytes = size_t{2} << 20;
constexpr size_t kMostStaged = 16;

/// The oldest buffer if it is free, and else a new one. The host waits only when all of them are under way.
Queue::Staging& free_staging(Queue& queue) {
  std::deque<Queue::Staging>& buffers = queue.staging;
  const cudaError_t oldest = buffers.empty() ? cudaErrorNotReady : cudaEventQuery(buffers.front().sent);
  if (oldest == cudaErrorNotReady && buffers.size() < kMostStaged) {
    Queue::Staging fresh;
    check(cudaHostAlloc(&fresh.data, kStagingBytes, cudaHostAllocDefault), "pinning memory");
    check(cudaEventCreateWithFlags(&fresh.sent, cudaEventDisableTiming), "making an event");
    return buffers.emplace_back(fresh);
  }
  check(oldest == cudaErrorNotReady ? cudaEventSynchronize(buffers.front().sent) : oldest, "an earlier copy");
  std::rotate(buffers.begin(), buffers.begin() + 1, buffers.end());
  return buffers.back();
}

/// Through pinned memory, so that the copy runs beside the host, which may change or free its own at once.
void upload(Queue& queue, std::byte* to, const std::byte* from, size_t bytes) {
  const std::lock_guard lock(queue.mutex);
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t size = std::min(kStagingBytes, bytes - done);
    const Queue::Staging& staging = free_staging(queue);
    std::memcpy(staging.data, from + done, size);
    check(cudaMemcpyAsync(to + done, staging.data, size, cudaMemcpyHostToDevice, queue.stream), "a copy to the GPU");
    check(cudaEventRecord(staging.sent, queue.stream), "recording an event");
  }
  queue.mark_work();
}

}  // namespace

void transfer(const View& to, const View& from) {
  const auto bytes = static_cast<size_t>(to.numel * element_size(to.dtype));
  Queue& queue = Queue::current(to.device.is_cuda() ? to.device : from.device);
  const DeviceScope scope(queue.device);
  if (to.device.is_cpu()) {
    check(cudaMemcpyAsync(to.data, from.data, bytes, cudaMemcpyDeviceToHost, queue.stream), "a copy from the GPU");
    return queue.synchronize();
  }
  note_use(queue, Views(std::array{&to}));
  if (from.device.is_cpu()) return upload(queue, to.data, from.data, bytes);

  Queue& source = Queue::current(from.device);
  note_use(source, Views(std::array{&from}));
  queue.wait(source);
  check(cudaMemcpyPeerAsync(to.data, to.device.index(), from.data, from.device.index(), bytes, queue.stream),
        "a copy between GPUs");
  queue.mark_work();
  source.wait(queue);  // before it changes or reuses what is being read
  source.mark_work();
}

}  // namespace spool::detail::gpu
