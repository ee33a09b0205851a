// Reductions, and formulas whose outputs are sums, as jobs for fold.h. An accumulator says how values join:
//
//   State, identity(), merge(a, b)    as for a job
//   add(state, values, step)          takes Several, the first of them being that step of its row
//   finish(state)                     gives the result
#pragma once

#include <spool/backends/cuda/kernels/fold.h>
#include <spool/backends/cuda/kernels/map.h>
#include <spool/backends/cuda/kernels/pair_sum.h>
#include <spool/backends/math/reducers.h>

namespace spool::detail::gpu {

/// One of the CPU's reducers, carried in A.
template <class Reducer, class A>
struct Accumulator {
  using State = decltype(Reducer::template identity<A>());

  double divisor;

  SPOOL_DEVICE static State identity() { return Reducer::template identity<A>(); }
  SPOOL_DEVICE static State merge(State a, State b) { return Reducer::merge(a, b); }
  template <class T, int N>
  SPOOL_DEVICE static State add(State state, const Several<T, N>& x, int count, int64_t step) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) state = Reducer::add(state, A(x.values[i]), cast<A>(step + i));
    }
    return state;
  }
  SPOOL_DEVICE A finish(State state) const { return Reducer::finish(state, divisor); }
};

struct PairAccumulator {
  using State = PairSum;

  math::Sum<float> divisor;

  explicit PairAccumulator(double by)
      : divisor{static_cast<float>(by), static_cast<float>(by - static_cast<float>(by))} {}

  SPOOL_DEVICE static State identity() { return PairSum::of(-0.0F); }
  SPOOL_DEVICE static State merge(State a, State b) { return a + b; }
  template <int N>
  SPOOL_DEVICE static State add(State state, Several<float, N> x, int count, int64_t /*step*/) {
    if (count < N) [[unlikely]] {
#pragma unroll
      for (int i = 1; i < N; ++i) x.values[i] = i < count ? x.values[i] : -0.0F;
    }
    return state + x;
  }
  SPOOL_DEVICE float finish(State state) const { return state.over(divisor); }
};

template <class T>
using SumAccumulator = std::conditional_t<std::same_as<T, float>, PairAccumulator, Accumulator<math::SumReducer, T>>;

/// The axes of a shape, as rows of steps.
struct Rows {
  int64_t count = 1, length = 1;
  bool is_along;   // whether steps lie closer together in memory than rows do
  AxisMask inner;  // the axes of whichever does

  /// `dense` is the operand whose strides decide.
  Rows(const View& dense, const Shape& shape, AxisMask steps) {
    for (int64_t axis = 0; axis < shape.rank(); ++axis) (has_axis(steps, axis) ? length : count) *= shape[axis];
    const auto stride = [&](AxisMask mask) { return walk_of(std::array{&dense}, shape, mask).columns().strides[0]; };
    is_along = length > 1 && is_denser(stride(steps), stride(~steps));
    inner = is_along ? steps : ~steps;
  }
};

/// Accumulates the outputs whose bit is set in `reduced`, and writes the others as it goes. A thread takes a pack of
/// neighbouring rows or of neighbouring steps, whichever is dense; the other of the two counts is 1.
template <class M, class A, int RowsAtOnce, int StepsAtOnce>
struct Reduction {
  using T = typename M::Value;
  static constexpr int kPack = RowsAtOnce * StepsAtOnce;
  using State = Several<typename A::State, M::kOutputs * RowsAtOnce>;
  static constexpr int kBatch = M::kInputs > 1 ? 1 : (kPack == 8 ? 2 : 4);

  M map;
  A accumulator;
  unsigned reduced;
  int64_t rows, length;
  int64_t row_stride, step_stride;  // in the numbering of the elements

  SPOOL_DEVICE static State identity() {
    State state;
#pragma unroll
    for (auto& each : state.values) each = A::identity();
    return state;
  }

  SPOOL_DEVICE static State merge(State a, const State& b) {
#pragma unroll
    for (int k = 0; k < M::kOutputs * RowsAtOnce; ++k) a.values[k] = A::merge(a.values[k], b.values[k]);
    return a;
  }

  SPOOL_DEVICE int64_t open(int64_t row) const { return row * RowsAtOnce; }

  struct Read {
    Several<Packed<T, kPack>, M::kInputs> inputs;
    int64_t index;
    int count;
  };

  SPOOL_DEVICE Read read(int64_t row, int64_t step) const {
    const int64_t index = row * row_stride + step * StepsAtOnce * step_stride;
    const int64_t left = RowsAtOnce > 1 ? rows - row : length - step * StepsAtOnce;
    const int count = kPack == 1 || left >= kPack ? kPack : static_cast<int>(left);
    return {map.template fetch<kPack>(index, count), index, count};
  }

  SPOOL_DEVICE State add(State state, const Read& read, int64_t step) const {
    const auto results = map(read.inputs);
#pragma unroll
    for (int k = 0; k < M::kOutputs; ++k) {
      const Several<T, kPack>& x = results.values[k];
      if (!is_reduced(k)) {
        map.outputs[k].store(read.index, read.count, x);
      } else if constexpr (RowsAtOnce == 1) {
        state.values[k] = A::add(state.values[k], x, read.count, step * StepsAtOnce);
      } else {
#pragma unroll
        for (int i = 0; i < RowsAtOnce; ++i)
          state.values[k * kPack + i] = A::add(state.values[k * kPack + i], Several<T, 1>{x.values[i]}, 1, step);
      }
    }
    return state;
  }

  SPOOL_DEVICE void finish(int64_t row, const State& state) const {
#pragma unroll
    for (int k = 0; k < M::kOutputs * RowsAtOnce; ++k) {
      const Elements<T>& output = map.outputs[k / RowsAtOnce];
      if (!is_reduced(k / RowsAtOnce) || row + k % RowsAtOnce >= rows) continue;
      write_any(output.data + output.offset((row + k % RowsAtOnce) * row_stride), output.dtype,
                accumulator.finish(state.values[k]));
    }
  }

  SPOOL_DEVICE bool is_reduced(int output) const { return M::kOutputs == 1 || (reduced >> output & 1) != 0; }
};

/// `map` must number its elements by `rows.inner`. The two sizes are those of a pack along a row, and across rows.
template <int Along, int Across, class M, class A>
void reduce_rows(Work& work, const M& map, const A& accumulator, unsigned reduced, const Rows& rows) {
  if (rows.is_along) {
    const Reduction<M, A, 1, Along> job{map, accumulator, reduced, rows.count, rows.length, rows.length, 1};
    fold(work, job, rows.count, divide_up(rows.length, Along), true);
  } else {
    const Reduction<M, A, Across, 1> job{map, accumulator, reduced, rows.count, rows.length, 1, rows.count};
    fold(work, job, divide_up(rows.count, Across), rows.length, false);
  }
}

}  // namespace spool::detail::gpu
