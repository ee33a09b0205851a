#include <spool/backends/cuda/runtime.h>
#include <spool/core/cuda.h>
#include <spool/core/error.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <vector>

namespace spool::detail::gpu {
namespace {

constexpr int kMostDevices = INT8_MAX + 1;

struct Census {
  cudaError_t status;
  int count;
};

const Census& census() {
  static const Census taken = [] {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    return Census{status, status == cudaSuccess ? std::min(count, kMostDevices) : 0};
  }();
  return taken;
}

struct Registry {
  std::mutex mutex;
  std::map<std::pair<int, cudaStream_t>, Queue> queues;
  std::map<int, std::deque<cudaStream_t>> pools;

  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }
};

constinit thread_local std::array<Queue*, kMostDevices> current_queues{};
constinit std::atomic<bool> side_streams{false};

}  // namespace

void check(cudaError_t status, const char* doing, const char* op) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the user's own CUDA code would find it again
  fail(op, doing, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

Device resolve(Device device) {
  if (!device.is_cuda()) fail("cuda", "device ", device, " is not a GPU");
  const auto [status, count] = census();
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    fail("cuda", "there is no NVIDIA driver, or it is older than CUDA ", CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) check(status, "looking for GPUs");
  if (count == 0) fail("cuda", "there is no GPU, or CUDA_VISIBLE_DEVICES hides them all");
  if (device.index() >= count) fail("cuda", "there is no ", device, "; the GPUs are 0 to ", count - 1);
  int index = device.index();
  if (index < 0) check(cudaGetDevice(&index), "asking for the current GPU");
  return {kCUDA, index};
}

DeviceScope::DeviceScope(Device device) {
  check(cudaGetDevice(&before_), "asking for the current GPU");
  changed_ = before_ != device.index();
  // A new thread has no context until it sets a device, and cuBLAS does not always see to that.
  static constinit thread_local bool has_context = false;
  if (changed_ || !has_context) check(cudaSetDevice(device.index()), "changing the GPU");
  has_context = true;
}

DeviceScope::~DeviceScope() {
  if (changed_) cudaSetDevice(before_);  // a failure here shows again at the next call
}

Queue& Queue::of(Device device, cudaStream_t stream) {
  device = resolve(device);
  Registry& registry = Registry::instance();
  const std::lock_guard lock(registry.mutex);
  Queue& queue = registry.queues[{device.index(), stream}];
  if (queue.fault != nullptr) return queue;

  const DeviceScope scope(device);
  queue.device = device;
  queue.stream = stream;
  check(cudaDeviceGetAttribute(&queue.most_blocks, cudaDevAttrMaxGridDimX, device.index()), "asking for a limit");
  void* fault = nullptr;  // with unified addressing, kernels use the same pointer
  check(cudaHostAlloc(&fault, sizeof(IndexFault), cudaHostAllocMapped | cudaHostAllocPortable), "pinning memory");
  queue.fault = new (fault) IndexFault{};
  if (stream != nullptr) side_streams = true;
  return queue;
}

Queue& Queue::current(Device device) {
  if (!device.has_index()) device = resolve(device);
  Queue*& queue = current_queues[device.index()];
  if (queue == nullptr) queue = &of(device, nullptr);
  return *queue;
}

bool Queue::has_side_streams() { return side_streams; }

void Queue::wait(const Queue& other) const {
  if (&other == this) return;
  const DeviceScope theirs(other.device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);  // even while pending
  check(cudaEventRecord(event, other.stream), "recording an event");
  const DeviceScope ours(device);
  check(cudaStreamWaitEvent(stream, event, 0), "ordering two streams");
}

void Queue::synchronize() {
  const DeviceScope scope(device);
  check(cudaStreamSynchronize(stream), "earlier work on the GPU");
  report_fault();
}

void Queue::report_fault() {
  const std::lock_guard lock(mutex);
  if (fault == nullptr || fault->op == nullptr) return;
  const IndexFault found{fault->op, fault->index, fault->axis, fault->size};
  fault->op = nullptr;
  // Not fail(), which would name the op that happens to be waiting.
  throw Error(concat(found.op, ": index ", found.index, " is out of range for axis ", found.axis, " of size ",
                     found.size, " (found on ", device, " after the call had returned, and left out of its result)"));
}

}  // namespace spool::detail::gpu

namespace spool::cuda {

using namespace detail::gpu;

int device_count() { return census().count; }

int current_device() { return resolve(kCUDA).index(); }

void set_device(int index) { check(cudaSetDevice(resolve({kCUDA, index}).index()), "changing the GPU"); }

void synchronize(int index) {
  const Device device = resolve({kCUDA, index});
  const DeviceScope scope(device);
  check(cudaDeviceSynchronize(), "earlier work on the GPU");
  const std::lock_guard lock(Registry::instance().mutex);
  for (auto& [key, queue] : Registry::instance().queues) {
    if (queue.device == device) queue.report_fault();
  }
}

Stream::Stream(Device device, CUstream_st* handle) : device_(resolve(device)), handle_(handle) {
  // One handle for a different stream in each thread would defeat the allocator.
  if (handle == cudaStreamPerThread)
    detail::fail("Stream", "cudaStreamPerThread is not supported; use stream_from_pool()");
}

void Stream::wait(const Stream& other) const {
  Queue::of(device_, handle_).wait(Queue::of(other.device_, other.handle_));
}

void Stream::synchronize() const { Queue::of(device_, handle_).synchronize(); }

Stream current_stream(Device device) {
  const Queue& queue = Queue::current(device);
  return {queue.device, queue.stream};
}

void set_current_stream(const Stream& stream) {
  current_queues[stream.device().index()] = &Queue::of(stream.device(), stream.handle());
}

Stream stream_from_pool(Device device) {
  constexpr size_t kPoolSize = 32;
  device = resolve(device);
  const std::lock_guard lock(Registry::instance().mutex);
  std::deque<cudaStream_t>& pool = Registry::instance().pools[device.index()];
  cudaStream_t stream = nullptr;
  if (pool.size() < kPoolSize) {
    const DeviceScope scope(device);
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  } else {
    stream = pool.front();
    pool.pop_front();
  }
  pool.push_back(stream);
  return {device, stream};
}

}  // namespace spool::cuda
