// Stands in for the calls to the CUDA runtime that Spool makes. SPOOL_EMULATE=no-driver or no-gpu takes those away.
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

namespace emulator {
namespace {

constexpr int kDevices = 2;
constexpr int kPinned = -1;  // in place of a device
constexpr int kMostBlocks = 7;
constexpr size_t kGuard = 256;  // also the alignment that cudaMalloc promises
constexpr auto kFiller = static_cast<char>(kFillerByte);

struct Allocation {
  size_t bytes;
  int device;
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

using Lock = std::lock_guard<std::recursive_mutex>;

CUstream_st& stream_of(cudaStream_t stream) { return stream != nullptr ? *stream : machine.streams[current]; }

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
  return allocation != nullptr && allocation->device == device;
}

void* allocate(size_t bytes, int device) {
  ++machine.host_waits;
  auto* block = static_cast<char*>(std::aligned_alloc(kGuard, (bytes + 3 * kGuard) / kGuard * kGuard));
  std::memset(block, kFiller, bytes + 2 * kGuard);
  machine.allocations[block + kGuard] = {bytes, device};
  return block + kGuard;
}

cudaError_t copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool valid) {
  return valid ? enqueue(stream, [=] { std::memcpy(to, from, bytes); }) : cudaErrorInvalidValue;
}

}  // namespace

bool has_context() { return is_bound; }
int64_t host_waits() { return machine.host_waits; }
int64_t launches() { return machine.launches; }
void set_memory_size(size_t bytes) { machine.memory_size = bytes; }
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
  const char* lack = std::getenv("SPOOL_EMULATE");
  if (lack != nullptr) return std::string_view(lack) == "no-driver" ? cudaErrorInsufficientDriver : cudaErrorNoDevice;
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

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = kMostBlocks;
  return attribute == cudaDevAttrMaxGridDimX ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const Lock lock(machine.mutex);
  if (machine.used[current] + bytes > machine.memory_size) return cudaErrorMemoryAllocation;
  machine.used[current] += bytes;
  *data = allocate(bytes, current);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  const Lock lock(machine.mutex);
  *data = allocate(bytes, kPinned);
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const Lock lock(machine.mutex);
  auto* first = static_cast<char*>(data);
  const auto found = machine.allocations.extract(first);
  if (found.empty()) halt("memory was freed twice");
  for (const char* guard : {first - kGuard, first + found.mapped().bytes}) {
    if (std::count(guard, guard + kGuard, kFiller) != kGuard) halt("a kernel wrote outside its buffer");
  }
  ++machine.host_waits;
  machine.used.at(found.mapped().device) -= found.mapped().bytes;
  std::free(first - kGuard);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const Lock lock(machine.mutex);
  const Allocation* allocation = allocation_of(data, 1);
  *attributes = {};
  if (allocation == nullptr) return cudaSuccess;
  attributes->type = allocation->device == kPinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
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

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Lock lock(machine.mutex);
  if (stream_of(stream).capturing != nullptr) return cudaErrorStreamCaptureUnsupported;
  ++machine.host_waits;
  stream_of(stream).run_until(stream_of(stream).queued());
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const Lock lock(machine.mutex);
  for (CUstream_st& stream : machine.streams) {
    if (stream.device == current) cudaStreamSynchronize(&stream);
  }
  return cudaSuccess;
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
  ++machine.host_waits;
  event->wait();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return enqueue(stream, [recorded = *event] { recorded.wait(); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Lock lock(machine.mutex);
  if (stream == nullptr || stream->capturing != nullptr) return cudaErrorStreamCaptureUnsupported;
  stream->capturing = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Lock lock(machine.mutex);
  *graph = std::exchange(stream->capturing, nullptr);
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
