#include <spool/backends/cuda/architectures.h>
#include <spool/backends/cuda/runtime.h>
#include <spool/core/cuda.h>
#include <spool/core/error.h>
#include <spool/core/held.h>
#include <spool/core/log.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <vector>

namespace spool::detail::gpu {
namespace {

constexpr int kMostDevices = INT8_MAX + 1;

/// Why Spool cannot run on that GPU, or nothing. This makes no context there, as a trial launch would.
std::string objection_to(int index) {
  const auto attribute = [index](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index), "asking about a GPU");
    return value;
  };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  const int minor = attribute(cudaDevAttrComputeCapabilityMinor);
  if (has_code_for(SPOOL_CUDA_ARCHITECTURES, 10 * major + minor)) return "";
  return concat("cuda:", index, " has compute capability ", major, ".", minor, ", but this build has code only for ",
                SPOOL_CUDA_ARCHITECTURES, "; build Spool with -DCMAKE_CUDA_ARCHITECTURES=", major, minor,
                " and a CUDA toolkit that supports it");
}

struct Census {
  cudaError_t status = cudaSuccess;
  int count = 0;
  std::vector<std::string> objections;  // for each GPU
  bool has_usable_gpu = false;
};

const Census& census() {
  static const Census* const taken = new Census([] {
    Census found;
    found.status = cudaGetDeviceCount(&found.count);
    found.count = found.status == cudaSuccess ? std::min(found.count, kMostDevices) : 0;
    for (int index = 0; index < found.count; ++index) {
      const std::string& objection = found.objections.emplace_back(objection_to(index));
      if (objection.empty()) found.has_usable_gpu = true;
      if (!objection.empty()) write_log(LogLevel::kWarn, objection);
    }
    return found;
  }());
  return *taken;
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

std::vector<Queue*> queues_of(Device device) {
  const std::lock_guard lock(Registry::instance().mutex);
  std::vector<Queue*> found;
  for (auto& [key, queue] : Registry::instance().queues) {
    if (queue.device == device && queue.fault != nullptr) found.push_back(&queue);
  }
  return found;
}

/// By default, a capture that other code has begun on any thread forbids every wait, even for unrelated streams.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope() { check(cudaThreadExchangeStreamCaptureMode(&mode_), "setting the capture mode"); }
  ~RelaxedCaptureScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

void check(cudaError_t status, const char* doing, const char* op) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the user's own CUDA code would find it again
  fail(op, doing, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

Device resolve(Device device) {
  if (!device.is_cuda()) fail("cuda", "device ", device, " is not a GPU");
  const auto& [status, count, objections, has_usable_gpu] = census();
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    fail("cuda", "there is no NVIDIA driver, or it is older than CUDA ", CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) check(status, "looking for GPUs");
  if (count == 0) fail("cuda", "there is no GPU, or CUDA_VISIBLE_DEVICES hides them all");
  if (device.index() >= count) fail("cuda", "there is no ", device, "; the GPUs are 0 to ", count - 1);
  int index = device.index();
  if (index < 0) check(cudaGetDevice(&index), "asking for the current GPU");
  if (!objections[index].empty()) fail("cuda", objections[index]);
  return {kCUDA, index};
}

cudaError_t wait_for_streams(Device device) {
  std::vector<cudaStream_t> streams{nullptr};
  std::vector<cudaEvent_t> events;
  for (const Queue* queue : queues_of(device)) {
    if (queue->is_users() && queue != current_queues[device.index()]) {
      events.push_back(queue->last_work);
    } else if (queue->stream != nullptr) {
      streams.push_back(queue->stream);
    }
  }
  const DeviceScope scope(device);
  const RelaxedCaptureScope relaxed;
  for (cudaStream_t stream : streams) {
    if (const cudaError_t status = cudaStreamSynchronize(stream); status != cudaSuccess) return status;
  }
  for (cudaEvent_t event : events) {
    if (const cudaError_t status = cudaEventSynchronize(event); status != cudaSuccess) return status;
  }
  return cudaSuccess;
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
  if (stream != nullptr && std::ranges::count(registry.pools[device.index()], stream) == 0)
    check(cudaEventCreateWithFlags(&queue.last_work, cudaEventDisableTiming), "making an event");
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

int device_count() { return census().has_usable_gpu ? census().count : 0; }

int current_device() { return resolve(kCUDA).index(); }

void set_device(int index) { check(cudaSetDevice(resolve({kCUDA, index}).index()), "changing the GPU"); }

void synchronize(int index) {
  detail::run_all_held(true);
  const Device device = resolve({kCUDA, index});
  check(wait_for_streams(device), "earlier work on the GPU");
  for (Queue* queue : queues_of(device)) queue->report_fault();
}

Stream::Stream(Device device, CUstream_st* handle) : device_(resolve(device)), handle_(handle) {
  // One handle for a different stream in each thread would defeat the allocator.
  if (handle == cudaStreamPerThread)
    detail::fail("Stream", "cudaStreamPerThread is not supported; use stream_from_pool()");
}

void Stream::wait(const Stream& other) const {
  detail::run_all_held(true);
  Queue::of(device_, handle_).wait(Queue::of(other.device_, other.handle_));
}

void Stream::synchronize() const {
  detail::run_all_held(true);
  Queue::of(device_, handle_).synchronize();
}

Stream current_stream(Device device) {
  const Queue& queue = Queue::current(device);
  return {queue.device, queue.stream};
}

void set_current_stream(const Stream& stream) {
  detail::run_all_held(false);
  current_queues[stream.device().index()] = &Queue::of(stream.device(), stream.handle());
}

Stream stream_from_pool(Device device) {
  constexpr size_t kPoolSize = 32;
  device = resolve(device);
  std::unique_lock lock(Registry::instance().mutex);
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
  lock.unlock();
  Queue::of(device, stream);  // so that synchronize knows of it, even if only the user's own kernels go there
  return {device, stream};
}

}  // namespace spool::cuda
