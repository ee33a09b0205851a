#include <spool/backends/cuda/allocator.h>
#include <spool/core/cuda.h>
#include <spool/core/error.h>
#include <spool/core/log.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::detail::gpu {
namespace {

bool caching_from_environment() {
  const char* variable = std::getenv("SPOOL_CUDA_CACHE");
  const std::string_view value = variable != nullptr ? variable : "";
  if (value != "on" && value != "off" && !value.empty()) {
    throw Error(concat("SPOOL_CUDA_CACHE: '", value, "' is not on or off"));
  }
  return value != "off";
}

/// Eight sizes for each power of two, and at most 16 MiB apart.
size_t rounded_size(size_t bytes) {
  const size_t step = std::clamp<size_t>(std::bit_floor(bytes) / 8, 512, size_t{16} << 20);
  return (bytes + step - 1) / step * step;
}

class Cache {
 public:
  /// Never destroyed, for tensors that outlive main.
  static Cache& instance() {
    static auto* const cache = new Cache;
    return *cache;
  }

  void* allocate(Queue& queue, size_t bytes) {
    bytes = std::max<size_t>(bytes, 1);
    const size_t size = caching_ ? rounded_size(bytes) : bytes;
    const std::lock_guard lock(mutex_);
    Totals& totals = totals_[queue.device.index()];
    std::vector<void*>& idle = idle_[{&queue, size}];
    void* data = nullptr;
    if (!idle.empty()) {
      data = idle.back();
      idle.pop_back();
    } else {
      data = from_driver(queue.device, size);
      if (data == nullptr) return nullptr;
      blocks_[data] = {size, &queue, {}};
      totals.reserved += size;
    }
    totals.allocated += size;
    return data;
  }

  void release(void* data) {
    const std::lock_guard lock(mutex_);
    Block& block = blocks_.at(data);
    totals_[block.home->device.index()].allocated -= block.size;
    if (!caching_) return to_driver({data}, block.home->device);
    for (const Queue* guest : block.guests) block.home->wait(*guest);
    block.guests.clear();
    idle_[{block.home, block.size}].push_back(data);
  }

  void note_use(Queue& queue, void* inside) {
    const std::lock_guard lock(mutex_);
    const auto after = blocks_.upper_bound(inside);
    if (after == blocks_.begin()) return;
    auto& [start, block] = *std::prev(after);
    const bool is_ours = reinterpret_cast<uintptr_t>(inside) - reinterpret_cast<uintptr_t>(start) < block.size;
    if (is_ours && block.home != &queue && std::count(block.guests.begin(), block.guests.end(), &queue) == 0) {
      block.guests.push_back(&queue);
    }
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    for (const auto& [index, totals] : totals_) clear({kCUDA, index});
  }

  struct Totals {
    size_t allocated = 0;
    size_t reserved = 0;
  };

  Totals totals(Device device) {
    const std::lock_guard lock(mutex_);
    return totals_[device.index()];
  }

 private:
  struct Block {
    size_t size;
    Queue* home;
    std::vector<Queue*> guests;  // the other streams that have used it
  };

  void* from_driver(Device device, size_t size) {
    const DeviceScope scope(device);
    void* data = nullptr;
    cudaError_t status = cudaMalloc(&data, size);
    if (status == cudaErrorMemoryAllocation) {
      write_log(LogLevel::kInfo, "emptying the cache of ", device, " to find ", size, " bytes");
      clear(device);
      status = cudaMalloc(&data, size);
      cudaGetLastError();  // running out does the context no harm
      if (status == cudaErrorMemoryAllocation) return nullptr;
    }
    check(status, "allocating memory");
    return data;
  }

  void clear(Device device) {
    for (auto& [key, idle] : idle_) {
      if (key.first->device == device && !idle.empty()) to_driver(std::exchange(idle, {}), device);
    }
  }

  void to_driver(const std::vector<void*>& blocks, Device device) {
    const DeviceScope scope(device);
    check(cudaDeviceSynchronize(), "earlier work on the GPU");  // cudaFree does not promise to wait
    for (void* data : blocks) {
      totals_[device.index()].reserved -= blocks_.extract(data).mapped().size;
      check(cudaFree(data), "freeing memory");
    }
  }

  const bool caching_ = caching_from_environment();  // a cache hides overruns from compute-sanitizer
  std::mutex mutex_;
  std::map<void*, Block> blocks_;
  std::map<std::pair<Queue*, size_t>, std::vector<void*>> idle_;
  std::map<int, Totals> totals_;
};

}  // namespace

void* allocate(Device device, size_t bytes) { return Cache::instance().allocate(Queue::current(device), bytes); }

void release(Device /*device*/, void* data, size_t /*bytes*/) noexcept {
  try {
    Cache::instance().release(data);
  } catch (const std::exception& error) {  // the context is broken, or gone at the end of the program
    write_log(LogLevel::kInfo, "a block of GPU memory was not freed: ", error.what());
  }
}

void note_use(Queue& queue, std::span<const void* const> addresses) {
  if (!Queue::has_side_streams()) return;
  for (const void* address : addresses) Cache::instance().note_use(queue, const_cast<void*>(address));
}

void note_use(Queue& queue, Views views) {
  if (!Queue::has_side_streams()) return;
  for (const View* view : views) {
    if (view != nullptr && view->device.is_cuda()) Cache::instance().note_use(queue, view->data);
  }
}

}  // namespace spool::detail::gpu

namespace spool::cuda {

using detail::gpu::Cache;
using detail::gpu::resolve;

size_t memory_allocated(Device device) { return Cache::instance().totals(resolve(device)).allocated; }
size_t memory_reserved(Device device) { return Cache::instance().totals(resolve(device)).reserved; }
void empty_cache() { Cache::instance().clear(); }

}  // namespace spool::cuda
