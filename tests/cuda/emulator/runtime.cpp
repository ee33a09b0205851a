// Stands in for the calls to the CUDA runtime that Spool makes. SPOOL_EMULATE=no-driver or no-gpu takes those away,
// and old-gpus or old-second-gpu gives a compute capability that no build has code for.
#include "emulator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  int device;
  std::deque<std::function<void()>> pending;
  size_t done = 0;
  CUgraph_st* capturing = nullptr;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeRelaxed;
  bool is_capture_spoiled = false;
  bool is_destroyed = false;

  size_t queued() const { return done + pending.size(); }

  void run_until(size_t count) {
    for (; done < count; ++done, pending.pop_front()) pending.front()();
  }
};

struct CUevent_st {
  int device;
  CUstream_st* stream = nullptr;
  size_t count = 0;

  void wait() const {
    if (stream != nullptr) stream->run_until(count);
  }
};

/// It never splits or joins anything: each allocation has guards of its own, and only the totals are a pool's.
struct CUmemPoolHandle_st {
  int device;
  uint64_t in_use = 0;
  uint64_t being_freed = 0;  // later allocations may have it, but the driver may not have it back yet
  uint64_t reserved = 0;
};

namespace emulator {
namespace {

constexpr int kDevices = 2;
constexpr int kPinned = -1;  // in place of a device
constexpr int kOldCapability = 30;
constexpr int kMostBlocks = 7;
constexpr size_t kGuard = 256;  // also the alignment that cudaMalloc promises
constexpr auto kFiller = static_cast<char>(kFillerByte);

struct Allocation {
  size_t bytes;
  int device;
  cudaMemPool_t pool = nullptr;
  bool is_managed = false;
};

struct Machine {
  std::recursive_mutex mutex;
  std::deque<CUstream_st> streams{{0, {}}, {1, {}}};  // first, each GPU's default one
  std::map<const char*, Allocation> allocations;
  std::array<size_t, kDevices> used{};
  size_t memory_size = size_t{2} << 30;
  int64_t host_waits = 0;
  int64_t launches = 0;
};

Machine& machine = *new Machine;
thread_local int current = 0;
thread_local bool is_bound = false;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

using Lock = std::lock_guard<std::recursive_mutex>;

bool emulates(std::string_view what) {
  const char* variable = std::getenv("SPOOL_EMULATE");
  return variable != nullptr && variable == what;
}

CUstream_st& stream_of(cudaStream_t stream) {
  if (stream != nullptr && stream->is_destroyed) halt("a stream was used after it was destroyed");
  return stream != nullptr ? *stream : machine.streams[current];
}

/// A wait that covers a stream under capture fails, and spoils the capture. So does any wait during a capture in the
/// global mode, unless the waiting thread has opted out.
template <class Covers>
cudaError_t begin_wait(const Covers& covers) {
  cudaError_t status = cudaSuccess;
  for (CUstream_st& stream : machine.streams) {
    const bool is_global = stream.capture_mode == cudaStreamCaptureModeGlobal && capture_mode == stream.capture_mode;
    if (stream.capturing == nullptr || !(is_global || covers(stream))) continue;
    stream.is_capture_spoiled = true;
    status = cudaErrorStreamCaptureUnsupported;
  }
  ++machine.host_waits;
  return status;
}

const Allocation* allocation_of(const void* data, size_t bytes) {
  const auto* first = static_cast<const char*>(data);
  const auto after = machine.allocations.upper_bound(first);
  if (after == machine.allocations.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  return first + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

bool lies_on(int device, const void* data, size_t bytes) {
  const Lock lock(machine.mutex);
  const Allocation* allocation = allocation_of(data, bytes);
  return allocation != nullptr && (allocation->device == device || (allocation->is_managed && device != kPinned));
}

/// Takes memory from the driver.
bool reserve(size_t bytes, int device) {
  ++machine.host_waits;
  if (machine.used[device] + bytes > machine.memory_size) return false;
  machine.used[device] += bytes;
  return true;
}

void* allocate(const Allocation& allocation) {
  const size_t bytes = allocation.bytes;
  auto* block = static_cast<char*>(std::aligned_alloc(kGuard, (bytes + 3 * kGuard) / kGuard * kGuard));
  std::memset(block, kFiller, bytes + 2 * kGuard);
  machine.allocations[block + kGuard] = allocation;
  return block + kGuard;
}

Allocation release(void* data) {
  auto* first = static_cast<char*>(data);
  const auto found = machine.allocations.extract(first);
  if (found.empty()) halt("memory was freed twice");
  for (const char* guard : {first - kGuard, first + found.mapped().bytes}) {
    if (std::count(guard, guard + kGuard, kFiller) != kGuard) halt("a kernel wrote outside its buffer");
  }
  std::free(first - kGuard);
  return found.mapped();
}

cudaError_t copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool valid) {
  return valid ? enqueue(stream, [=] { std::memcpy(to, from, bytes); }) : cudaErrorInvalidValue;
}

}  // namespace

bool has_context() { return is_bound; }
int64_t host_waits() { return machine.host_waits; }
int64_t launches() { return machine.launches; }
void set_free_memory(size_t bytes) { machine.memory_size = machine.used[0] + bytes; }
bool is_device_memory(const void* data, size_t bytes) { return lies_on(current, data, bytes); }

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  const Lock lock(machine.mutex);
  if (stream_of(stream).device != current) return cudaErrorInvalidResourceHandle;
  if (CUgraph_st* graph = stream_of(stream).capturing) {
    graph->nodes.push_back(std::move(work));
  } else {
    ++machine.launches;
    stream_of(stream).pending.push_back(std::move(work));
  }
  return cudaSuccess;
}

std::span<std::byte> allocation_for_kernel(int device, uint64_t address) {
  const auto* const data = std::bit_cast<const char*>(address);
  const Lock lock(machine.mutex);
  if (!lies_on(device, data, 1) && !lies_on(kPinned, data, 1)) return {};
  const auto& [start, allocation] = *std::prev(machine.allocations.upper_bound(data));
  return {std::bit_cast<std::byte*>(start), allocation.bytes};
}

void halt(const std::string& message) {
  std::fprintf(stderr, "CUDA emulator: %s\n", message.c_str());
  std::abort();
}

}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t /*status*/) { return "an emulated error"; }
const char* cudaGetErrorName(cudaError_t status) {
  thread_local std::string name;
  return (name = std::to_string(status)).c_str();
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (emulates("no-driver")) return cudaErrorInsufficientDriver;
  if (emulates("no-gpu")) return cudaErrorNoDevice;
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current = device;
  is_bound = true;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const bool is_old = emulates("old-gpus") || (emulates("old-second-gpu") && device == 1);
  const int capability = is_old ? kOldCapability : SPOOL_EMULATED_CAPABILITY;
  const std::map<cudaDeviceAttr, int> attributes{
      {cudaDevAttrMaxGridDimX, kMostBlocks},
      {cudaDevAttrMultiProcessorCount, 2},
      {cudaDevAttrMemoryPoolsSupported, emulates("no-pools") ? 0 : 1},
      {cudaDevAttrSingleToDoublePrecisionPerfRatio, 64},
      {cudaDevAttrComputeCapabilityMajor, capability / 10},
      {cudaDevAttrComputeCapabilityMinor, capability % 10},
  };
  if (!attributes.contains(attribute)) return cudaErrorNotSupported;
  *value = attributes.at(attribute);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const Lock lock(machine.mutex);
  if (!reserve(bytes, current)) return cudaErrorMemoryAllocation;
  *data = allocate({bytes, current});
  return cudaSuccess;
}

cudaError_t cudaMallocManaged(void** data, size_t bytes, unsigned /*flags*/) {
  const Lock lock(machine.mutex);
  if (!reserve(bytes, current)) return cudaErrorMemoryAllocation;
  *data = allocate({.bytes = bytes, .device = current, .is_managed = true});
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  const Lock lock(machine.mutex);
  ++machine.host_waits;
  *data = allocate({bytes, kPinned});
  return cudaSuccess;
}

/// It may wait for the whole device, and so counts as such a wait. But it does not promise to, and here it does not.
cudaError_t cudaFree(void* data) {
  const Lock lock(machine.mutex);
  if (const cudaError_t status = begin_wait([](const CUstream_st& each) { return each.device == current; }))
    return status;
  const Allocation freed = release(data);
  machine.used.at(freed.device) -= freed.bytes;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (emulates("no-pools")) return cudaErrorNotSupported;
  if (properties->allocType != cudaMemAllocationTypePinned || properties->location.type != cudaMemLocationTypeDevice)
    return cudaErrorInvalidValue;
  *pool = new CUmemPoolHandle_st{properties->location.id};
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr attribute, void* /*value*/) {
  return attribute == cudaMemPoolAttrReleaseThreshold ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  const Lock lock(machine.mutex);
  *static_cast<uint64_t*>(value) = pool->reserved;
  return attribute == cudaMemPoolAttrReservedMemCurrent ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept) {
  const Lock lock(machine.mutex);
  const uint64_t spare = pool->reserved - std::min(pool->reserved, std::max(kept, pool->in_use + pool->being_freed));
  pool->reserved -= spare;
  machine.used[pool->device] -= spare;
  return cudaSuccess;
}

/// Stricter than CUDA, which under capture would make memory that belongs to the graph.
cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  const Lock lock(machine.mutex);
  if (stream_of(stream).capturing != nullptr) return cudaErrorStreamCaptureUnsupported;
  if (stream_of(stream).device != pool->device) return cudaErrorInvalidResourceHandle;
  const uint64_t needed = pool->in_use + bytes;
  if (needed > pool->reserved && !reserve(needed - pool->reserved, pool->device)) return cudaErrorMemoryAllocation;
  pool->reserved = std::max(pool->reserved, needed);
  pool->in_use = needed;
  *data = allocate({bytes, pool->device, pool});
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  const Lock lock(machine.mutex);
  CUstream_st& queue = stream_of(stream);
  const Allocation* allocation = allocation_of(data, 1);
  if (allocation == nullptr || allocation->pool == nullptr || allocation->device != queue.device ||
      queue.capturing != nullptr)
    return cudaErrorInvalidValue;
  allocation->pool->in_use -= allocation->bytes;
  allocation->pool->being_freed += allocation->bytes;
  queue.pending.emplace_back([data] {
    const Allocation freed = release(data);
    freed.pool->being_freed -= freed.bytes;
  });
  if (queue.pending.size() == 1) queue.run_until(queue.queued());  // so that a test's last buffers are checked too
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const Lock lock(machine.mutex);
  const Allocation* allocation = allocation_of(data, 1);
  *attributes = {};
  if (allocation == nullptr) return cudaSuccess;
  attributes->type = allocation->device == kPinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  if (allocation->is_managed) attributes->type = cudaMemoryTypeManaged;
  attributes->device = allocation->device;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (!is_device_memory(data, bytes)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(data, value, bytes); });
}

/// Stricter than CUDA: an upload must come from pinned memory, or it would not be asynchronous.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy(to, from, bytes, stream,
              lies_on(kind == cudaMemcpyHostToDevice ? kPinned : current, from, bytes) &&
                  is_device_memory(to, bytes) == (kind != cudaMemcpyDeviceToHost));
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t stream) {
  return copy(to, from, bytes, stream, lies_on(to_device, to, bytes) && lies_on(from_device, from, bytes));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const Lock lock(machine.mutex);
  *stream = &machine.streams.emplace_back(CUstream_st{current, {}});
  return cudaSuccess;
}

/// Its work still runs.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock(machine.mutex);
  stream_of(stream).is_destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock(machine.mutex);
  CUstream_st& queue = stream_of(stream);
  const cudaError_t status = begin_wait([&](const CUstream_st& each) { return &each == &queue; });
  if (status == cudaSuccess) queue.run_until(queue.queued());
  return status;
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock(machine.mutex);
  const cudaError_t status = begin_wait([](const CUstream_st& each) { return each.device == current; });
  for (CUstream_st& stream : machine.streams) {
    if (status == cudaSuccess && stream.device == current) stream.run_until(stream.queued());
  }
  return status;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{current};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock lock(machine.mutex);
  if (event->device != stream_of(stream).device) return cudaErrorInvalidResourceHandle;
  event->stream = &stream_of(stream);
  event->count = event->stream->queued();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Lock lock(machine.mutex);
  return event->stream == nullptr || event->stream->done >= event->count ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Lock lock(machine.mutex);
  const cudaError_t status = begin_wait([](const CUstream_st&) { return false; });
  if (status == cudaSuccess) event->wait();
  return status;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return enqueue(stream, [recorded = *event] { recorded.wait(); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const Lock lock(machine.mutex);
  if (stream == nullptr || stream->capturing != nullptr) return cudaErrorStreamCaptureUnsupported;
  stream->capturing = new CUgraph_st;
  stream->capture_mode = mode;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock(machine.mutex);
  *graph = std::exchange(stream->capturing, nullptr);
  if (std::exchange(stream->is_capture_spoiled, false)) {
    delete std::exchange(*graph, nullptr);
    return cudaErrorStreamCaptureInvalidated;
  }
  return *graph != nullptr ? cudaSuccess : cudaErrorIllegalState;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long /*flags*/) {
  *ready = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return enqueue(stream, [nodes = graph->nodes] {
    for (const auto& node : nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
