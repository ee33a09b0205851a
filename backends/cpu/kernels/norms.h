// What the normalisations share: the sums of a row, and how a variance is kept in range.
#pragma once

#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/rows.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace spool::detail::cpu {

template <class T>
constexpr double kLeastVariance = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

/// Whether the squares that gave it kept their digits.
template <class T>
bool is_in_range(double variance) {
  return variance > kLeastVariance<T> && variance < std::numeric_limits<T>::max();
}

/// A power of two that brings the squares of the differences between such values into range.
template <class T>
T unit_between(T low, T high, double eps) {
  const double spread = std::max<double>(high / 2 - low / 2, std::sqrt(eps));
  return std::ldexp(T{1}, -std::ilogb(std::clamp(spread, kLeastVariance<T>, 1 / kLeastVariance<T>)));
}

/// The sums of a and of a b, where `term(first, count)` is the pair (a, b), and a is zero past its count.
template <class T, class Term>
SPOOL_INLINE std::pair<double, double> row_sums(int64_t length, const Term& term) {
  using L = LaneOf<T>;
  constexpr int64_t kStretch = 32 * kWidth<L>;
  std::pair<double, double> totals{};
  for (int64_t begin = 0; begin < length; begin += kStretch) {
    L sum{};
    L products{};
    for_each_lane<T>(begin, std::min(begin + kStretch, length), [&](int64_t i, auto count) {
      const auto [a, b] = term(i, count);
      sum += a;
      products += a * b;
    });
    totals.first += fold_lane(sum, std::plus());
    totals.second += fold_lane(products, std::plus());
  }
  return totals;
}

void add_batch_norm_kernels(KernelTable& table);

}  // namespace spool::detail::cpu
