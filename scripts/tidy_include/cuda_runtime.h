// Takes the place of the toolkit's header, so that a host compiler can build the kernels. The types and the
// declarations of the runtime's functions are still the toolkit's own.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <utility>

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __shared__ static  // one block runs at a time
#define __launch_bounds__(...)
#define __grid_constant__

extern uint3 threadIdx, blockIdx;
extern dim3 gridDim;

void __syncthreads();
inline void __threadfence_system() {}
uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, int distance);

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<uint64_t>(Wide{a} * b >> 64);
}
// NOLINTEND(bugprone-reserved-identifier)

/// Threads change only at barriers and shuffles, so this needs no lock.
template <class T>
T atomicExch(T* address, T value) {
  return std::exchange(*address, value);
}

namespace emulator {
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return emulator::launch(*config, [=] { kernel(arguments...); });
}
