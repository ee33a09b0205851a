// Lanes of floats to and from 16-bit ones, for kernels that convert as they go. They round as core/half.h does.
#pragma once

#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/math/formula.h>
#include <spool/core/half.h>

namespace spool::detail::cpu {

using Shorts = uint16_t __attribute__((vector_size(math::kVectorBytes / 2)));
#ifdef __AVX512F__
inline constexpr __mmask16 kAllLanes = 0xffff;  // GCC 12 warns of its own intrinsics where they have no mask
#endif

/// The numbers of type S in the upper halves of those words, whose lower halves are zero.
template <class S>
SPOOL_INLINE Floats from_upper_halves(math::FloatBits words) {
  if constexpr (std::same_as<S, Half>) {
    const math::FloatBits size = (words & 0x7fffffffU) >> 3;
    const auto scaled = math::from_bits<Floats>(size + 0x38000000U);  // right, unless the exponent is at an end
    const Floats denormal = math::from_bits<Floats>(size + 0x38800000U) - 0x1p-14F;
    const Floats finite = math::select(scaled < 0x1p-14F, denormal, scaled);
    const math::FloatBits special = __builtin_bit_cast(math::FloatBits, scaled >= 0x1p16F) & 0x7f800000U;
    return math::from_bits<Floats>(math::bits_of(finite) | special | (words & 0x80000000U));
  } else {
    return math::from_bits<Floats>(words);
  }
}

/// The upper halves are the nearest bfloat16s, but for NaN.
SPOOL_INLINE math::FloatBits rounded_at_half_word(Floats x) {
  return math::bits_of(x) + 0x7fffU + ((math::bits_of(x) >> 16) & 1U);
}

template <class S>
SPOOL_INLINE math::FloatBits to_upper_halves(Floats x) {
  using math::FloatBits;
  const FloatBits word = math::bits_of(x);
  if constexpr (std::same_as<S, Half>) {
    const Floats size = math::min(math::splat<Floats>(0x1p16F), math::abs(x));
    const FloatBits denormal = math::bits_of(size + 0.5F) << 16;
    const FloatBits normal = (math::bits_of(size) - 0x38000000U + 0xfffU + ((word >> 13) & 1U)) >> 13 << 16;
    const FloatBits number = math::select(size < 0x1p-14F, denormal, normal);
    return math::select(math::is_nan(x), FloatBits{} + 0x7e000000U, number) | (word & 0x80000000U);
  } else {
    return math::select(math::is_nan(x), FloatBits{} + 0x7fc00000U, rounded_at_half_word(x)) & 0xffff0000U;
  }
}

template <class S>
SPOOL_INLINE Floats from_shorts(Shorts shorts) {
#ifdef __AVX512F__  // GCC would widen the two halves apart
  const auto packed = __builtin_bit_cast(__m256i, shorts);
  if constexpr (std::same_as<S, Half>) return _mm512_maskz_cvtph_ps(kAllLanes, packed);
  return from_upper_halves<S>(__builtin_bit_cast(math::FloatBits, _mm512_maskz_cvtepu16_epi32(kAllLanes, packed))
                              << 16);
#elif defined(__AVX2__)
  const auto packed = __builtin_bit_cast(__m128i, shorts);
#ifdef __F16C__
  if constexpr (std::same_as<S, Half>) return _mm256_cvtph_ps(packed);
#endif
  return from_upper_halves<S>(__builtin_bit_cast(math::FloatBits, _mm256_cvtepu16_epi32(packed)) << 16);
#else
  return from_upper_halves<S>(__builtin_convertvector(shorts, math::FloatBits) << 16);
#endif
}

template <class S>
SPOOL_INLINE Shorts to_shorts(Floats x) {
#ifdef __AVX512F__
  if constexpr (std::same_as<S, Half>)
    return __builtin_bit_cast(Shorts, _mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT));
  return __builtin_bit_cast(
      Shorts, _mm512_maskz_cvtepi32_epi16(kAllLanes, __builtin_bit_cast(__m512i, to_upper_halves<S>(x) >> 16)));
#elif defined(__AVX2__)
#ifdef __F16C__
  if constexpr (std::same_as<S, Half>) return __builtin_bit_cast(Shorts, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#endif
  const auto words = __builtin_bit_cast(__m256i, to_upper_halves<S>(x) >> 16);
  return __builtin_bit_cast(Shorts,
                            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
#else
  return __builtin_convertvector(to_upper_halves<S>(x) >> 16, Shorts);
#endif
}

/// The nearest numbers of type S.
template <class S>
SPOOL_INLINE Floats rounded_to(Floats x) {
  return std::same_as<S, Half> ? from_shorts<S>(to_shorts<S>(x)) : from_upper_halves<S>(to_upper_halves<S>(x));
}

/// The first and the second number in each word.
template <class S>
SPOOL_INLINE math::Several<Floats, 2> from_pairs(math::FloatBits words) {
#if defined(__F16C__) && defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::same_as<S, Half>) {
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i sorted = _mm256_shuffle_epi8(__builtin_bit_cast(__m256i, words), _mm256_set_m128i(order, order));
    const __m256i both = _mm256_permute4x64_epi64(sorted, 0b11011000);
    return {{_mm256_cvtph_ps(_mm256_castsi256_si128(both)), _mm256_cvtph_ps(_mm256_extracti128_si256(both, 1))}};
  }
#endif
  return {{from_upper_halves<S>(words << 16), from_upper_halves<S>(words & 0xffff0000U)}};
}

/// As `load_some`, from elements that are T or have 16 bits.
template <class T, class S>
SPOOL_INLINE LaneOf<T> load_wide(const S* from, int64_t count = kWidth<LaneOf<T>>) {
  if constexpr (std::same_as<T, S>) {
    return load_some(from, count);
  } else {
    Shorts shorts{};
    if (count >= kWidth<Floats>) {
      std::memcpy(&shorts, from, sizeof shorts);
    } else {
#ifdef __AVX512F__
      shorts = __builtin_bit_cast(Shorts, _mm256_maskz_loadu_epi16((1U << count) - 1, from));
#else
      for (int i = 0; i < count; ++i) shorts[i] = from[i].bits;
#endif
    }
    return from_shorts<S>(shorts);
  }
}

template <class S>
SPOOL_INLINE void store_short(S* to, int64_t count, Floats lane) {
  const Shorts shorts = to_shorts<S>(lane);
  if (count >= kWidth<Floats>) {
    std::memcpy(static_cast<void*>(to), &shorts, sizeof shorts);
  } else {
    for (int i = 0; i < count; ++i) to[i].bits = shorts[i];
  }
}

/// Two lanes, which can share a look for NaN and a packing.
template <class S>
SPOOL_INLINE void store_two_short(S* to, const float* from) {
  const auto first = load<Floats>(from);
  const auto second = load<Floats>(from + kWidth<Floats>);
#ifdef __AVX512F__
  if (std::same_as<S, BFloat16> && _mm512_cmp_ps_mask(first, second, _CMP_UNORD_Q) == 0) {
    using Pairs = uint16_t __attribute__((vector_size(math::kVectorBytes)));
    const auto rounded = [](Floats x) { return __builtin_bit_cast(Pairs, rounded_at_half_word(x)); };
    const Pairs both = [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(rounded(first), rounded(second), (2 * I + 1)...);
    }
    (std::make_integer_sequence<int, 2 * kWidth<Floats>>());
    std::memcpy(static_cast<void*>(to), &both, sizeof both);
    return;
  }
#elif defined(__AVX2__)
  if (std::same_as<S, BFloat16> && _mm256_movemask_ps(_mm256_cmp_ps(first, second, _CMP_UNORD_Q)) == 0) {
    const auto rounded = [](Floats x) { return __builtin_bit_cast(__m256i, rounded_at_half_word(x) >> 16); };
    const __m256i both = _mm256_permute4x64_epi64(_mm256_packus_epi32(rounded(first), rounded(second)), 0b11011000);
    std::memcpy(static_cast<void*>(to), &both, sizeof both);
    return;
  }
#endif
  store_short(to, kWidth<Floats>, first);
  store_short(to + kWidth<Floats>, kWidth<Floats>, second);
}

}  // namespace spool::detail::cpu
