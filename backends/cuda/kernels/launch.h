#pragma once

#include <spool/backends/cuda/work.h>

#include <cuda_runtime.h>

#include <algorithm>
#include <tuple>

namespace spool::detail::gpu {

inline constexpr int kWarp = 32;
inline constexpr int kBlockBits = 8;
inline constexpr int kBlock = 1 << kBlockBits;  // the threads of every block

/// Of a kernel's arguments together, with some to spare. CUDA 12.1 raised the limit from 4 KB to 32.
inline constexpr size_t kMostArgumentBytes = CUDART_VERSION >= 12010 ? 32000 : 4000;

/// A kernel of which so many blocks must fit the registers of a multiprocessor.
#define SPOOL_KERNEL_IN(blocks) __global__ __launch_bounds__(kBlock, blocks) void
/// Four keep a formula's rare path from taking the registers of its usual one.
#define SPOOL_KERNEL SPOOL_KERNEL_IN(4)
/// For a kernel that keeps long runs in registers.
#define SPOOL_WIDE_KERNEL SPOOL_KERNEL_IN(3)
#define SPOOL_DEVICE __device__ __forceinline__
/// A function that is called and not inlined, to keep a rare or long path out of every kernel that has it.
#define SPOOL_APART __device__ __attribute__((noinline))
/// An argument that is read where it lies. Indexing it, or passing it on, would else copy it to local memory.
#define SPOOL_SHARED_ARGUMENT const __grid_constant__

/// The grid may get fewer blocks than asked for, so every kernel loops over its work.
template <class... Parameters, class... Arguments>
void launch_blocks(const Work& work, void (*kernel)(Parameters...), int64_t blocks, const Arguments&... arguments) {
  static_assert(sizeof(std::tuple<Parameters...>) <= kMostArgumentBytes);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(std::min<int64_t>(blocks, work.queue().most_blocks)));
  config.blockDim = dim3(kBlock);
  config.stream = work.queue().stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel", work.op());
}

template <class... Parameters, class... Arguments>
void launch_threads(const Work& work, void (*kernel)(Parameters...), int64_t threads, const Arguments&... arguments) {
  launch_blocks(work, kernel, divide_up(threads, kBlock), arguments...);
}

SPOOL_DEVICE int64_t first_item() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }
SPOOL_DEVICE int64_t item_stride() { return int64_t{gridDim.x} * kBlock; }

}  // namespace spool::detail::gpu
