// The product of two matrices on one thread, which matmul, convolution and attention share.
#pragma once

#include <spool/backends/cpu/kernels/simd.h>
#include <spool/core/half.h>

namespace spool::detail::cpu {

/// A block of the result that stays in registers: so many rows, of so many bytes.
inline constexpr int64_t kGemmRows = 6;
inline constexpr int64_t kGemmColumnBytes = sizeof(Floats) * (sizeof(Floats) == 64 ? 4 : 2);
/// The most terms that are added up in registers.
inline constexpr int64_t kGemmDepth = 256;

/// A matrix, with distances in elements. Its rows are evenly spaced, or else lie where a list says.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t pitch = 0;
  int64_t step = 1;  // along a row; 1 where there is a list
  const int64_t* offsets = nullptr;
  const int64_t* columns = nullptr;  // a left factor may also list where the elements of each row lie

  T* operator[](int64_t row) const { return data + (offsets != nullptr ? offsets[row] : row * pitch); }
  Rows transposed() const { return {data, step, pitch}; }
  operator Rows<const T>() const requires(!std::is_const_v<T>) { return {data, pitch, step, offsets, columns}; }
};

struct GemmSizes {
  int64_t m, n, k;  // k is not 0
};

/// c = start + a b, where a null `start` is zero. The rows of those two are dense; if they are the same, they may
/// overlap. An element's bits depend on its own row and column alone.
template <class T>
void gemm(const GemmSizes& sizes, Rows<const T> a, Rows<const T> b, Rows<T> c, Rows<const T> start = {});

/// The same for a b of 16-bit floats with one dense axis, which are converted as they are packed.
template <class S>
void gemm_widening(const GemmSizes& sizes, Rows<const float> a, Rows<const S> b, Rows<float> c,
                   Rows<const float> start);

#ifdef __AVX512F__
/// Whether this CPU multiplies bfloat16s in pairs, and gains by it.
bool has_bfloat16_products();

/// As `gemm`, on such a CPU, for two factors with one dense axis each, and a k of at most `kGemmDepth`.
void gemm_bfloat16(const GemmSizes& sizes, Rows<const BFloat16> a, Rows<const BFloat16> b, Rows<float> c,
                   Rows<const float> start);
#endif

}  // namespace spool::detail::cpu
