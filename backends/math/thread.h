// The lanes of a CUDA thread, which are single numbers. It takes the place of vector.h.
#pragma once

#include <cuda/std/complex>
#include <cuda_runtime.h>

#define SPOOL_INLINE __host__ __device__ __forceinline__
#define SPOOL_RARE __host__ __device__ __attribute__((noinline))
#define SPOOL_UNROLL  // nvcc unrolls a short loop by itself

namespace spool::detail::math {

/// Never std::complex: nvcc cannot call it from a kernel, and with relaxed constexpr it drops a product in silence.
using Complex = ::cuda::std::complex<double>;

inline constexpr bool kHasFma = true;

// These two are the steps that nvcc emits for a division, without its checks of the range, which cost twice as much.

SPOOL_INLINE float reciprocal_in_range(float x) {
#ifdef __CUDA_ARCH__
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
#else
  const float estimate = 1 / x;
#endif
  return fmaf(estimate, fmaf(-x, estimate, 1), estimate);
}

SPOOL_INLINE float quotient_in_range(float a, float b) {
  const float inverse = reciprocal_in_range(b);
  const float estimate = a * inverse;
  return fmaf(inverse, fmaf(-b, estimate, a), estimate);
}

}  // namespace spool::detail::math
