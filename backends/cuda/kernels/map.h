#pragma once

#include <spool/backends/cuda/kernels/elements.h>

#include <utility>

namespace spool::detail::gpu {

/// The axes of `shape` for one view: those in `inner` come last. An empty axis counts as one step.
inline Walk reordered_walk(const View* view, const Shape& shape, AxisMask inner) {
  Walk walk;
  for (const AxisMask mask : {~inner, inner}) {
    for (int64_t axis = 0; axis < shape.rank(); ++axis) {
      if (has_axis(mask, axis) && shape[axis] > 1) walk.push_back(axis_of({&view, 1}, shape, axis));
    }
  }
  return walk;
}

/// The formula of a copy or a reduction. Reading and writing do the converting.
struct Identity : math::Formula<KernelId::kCopy, 1, math::kNumbers> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return x;
  }
};

template <class Function, class Inputs, size_t... K>
SPOOL_DEVICE auto apply_to_one(const Function& function, const Inputs& in, int i,
                               std::index_sequence<K...> /*inputs*/) {
  return function(in.values[K].values[i]...);
}

/// `function` of each of N elements. It gives one value or Several.
template <int Outputs, class Function, class T, int N, int Inputs>
SPOOL_DEVICE Several<Several<T, N>, Outputs> apply_to_each(const Function& function,
                                                           const Several<Several<T, N>, Inputs>& in) {
  Several<Several<T, N>, Outputs> out;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Several<T, Outputs> results{apply_to_one(function, in, i, std::make_index_sequence<Inputs>{})};
#pragma unroll
    for (int k = 0; k < Outputs; ++k) out.values[k].values[i] = results.values[k];
  }
  return out;
}

/// A formula with its operands, which it goes through N elements at a time.
template <class Formula, class T>
struct Map {
  using Value = T;
  static constexpr int kOutputs = Formula::kOutputs;
  static constexpr int kInputs = Formula::kInputs;

  decltype(Formula::template prepare<Formula, T>({})) function;
  static constexpr bool kHasUsualPath = math::HasUsualPath<decltype(function), T>;
  Elements<T> outputs[kOutputs];
  Elements<T> inputs[kInputs];

  /// `views` are the outputs and then the inputs. Their elements are numbered as by `reordered_walk`.
  Map(Views views, const Attributes& attributes, const Shape& shape, AxisMask inner = 0)
      : function(Formula::template prepare<Formula, T>(attributes)) {
    const auto elements = [&](const View* view) { return Elements<T>(view, reordered_walk(view, shape, inner)); };
    for (int k = 0; k < kOutputs; ++k) outputs[k] = elements(views[k]);
    for (int k = 0; k < kInputs; ++k) inputs[k] = elements(views[kOutputs + k]);
  }

  template <int N>
  SPOOL_DEVICE Several<Packed<T, N>, kInputs> fetch(int64_t index, int count) const {
    Several<Packed<T, N>, kInputs> fetched;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) fetched.values[k] = inputs[k].template fetch<N>(index, count);
    return fetched;
  }

  template <int N>
  SPOOL_DEVICE Several<Several<T, N>, kOutputs> operator()(const Several<Packed<T, N>, kInputs>& fetched) const {
    return apply_to_each<kOutputs>(function, values_of(fetched));
  }

  /// Reads, computes and writes the `count` elements from `index` on. A pack that is not for its formula's usual path
  /// is left alone, and the answer is then false.
  template <int N>
  SPOOL_DEVICE bool try_run(int64_t index, int count) const {
    if constexpr (N > 1 && kHasUsualPath) {
      const Several<Several<T, N>, kInputs> in = values_of(fetch<N>(index, count));
      bool is_usual = true;
#pragma unroll
      for (int i = 0; i < N; ++i) is_usual = is_usual && function.is_usual(in.values[0].values[i]);
      if (!is_usual) return false;
      store(index, count, apply_to_each<kOutputs>([&](auto... x) { return function.usual(x...); }, in));
    } else {
      store(index, count, (*this)(fetch<N>(index, count)));
    }
    return true;
  }

 private:
  template <int N>
  SPOOL_DEVICE static Several<Several<T, N>, kInputs> values_of(const Several<Packed<T, N>, kInputs>& fetched) {
    Several<Several<T, N>, kInputs> in;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) in.values[k] = fetched.values[k].values();
    return in;
  }

  template <int N>
  SPOOL_DEVICE void store(int64_t index, int count, const Several<Several<T, N>, kOutputs>& results) const {
#pragma unroll
    for (int k = 0; k < kOutputs; ++k) outputs[k].store(index, count, results.values[k]);
  }
};

}  // namespace spool::detail::gpu
