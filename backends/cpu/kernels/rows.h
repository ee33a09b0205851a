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

/// One dense row. The functions below take this or `AcrossRows`, and what they find of a row fills a lane.
template <class T>
struct AlongRow {
  using L = LaneOf<T>;
  int64_t length;

  template <class Visit>
  SPOOL_INLINE void for_each(const Visit& visit) const {
    for_each_lane<T>(0, length, visit);
  }
  template <class Term, class Finish = std::identity>
  SPOOL_INLINE L sum(const Term& term, const Finish& finish = {}) const {
    return math::splat<L>(static_cast<T>(finish(row_sum<T>(length, term))));
  }
  SPOOL_INLINE static L greatest(L tops) {
    return math::splat<L>(fold_lane(tops, [](L a, L b) { return math::max(a, b); }));
  }
};

/// A row in each element of a lane, with its steps `pitch` apart.
template <class T>
struct AcrossRows {
  using L = LaneOf<T>;
  static constexpr std::integral_constant<int64_t, kWidth<L>> kAll{};
  int64_t length, pitch;

  template <class Visit>
  SPOOL_INLINE void for_each(const Visit& visit) const {
    for (int64_t step = 0; step < length; ++step) visit(step * pitch, kAll);
  }
  template <class Term, class Finish = std::identity>
  SPOOL_INLINE L sum(const Term& term, const Finish& finish = {}) const {
    double totals[kAll] = {};
    T values[kAll];
    for (int64_t begin = 0; begin < length; begin += 16) {
      L stretch{};
      for (int64_t step = begin; step < std::min(begin + 16, length); ++step) stretch += term(step * pitch, kAll);
      store(values, stretch);
      for (int i = 0; i < kAll; ++i) totals[i] += values[i];
    }
    for (int i = 0; i < kAll; ++i) values[i] = static_cast<T>(finish(totals[i]));
    return load<L>(values);
  }
  SPOOL_INLINE static L greatest(L tops) { return tops; }
};

template <class T>
inline constexpr T kLowest = -std::numeric_limits<T>::infinity();

/// It passes over NaN.
template <class Row, class T>
SPOOL_INLINE LaneOf<T> top_of(const Row& row, const T* x) {
  auto tops = math::splat<LaneOf<T>>(kLowest<T>);
  row.for_each([&](int64_t i, auto count) { tops = math::max(load_some(x + i, count, kLowest<T>), tops); });
  return row.greatest(tops);
}

/// A product that underflows is slow, so what would give zero never gets there.
template <class L>
SPOOL_INLINE L weight_of(L exponent) {
  const auto is_lost = exponent < -math::kExpRange<L>;
  return math::select(is_lost, L{}, math::exp_of_negative(math::select(is_lost, L{}, exponent)));
}

/// `y` may be `x`. A row of -inf gives NaN, or with `is_safe`, zeros.
template <class Row, class T>
void softmax_row(const Row row, T* y, const T* x, bool is_safe) {
  using L = LaneOf<T>;
  L top = top_of(row, x);
  if (is_safe) top = math::select(top == kLowest<T>, L{}, top);
  const auto weigh = [&](int64_t i, auto count) {
    const L weight = weight_of(load_some(x + i, count, kLowest<T>) - top);
    store_some(y + i, count, weight);
    return weight;
  };
  const L scale = row.sum(weigh, [](double total) { return total == 0 ? 0 : 1 / total; });
  row.for_each([&](int64_t i, auto count) { store_some(y + i, count, load_some(y + i, count) * scale); });
}

/// y (g - the mean of g under y) times `scale`, with that mean in two parts; see ops/reduce/softmax.cpp. `dx` may be
/// `g` or `y`.
template <class Row, class T>
void softmax_grad_row(const Row row, T* dx, const T* y, const T* g, T scale) {
  using L = LaneOf<T>;
  const auto weighted = [&](int64_t i, auto count, L mean, L rest) {
    return math::product_or_zero((load_some(g + i, count) - mean) - rest, load_some(y + i, count));
  };
  const L mean = row.sum([&](int64_t i, auto count) { return weighted(i, count, L{}, L{}); });
  const L rest = row.sum([&](int64_t i, auto count) { return weighted(i, count, mean, L{}); });
  row.for_each([&](int64_t i, auto count) { store_some(dx + i, count, weighted(i, count, mean, rest) * scale); });
}

template <class T>
T* elements_of(const View* view) {
  return reinterpret_cast<T*>(view->data);
}

}  // namespace spool::detail::cpu
