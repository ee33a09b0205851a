#pragma once

#include <spool/backends/math/lane.h>

namespace spool::detail::math {

/// Whether one element is sorted before another. NaN is the greatest, and ties keep their order.
template <class T>
SPOOL_INLINE bool precedes(T a, int64_t a_position, T b, int64_t b_position, bool is_descending) {
  const bool a_is_nan = a != a;
  const bool b_is_nan = b != b;
  if (a == b || (a_is_nan && b_is_nan)) return a_position < b_position;
  return (a < b || b_is_nan) != is_descending;
}

}  // namespace spool::detail::math
