// Moves N neighbouring elements between memory and registers with one instruction, converting them on the way.
#pragma once

#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/math/formula.h>

#include <cstring>

namespace spool::detail::gpu {

using math::Several;

/// The bytes of an element, if packs of that dtype convert to and from T. Else 0.
template <class T>
int packed_size(Dtype dtype) {
  const bool is_narrower =
      std::same_as<T, float> ? is_half(dtype) || dtype == kBool : std::same_as<T, double> && dtype == kFloat32;
  return dtype == kDtypeOf<T> || is_narrower ? static_cast<int>(element_size(dtype)) : 0;
}

/// The bits of a pack. To convert them is to wait for the load, so a kernel first starts all its loads.
template <class T, int N>
struct Packed {
  static constexpr int kWords = N * sizeof(T) / 4;

  uint32_t words[kWords];
  Dtype dtype;

  SPOOL_DEVICE static Packed of(const Several<T, N>& values) {
    Packed packed;
    memcpy(packed.words, &values, sizeof values);
    packed.dtype = kDtypeOf<T>;
    return packed;
  }

  SPOOL_DEVICE static Packed repeating(T value) {
    Several<T, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values.values[i] = value;
    return of(values);
  }

  /// The address must be aligned, and the dtype one that has a `packed_size`.
  SPOOL_DEVICE static Packed load(std::byte* at, Dtype dtype) {
    Packed packed{{}, dtype};
    with_words(dtype, [&]<int Count>(Pack<uint32_t, Count> pack) {
      pack = stored<Pack<uint32_t, Count>>(at);
#pragma unroll
      for (int w = 0; w < Count; ++w) packed.words[w] = pack.values[w];
    });
    return packed;
  }

  SPOOL_DEVICE Several<T, N> values() const {
    Several<T, N> all;
    memcpy(static_cast<void*>(&all), words, sizeof all);
    if (dtype == kDtypeOf<T>) return all;
    if constexpr (std::same_as<T, double> && N > 1) {
#pragma unroll
      for (int i = 0; i < N; ++i) all.values[i] = math::from_bits<float>(words[i]);
    } else if constexpr (std::same_as<T, float> && N > 1) {
      if (dtype == kBFloat16) return widened<kBFloat16>();
      if (dtype == kFloat16) return widened<kFloat16>();
#pragma unroll
      for (int i = 0; i < N; ++i) all.values[i] = (words[i / 4] & (0xffU << (i % 4 * 8))) != 0 ? 1.0F : 0.0F;
    }
    return all;
  }

  /// As `load`.
  SPOOL_DEVICE static void store(std::byte* at, Dtype dtype, const Several<T, N>& all) {
    with_words(dtype, [&]<int Count>(Pack<uint32_t, Count> pack) {
      if constexpr (Count == kWords) {
        memcpy(&pack, &all, sizeof pack);
      } else if constexpr (std::same_as<T, double>) {
#pragma unroll
        for (int i = 0; i < N; ++i) pack.values[i] = math::bits_of(static_cast<float>(all.values[i]));
      } else if constexpr (2 * Count == kWords) {
        pack = dtype == kBFloat16 ? narrowed<kBFloat16>(all) : narrowed<kFloat16>(all);
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) pack.values[i / 4] |= all.values[i] != 0 ? 1U << (i % 4 * 8) : 0;
      }
      stored<Pack<uint32_t, Count>>(at) = pack;
    });
  }

 private:
  /// Calls `use` with as many words, all zero, as a pack of that dtype has.
  template <class Use>
  SPOOL_DEVICE static void with_words(Dtype dtype, const Use& use) {
    if constexpr (std::same_as<T, float>) {
      if (dtype == kBool) return use(Pack<uint32_t, kWords / 4>{});
    }
    if constexpr (math::Real<T>) {
      if (kWords > 4 || dtype != kDtypeOf<T>) return use(Pack<uint32_t, kWords / 2>{});
    }
    if constexpr (kWords <= 4) use(Pack<uint32_t, kWords>{});
  }

  template <Dtype Half>
  SPOOL_DEVICE Several<T, N> widened() const {
    Several<T, N> all;
#pragma unroll
    for (int i = 0; i < N; ++i) all.values[i] = from_16_bits(static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16)), Half);
    return all;
  }

  template <Dtype Half>
  SPOOL_DEVICE static Pack<uint32_t, N / 2> narrowed(const Several<T, N>& all) {
    Pack<uint32_t, N / 2> pack;
#pragma unroll
    for (int w = 0; w < N / 2; ++w) {
      const float low = all.values[2 * w];
      const float high = all.values[2 * w + 1];
      if constexpr (Half == kBFloat16) {
        const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        memcpy(&pack.values[w], &pair, sizeof pair);
      } else {
        const __half2_raw pair = __floats2half2_rn(low, high);
        memcpy(&pack.values[w], &pair, sizeof pair);
      }
    }
    return pack;
  }
};

/// Appends a value, and gives back the first. A loop that indexed them instead would push them out of the registers.
template <class T, int N>
SPOOL_DEVICE T shift_in(Several<T, N>& queue, T last) {
  const T first = queue.values[0];
#pragma unroll
  for (int i = 0; i + 1 < N; ++i) queue.values[i] = queue.values[i + 1];
  queue.values[N - 1] = last;
  return first;
}

}  // namespace spool::detail::gpu
