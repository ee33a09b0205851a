#include <spool/backends/cuda/work.h>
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

constexpr size_t kLeastSlack = size_t{8} << 20;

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

/// Of one GPU.
class Allocator {
 public:
  /// Never destroyed, for tensors that outlive main.
  static Allocator& of(int index) {
    static auto* const all = new std::vector<Allocator>(cuda::device_count());
    return (*all)[index];
  }

  void* allocate(Queue& queue, size_t bytes) {
    bytes = std::max<size_t>(bytes, 1);
    const size_t size = caching_ ? rounded_size(bytes) : bytes;
    const std::lock_guard lock(mutex_);
    void* data = nullptr;
    if (const auto found = idle_.find({size, &queue}); found != idle_.end() && !found->second.empty()) {
      data = found->second.back();
      found->second.pop_back();
    } else {
      data = from_pool(queue, size);
      if (data == nullptr) return nullptr;
    }
    allocated_ += size;
    peak_ = std::max(peak_, allocated_);
    return data;
  }

  void release(void* data) {
    const std::lock_guard lock(mutex_);
    Block& block = blocks_.at(data);
    allocated_ -= block.size;
    for (const Queue* guest : block.guests) block.home->wait(*guest);
    block.guests.clear();
    if (!caching_ && pool_ != nullptr && !block.home->is_users()) return to_pool(data, block.home->stream);
    idle_[{block.size, block.home}].push_back(data);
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

  void empty_cache() {
    const std::lock_guard lock(mutex_);
    if (device_.is_cuda()) to_driver();
  }

  size_t allocated() {
    const std::lock_guard lock(mutex_);
    return allocated_;
  }

  size_t reserved() {
    const std::lock_guard lock(mutex_);
    uint64_t bytes = held_;
    if (pool_ != nullptr)
      check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &bytes), "asking about a memory pool");
    return bytes;
  }

 private:
  struct Block {
    size_t size;
    Queue* home;
    std::vector<Queue*> guests;  // the other streams that have used it
  };

  /// Some virtual GPUs have no pools. There a block is never split, and is freed only with the whole cache.
  void start(Device device) {
    int has_pools = 0;
    check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, device.index()), "asking about a GPU");
    if (has_pools != 0) make_pool(device);
    device_ = device;
  }

  /// A pool of our own, since the settings of the default one would hold for other libraries too.
  void make_pool(Device device) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device.index()};
    check(cudaMemPoolCreate(&pool_, &properties), "making a memory pool");
    uint64_t kept = UINT64_MAX;  // or each wait would hand the free memory back to the driver
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "making a memory pool");
  }

  void* from_pool(Queue& queue, size_t size) {
    const DeviceScope scope(queue.device);
    if (!device_.is_cuda()) start(queue.device);
    if (pool_ != nullptr) make_room(queue, size);
    void* data = nullptr;
    const auto ask = [&] {
      const cudaError_t status =
          pool_ != nullptr ? cudaMallocFromPoolAsync(&data, size, pool_, queue.stream) : cudaMalloc(&data, size);
      if (status == cudaSuccess) return true;
      if (status != cudaErrorMemoryAllocation) check(status, "allocating memory");
      cudaGetLastError();  // running out does the context no harm
      write_log(LogLevel::kInfo, "emptying the cache of ", device_, " to find ", size, " bytes");
      to_driver();
      return false;
    };
    for (int tries = 2; !ask();) {
      if (--tries == 0) return nullptr;
    }
    blocks_[data] = {size, &queue, {}};
    held_ += size;
    return data;
  }

  /// Gives idle blocks to the pool, which can split and join them, so that with `size` more bytes we hold little more
  /// than tensors have ever needed at once. The largest go first: getting one again costs least beside its kernels.
  void make_room(const Queue& asking, size_t size) {
    const size_t needed = std::max(peak_, allocated_ + size);
    const size_t most = needed + std::max(needed / 4, kLeastSlack);
    for (auto each = idle_.end(); each != idle_.begin() && held_ + size > most;) {
      auto& [key, blocks] = *--each;
      const Queue* home = key.second;
      if (home != &asking && home->is_users()) continue;  // it may be gone
      for (; !blocks.empty() && held_ + size > most; blocks.pop_back()) to_pool(blocks.back(), home->stream);
    }
  }

  void to_pool(void* data, cudaStream_t stream) {
    const DeviceScope scope(device_);
    check(pool_ != nullptr ? cudaFreeAsync(data, stream) : cudaFree(data), "freeing memory");
    held_ -= blocks_.extract(data).mapped().size;
  }

  void to_driver() {
    check(wait_for_streams(device_), "earlier work on the GPU");
    for (const auto& [key, blocks] : std::exchange(idle_, {})) {
      for (void* data : blocks) to_pool(data, nullptr);
    }
    check(wait_for_streams(device_), "freeing memory");  // the pool lets go only of what the host has seen freed
    if (pool_ != nullptr) check(cudaMemPoolTrimTo(pool_, 0), "freeing memory");
    peak_ = allocated_;
  }

  const bool caching_ = caching_from_environment();  // a cache hides overruns from compute-sanitizer
  std::mutex mutex_;
  Device device_;
  cudaMemPool_t pool_ = nullptr;
  std::map<void*, Block> blocks_;
  std::map<std::pair<size_t, Queue*>, std::vector<void*>> idle_;
  size_t allocated_ = 0;  // in tensors
  size_t held_ = 0;       // those, and the idle blocks
  size_t peak_ = 0;       // of allocated_
};

}  // namespace

void* allocate(Device device, size_t bytes) {
  Queue& queue = Queue::current(device);
  return Allocator::of(queue.device.index()).allocate(queue, bytes);
}

void release(Device device, void* data, size_t /*bytes*/) noexcept {
  try {
    Allocator::of(device.index()).release(data);
  } catch (const std::exception& error) {  // the context is broken, or gone at the end of the program
    write_log(LogLevel::kInfo, "a block of GPU memory was not freed: ", error.what());
  }
}

void note_use(Queue& queue, std::span<const void* const> addresses) {
  if (!Queue::has_side_streams()) return;
  Allocator& allocator = Allocator::of(queue.device.index());
  for (const void* address : addresses) allocator.note_use(queue, const_cast<void*>(address));
}

void note_use(Queue& queue, Views views) {
  if (!Queue::has_side_streams()) return;
  for (const View* view : views) {
    if (view != nullptr && view->device.is_cuda()) Allocator::of(queue.device.index()).note_use(queue, view->data);
  }
}

}  // namespace spool::detail::gpu

namespace spool::cuda {

using detail::gpu::Allocator;
using detail::gpu::resolve;

size_t memory_allocated(Device device) { return Allocator::of(resolve(device).index()).allocated(); }
size_t memory_reserved(Device device) { return Allocator::of(resolve(device).index()).reserved(); }

void empty_cache() {
  for (int index = 0; index < device_count(); ++index) Allocator::of(index).empty_cache();
}

}  // namespace spool::cuda
