// The lanes of a CUDA thread, which are single numbers. It takes the place of vector.h.
#pragma once

#include <cuda/std/complex>
#include <cuda_runtime.h>

#define SPOOL_INLINE __host__ __device__ __forceinline__
#define SPOOL_RARE __host__ __device__ __attribute__((noinline))

namespace spool::detail::math {

/// Never std::complex: nvcc cannot call it from a kernel, and with relaxed constexpr it drops a product in silence.
using Complex = ::cuda::std::complex<double>;

inline constexpr bool kHasFma = true;

template <class L>
struct LaneTraits;

}  // namespace spool::detail::math
