// The widest vectors of the instruction set being compiled for, and the few operations that C++ operators lack.
#pragma once

#include <cmath>
#include <complex>
#include <cstdint>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define SPOOL_INLINE [[gnu::always_inline]] inline
/// For the exact path that rare hard lanes take.
#define SPOOL_RARE [[gnu::noinline]]
#define SPOOL_UNROLL _Pragma("GCC unroll 16")

namespace spool::detail::math {

using Complex = std::complex<double>;

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kHasFma = true;
#else
inline constexpr bool kHasFma = false;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));
using HalfOfFloats = float __attribute__((vector_size(kVectorBytes / 2)));
using FloatBits = uint32_t __attribute__((vector_size(kVectorBytes)));
using DoubleBits = uint64_t __attribute__((vector_size(kVectorBytes)));
using FloatMask = decltype(Floats{} < Floats{});
using DoubleMask = decltype(Doubles{} < Doubles{});

template <class L>
struct LaneTraits;
template <>
struct LaneTraits<Floats> {
  using Element = float;
  using Bits = FloatBits;
};
template <>
struct LaneTraits<Doubles> {
  using Element = double;
  using Bits = DoubleBits;
};

// min and max are here since, with a constant operand, GCC makes a comparison and a blend of their general forms.
#if defined(__AVX512F__)

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
inline Floats sqrt(Floats x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
inline Doubles sqrt(Doubles x) { return _mm512_maskz_sqrt_pd(0xff, x); }
inline bool any(FloatMask mask) { return _mm512_movepi32_mask(reinterpret_cast<__m512i>(mask)) != 0; }
inline bool any(DoubleMask mask) { return _mm512_movepi64_mask(reinterpret_cast<__m512i>(mask)) != 0; }
inline Doubles widen(HalfOfFloats x) { return _mm512_maskz_cvtps_pd(0xff, x); }
inline Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(0xffff, a, b); }
inline Doubles min(Doubles a, Doubles b) { return _mm512_maskz_min_pd(0xff, a, b); }
inline Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xffff, a, b); }
inline Doubles max(Doubles a, Doubles b) { return _mm512_maskz_max_pd(0xff, a, b); }

#elif defined(__AVX2__)

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
inline Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
inline Doubles sqrt(Doubles x) { return _mm256_sqrt_pd(x); }
inline bool any(FloatMask mask) { return _mm256_movemask_ps(reinterpret_cast<__m256>(mask)) != 0; }
inline bool any(DoubleMask mask) { return _mm256_movemask_pd(reinterpret_cast<__m256d>(mask)) != 0; }
inline Doubles widen(HalfOfFloats x) { return _mm256_cvtps_pd(x); }
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Doubles min(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Doubles max(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }

#else

#if defined(__aarch64__)
inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
#elif defined(__FMA__)
inline Floats fma(Floats a, Floats b, Floats c) { return _mm_fmadd_ps(a, b, c); }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm_fmadd_pd(a, b, c); }
#else
// Rounded twice. No formula depends on the difference; see exact_product.
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
inline Doubles fma(Doubles a, Doubles b, Doubles c) { return a * b + c; }
#endif

#if defined(__SSE2__)
inline Floats sqrt(Floats x) { return _mm_sqrt_ps(x); }
inline Doubles sqrt(Doubles x) { return _mm_sqrt_pd(x); }
inline bool any(FloatMask mask) { return _mm_movemask_ps(reinterpret_cast<__m128>(mask)) != 0; }
inline bool any(DoubleMask mask) { return _mm_movemask_pd(reinterpret_cast<__m128d>(mask)) != 0; }
inline Floats min(Floats a, Floats b) { return _mm_min_ps(a, b); }
inline Doubles min(Doubles a, Doubles b) { return _mm_min_pd(a, b); }
inline Floats max(Floats a, Floats b) { return _mm_max_ps(a, b); }
inline Doubles max(Doubles a, Doubles b) { return _mm_max_pd(a, b); }
#else
inline Floats sqrt(Floats x) { return Floats{std::sqrt(x[0]), std::sqrt(x[1]), std::sqrt(x[2]), std::sqrt(x[3])}; }
inline Doubles sqrt(Doubles x) { return Doubles{std::sqrt(x[0]), std::sqrt(x[1])}; }
inline bool any(DoubleMask mask) { return (mask[0] | mask[1]) != 0; }
inline bool any(FloatMask mask) { return any(reinterpret_cast<DoubleMask>(mask)); }
#endif

inline Doubles widen(HalfOfFloats x) { return __builtin_convertvector(x, Doubles); }

#endif

inline HalfOfFloats narrow(Doubles x) { return __builtin_convertvector(x, HalfOfFloats); }

/// `function(a, b)` on each half of the floats, as doubles.
template <class Function>
SPOOL_INLINE Floats by_halves(Floats a, Floats b, const Function& function) {
  struct Halves {
    HalfOfFloats first, second;
  };
  const auto p = __builtin_bit_cast(Halves, a);
  const auto q = __builtin_bit_cast(Halves, b);
  const Halves result{narrow(function(widen(p.first), widen(q.first))),
                      narrow(function(widen(p.second), widen(q.second)))};
  return __builtin_bit_cast(Floats, result);
}

}  // namespace spool::detail::math
