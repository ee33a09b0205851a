// A reducer folds values into a Partial, which is two lanes whatever it holds. `add` takes one value and its
// position; `merge` joins two partial results, in either order; `finish` gives the result.
#pragma once

#include <spool/backends/math/lane.h>
#include <spool/backends/math/scaled.h>
#include <spool/core/backend.h>

namespace spool::detail::math {

template <class L>
struct Partial {
  L value, extra;
};

/// Short stretches are added plainly, and joined with their rounding error kept in `extra` (Knuth's two-sum).
struct SumReducer {
  template <class L>
  SPOOL_INLINE static Partial<L> identity() {
    return {final_zero<L>(), L{}};  // so that a sum of final zeros is final
  }
  template <class L>
  SPOOL_INLINE static Partial<L> add(Partial<L> a, L x, L /*position*/) {
    return {a.value + x, a.extra};
  }
  template <class L>
  SPOOL_INLINE static Partial<L> merge(Partial<L> a, Partial<L> b) {
    const L sum = a.value + b.value;
    const L from_b = sum - a.value;
    return {sum, (a.extra + b.extra) + ((a.value - (sum - from_b)) + (b.value - from_b))};
  }
  template <class T>
  SPOOL_INLINE static T finish(Partial<T> a, double divisor) {
    if constexpr (std::integral<T>) {
      return a.value;
    } else {
      return (is_finite(a.extra) && a.extra != T{} ? a.value + a.extra : a.value) / divisor;
    }
  }
};

/// For doubles whose plain sum overflowed on the way to a result that may fit.
struct ShrunkSumReducer : SumReducer {
  template <class L>
  SPOOL_INLINE static Partial<L> add(Partial<L> a, L x, L position) {
    return SumReducer::add(a, x * 0x1p-64, position);
  }
  SPOOL_INLINE static double finish(Partial<double> a, double divisor) {
    return SumReducer::finish(a, divisor) * 0x1p64;
  }
};

template <class Reducer, class T>
constexpr bool kMayOverflow = std::same_as<Reducer, SumReducer>&& std::same_as<T, double>;

/// A real product is Scaled, with its exponent in `extra`, so the order of the factors cannot make it overflow.
struct ProdReducer {
  template <class L>
  SPOOL_INLINE static Partial<L> identity() {
    return {splat<L>(1), L{}};
  }
  template <class L>
  SPOOL_INLINE static Partial<L> add(Partial<L> a, L x, L /*position*/) {
    if constexpr (Real<L>) {
      const Scaled<L> factor(x);
      return merge(a, {factor.fraction, factor.exponent});
    } else {
      return {a.value * x, L{}};
    }
  }
  template <class L>
  SPOOL_INLINE static Partial<L> merge(Partial<L> a, Partial<L> b) {
    if constexpr (Real<L>) {
      const Scaled<L> product(a.value * b.value, a.extra + b.extra);
      return {product.fraction, product.exponent};
    } else {
      return {a.value * b.value, L{}};
    }
  }
  template <class T>
  SPOOL_INLINE static T finish(Partial<T> a, double /*divisor*/) {
    if constexpr (Real<T>) {
      return Scaled<T>(a.value, a.extra).value();
    } else {
      return a.value;
    }
  }
};

/// The greatest or least value; NaN beats both. With `Position`, where it first occurs, which is kept in `extra`.
template <bool Greatest, bool Position>
struct ExtremeReducer {
  template <class L>
  SPOOL_INLINE static Partial<L> identity() {
    if constexpr (Real<L>) {
      return {splat<L>(Greatest ? -Format<L>::kInfinity : Format<L>::kInfinity), L{}};
    } else {
      return {Greatest ? INT64_MIN : INT64_MAX, 0};
    }
  }
  template <class L>
  SPOOL_INLINE static auto beats(L a, L b) {
    if constexpr (Greatest) {
      return !(a <= b) && !is_nan(b);
    } else {
      return !(a >= b) && !is_nan(b);
    }
  }
  template <class L>
  SPOOL_INLINE static Partial<L> add(Partial<L> a, L x, L position) {
    if constexpr (!Position) return {select(is_nan(x), x, Greatest ? max(x, a.value) : min(x, a.value)), L{}};
    const auto better = beats(x, a.value);
    return {select(better, x, a.value), select(better, position, a.extra)};
  }
  template <class L>
  SPOOL_INLINE static Partial<L> merge(Partial<L> a, Partial<L> b) {
    if constexpr (Position) {
      const auto better = beats(b.value, a.value) || (!beats(a.value, b.value) && b.extra < a.extra);
      return {select(better, b.value, a.value), select(better, b.extra, a.extra)};
    } else {
      return add(a, b.value, L{});
    }
  }
  template <class T>
  SPOOL_INLINE static T finish(Partial<T> a, double /*divisor*/) {
    return Position ? a.extra : a.value;
  }
};

template <class Reducer>
constexpr bool kOnlyChooses = false;
template <bool Greatest>
inline constexpr bool kOnlyChooses<ExtremeReducer<Greatest, false>> = true;

template <class Reducer>
constexpr bool kFindsPosition = false;
template <bool Greatest>
inline constexpr bool kFindsPosition<ExtremeReducer<Greatest, true>> = true;

/// Gives the table `Kernels::run<Reducer, T>` for each reduction, and each type T that it is computed in.
template <class Kernels>
void add_reducers(KernelTable& table) {
  const auto add = [&]<class Reducer>(KernelId id, Reducer) {
    table.add(id, kInt64, Kernels::template run<Reducer, int64_t>);
    table.add(id, kFloat32, Kernels::template run<Reducer, float>);
    table.add(id, kFloat64, Kernels::template run<Reducer, double>);
  };
  add(KernelId::kSum, SumReducer{});
  add(KernelId::kProd, ProdReducer{});
  add(KernelId::kAmax, ExtremeReducer<true, false>{});
  add(KernelId::kAmin, ExtremeReducer<false, false>{});
  add(KernelId::kArgmax, ExtremeReducer<true, true>{});
  add(KernelId::kArgmin, ExtremeReducer<false, true>{});
  table.add(KernelId::kSum, kComplex128, Kernels::template run<SumReducer, Complex>);
  table.add(KernelId::kProd, kComplex128, Kernels::template run<ProdReducer, Complex>);
}

}  // namespace spool::detail::math
