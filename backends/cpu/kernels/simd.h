// Lanes to and from memory.
#pragma once

#include <spool/backends/math/lane.h>

#include <cstring>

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

}  // namespace spool::detail::cpu
