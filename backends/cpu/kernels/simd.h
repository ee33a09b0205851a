// Lanes to and from memory.
#pragma once

#include <spool/backends/math/lane.h>

#include <cstring>
#include <utility>

namespace spool::detail::cpu {

using math::Complex;
using math::Doubles;
using math::Floats;
using math::kWidth;
using math::lane_at;
using math::Wide;

/// The lane for arithmetic on T.
template <class T>
using LaneOf =
    std::conditional_t<std::same_as<T, float>, Floats, std::conditional_t<std::same_as<T, double>, Doubles, T>>;

template <class T>
using WideLane = LaneOf<Wide<T>>;

/// Widens floats for a lane of doubles. Needs no alignment.
template <class L, class T>
SPOOL_INLINE L load(const T* from) {
  if constexpr (!math::Vector<L>) {
    return *from;
  } else {
    std::conditional_t<std::same_as<T, math::Element<L>>, L, math::HalfOfFloats> values;
    std::memcpy(&values, from, sizeof values);
    if constexpr (std::same_as<T, math::Element<L>>) {
      return values;
    } else {
      return math::widen(values);
    }
  }
}

template <class L, class T>
SPOOL_INLINE void store(T* to, L lane) {
  if constexpr (!math::Vector<L>) {
    *to = static_cast<T>(lane);
  } else if constexpr (std::same_as<T, math::Element<L>>) {
    std::memcpy(to, &lane, sizeof lane);
  } else {
    const math::HalfOfFloats values = math::narrow(lane);
    std::memcpy(to, &values, sizeof values);
  }
}

/// A mask that is set in the first `count` elements.
template <class T>
SPOOL_INLINE auto first_lanes(int64_t count) {
  using Mask = decltype(LaneOf<T>{} < LaneOf<T>{});
  using Index = std::remove_cvref_t<decltype(Mask{}[0])>;
  return [&]<int... I>(std::integer_sequence<int, I...>) {
    return Mask{I...} < static_cast<Index>(std::max<int64_t>(count, 0));
  }
  (std::make_integer_sequence<int, kWidth<LaneOf<T>>>());
}

/// The first `count` elements of a lane, where more may not be there to read. The others are `fill`.
template <class T>
SPOOL_INLINE LaneOf<T> load_some(const T* from, int64_t count, std::type_identity_t<T> fill = 0) {
  using L = LaneOf<T>;
  if (count >= kWidth<L>) return load<L>(from);
  L lane = math::splat<L>(fill);
#ifdef __AVX512F__
  if constexpr (std::same_as<T, float>) {
    lane = _mm512_mask_loadu_ps(lane, (1U << count) - 1, from);
  } else {
    lane = _mm512_mask_loadu_pd(lane, (1U << count) - 1, from);
  }
#elif defined(__AVX2__)
  const auto is_there = first_lanes<T>(count);
  if constexpr (std::same_as<T, float>) {
    lane = is_there ? _mm256_maskload_ps(from, reinterpret_cast<__m256i>(is_there)) : lane;
  } else {
    lane = is_there ? _mm256_maskload_pd(from, reinterpret_cast<__m256i>(is_there)) : lane;
  }
#else
  for (int i = 0; i < count; ++i) lane[i] = from[i];
#endif
  return lane;
}

template <class T>
SPOOL_INLINE void store_some(T* to, int64_t count, LaneOf<T> lane) {
  if (count >= kWidth<LaneOf<T>>) return store(to, lane);
#ifdef __AVX512F__
  if constexpr (std::same_as<T, float>) {
    _mm512_mask_storeu_ps(to, (1U << count) - 1, lane);
  } else {
    _mm512_mask_storeu_pd(to, (1U << count) - 1, lane);
  }
#elif defined(__AVX2__)
  if constexpr (std::same_as<T, float>) {
    _mm256_maskstore_ps(to, reinterpret_cast<__m256i>(first_lanes<T>(count)), lane);
  } else {
    _mm256_maskstore_pd(to, reinterpret_cast<__m256i>(first_lanes<T>(count)), lane);
  }
#else
  for (int i = 0; i < count; ++i) to[i] = lane[i];
#endif
}

/// Combines the elements of a lane, in pairs.
template <class L, int Distance = kWidth<L> / 2, class Combine>
SPOOL_INLINE math::Element<L> fold_lane(L lane, const Combine& combine) {
  if constexpr (Distance == 0) {
    return lane_at(lane, 0);
  } else {
    const auto partners = [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(lane, lane, (I ^ Distance)...);
    };
    return fold_lane<L, Distance / 2>(combine(lane, partners(std::make_integer_sequence<int, kWidth<L>>())), combine);
  }
}

/// Element i is the sum of `lanes[i]`, with the bits that `fold_lane` gives, at a third of the cost. It spoils them.
template <class L, int Distance = kWidth<L> / 2>
SPOOL_INLINE L sums_of_lanes(L* lanes) {
  if constexpr (Distance > 0) {
    const auto pick = [&]<int Flip, int... I>(int k, std::integer_sequence<int, Flip>,
                                              std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(lanes[k], lanes[k + Distance],
                                     ((I ^ Flip) + ((I & Distance) != 0 ? kWidth<L> : 0))...);
    };
    constexpr auto kAll = std::make_integer_sequence<int, kWidth<L>>();
#pragma GCC unroll 8
    for (int k = 0; k < Distance; ++k)
      lanes[k] = pick(k, std::integer_sequence<int, 0>(), kAll) + pick(k, std::integer_sequence<int, Distance>(), kAll);
    return sums_of_lanes<L, Distance / 2>(lanes);
  } else {
    return lanes[0];
  }
}

}  // namespace spool::detail::cpu
