// Passes over one dense row, for kernels that make several while it is in the cache.
#pragma once

#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/math/exponential.h>
#include <spool/core/backend.h>

namespace spool::detail::cpu {

/// Calls `visit(offset, length)` for each row of the first input.
template <class Visit>
void for_each_row(const KernelCall& call, const Visit& visit) {
  const int64_t length = call.inputs[0]->sizes.back();
  parallel_for(Partition(call.inputs[0]->numel / length, 2 * length + 32), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) visit(row * length, length);
  });
}

/// Calls `visit(first, count)` for each lane of a row. Only the last has a count below the width.
template <class T, class Visit>
SPOOL_INLINE void for_each_lane(int64_t begin, int64_t end, const Visit& visit) {
  constexpr int64_t kLane = kWidth<LaneOf<T>>;
  for (; begin + kLane <= end; begin += kLane) visit(begin, std::integral_constant<int64_t, kLane>());
  if (begin < end) visit(begin, end - begin);
}

/// The sum of `term(first, count)`, which is zero past its count. Short stretches are added up in T.
template <class T, class Term>
SPOOL_INLINE double row_sum(int64_t length, const Term& term) {
  using L = LaneOf<T>;
  constexpr int64_t kStretch = 32 * kWidth<L>;
  double total = 0;
  for (int64_t begin = 0; begin < length; begin += kStretch) {
    L sum{};
    for_each_lane<T>(begin, std::min(begin + kStretch, length), [&](int64_t i, auto count) { sum += term(i, count); });
    total += fold_lane(sum, std::plus());
  }
  return total;
}

/// `y` may be `x`. A row of -inf gives NaN, or with `is_safe`, zeros.
template <class T>
void softmax_row(T* y, const T* x, int64_t length, bool is_safe) {
  using L = LaneOf<T>;
  constexpr T kLowest = -std::numeric_limits<T>::infinity();
  L tops = math::splat<L>(kLowest);
  for_each_lane<T>(0, length, [&](int64_t i, auto count) { tops = math::max(load_some(x + i, count, kLowest), tops); });
  T top = fold_lane(tops, [](L a, L b) { return math::max(a, b); });
  if (is_safe && top == kLowest) top = 0;
  const double total = row_sum<T>(length, [&](int64_t i, auto count) {
    // A product that underflows is slow, so what would give zero never gets there.
    const L exponent = load_some(x + i, count, kLowest) - top;
    const auto is_lost = exponent < -math::kExpRange<L>;
    const L weight = math::select(is_lost, L{}, math::exp_of_negative(math::select(is_lost, L{}, exponent)));
    store_some(y + i, count, weight);
    return weight;
  });
  const auto scale = static_cast<T>(total == 0 ? 0 : 1 / total);
  for_each_lane<T>(0, length,
                   [&](int64_t i, auto count) { store_some(y + i, count, load_some(y + i, count) * scale); });
}

/// y (g - the mean of g under y) times `scale`, with that mean in two parts; see ops/reduce/softmax.cpp. `dx` may be
/// `g`.
template <class T>
void softmax_grad_row(T* dx, const T* y, const T* g, int64_t length, T scale) {
  const auto weighted = [&](int64_t i, auto count, T mean, T rest) {
    return math::product_or_zero((load_some(g + i, count) - mean) - rest, load_some(y + i, count));
  };
  const auto mean = static_cast<T>(row_sum<T>(length, [&](int64_t i, auto count) { return weighted(i, count, 0, 0); }));
  const auto rest =
      static_cast<T>(row_sum<T>(length, [&](int64_t i, auto count) { return weighted(i, count, mean, 0); }));
  for_each_lane<T>(0, length,
                   [&](int64_t i, auto count) { store_some(dx + i, count, weighted(i, count, mean, rest) * scale); });
}

template <class T>
T* elements_of(const View* view) {
  return reinterpret_cast<T*>(view->data);
}

}  // namespace spool::detail::cpu
