// A formula becomes a kernel that moves 16 bytes at a time, for dense operands, and one for any strides and dtypes.
// A formula whose outputs may be sums also becomes a job for fold.h.
#pragma once

#include <spool/backends/cuda/kernels/fold.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/math/formula.h>

#include <optional>
#include <utility>
#include <vector>

namespace spool::detail::gpu {

using math::Several;

/// A formula with its operands: outputs, then inputs.
template <class Formula, class T>
struct Map {
  using Value = T;
  static constexpr int kOutputs = Formula::kOutputs;
  static constexpr int kInputs = Formula::kInputs;
  static constexpr int kCount = kOutputs + kInputs;

  decltype(Formula::template prepare<Formula, T>({})) function;
  Operand<T> operands[kCount];

  Map(const ElementwiseOperands& call, const Attributes& attributes)
      : function(Formula::template prepare<Formula, T>(attributes)) {
    for (int k = 0; k < kCount; ++k) operands[k] = Operand<T>(call.views[k]);
  }

  SPOOL_DEVICE Several<T, kOutputs> operator()(const Several<T, kInputs>& in) const {
    return apply<false>(in, std::make_index_sequence<kInputs>{});
  }

  SPOOL_DEVICE bool is_usual([[maybe_unused]] T first_input) const {
    if constexpr (kHasUsualPath)
      return function.is_usual(first_input);
    else
      return true;
  }

  SPOOL_DEVICE Several<T, kOutputs> usual(const Several<T, kInputs>& in) const {
    return apply<kHasUsualPath>(in, std::make_index_sequence<kInputs>{});
  }

  /// Reads the inputs, and gives the outputs.
  SPOOL_DEVICE Several<T, kOutputs> at(const Offsets<kCount>& offsets) const {
    Several<T, kInputs> in;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) in.values[k] = operands[kOutputs + k].read(offsets.of[kOutputs + k]);
    return (*this)(in);
  }

  SPOOL_DEVICE void run_at(const Offsets<kCount>& offsets) const {
    const Several<T, kOutputs> out = at(offsets);
#pragma unroll
    for (int k = 0; k < kOutputs; ++k) operands[k].write(offsets.of[k], out.values[k]);
  }

 private:
  static constexpr bool kHasUsualPath = math::HasUsualPath<decltype(function), T>;

  template <bool Usual, size_t... K>
  SPOOL_DEVICE Several<T, kOutputs> apply(const Several<T, kInputs>& in, std::index_sequence<K...> /*inputs*/) const {
    if constexpr (Usual) {
      return {{function.usual(in.values[K]...)}};
    } else if constexpr (kOutputs == 1) {
      return {{function(in.values[K]...)}};
    } else {
      return function(in.values[K]...);
    }
  }
};

template <class M>
SPOOL_KERNEL strided_kernel(SPOOL_SHARED_ARGUMENT M map, SPOOL_SHARED_ARGUMENT Layout<M::kCount> layout,
                            int64_t count) {
  for (int64_t index = first_item(); index < count; index += item_stride()) map.run_at(layout(index));
}

/// The elements of one pack, from the byte at `offset`. Returns false, and writes nothing, if one is not usual.
template <class S, class M>
SPOOL_DEVICE bool run_pack(const M& map, unsigned singles, int64_t offset) {
  using T = typename M::Value;
  const Operand<T>* const inputs = map.operands + M::kOutputs;
  const auto is_single = [&](int k) { return (singles >> k & 1) != 0; };
  Several<T, M::kInputs> in{};
#pragma unroll
  for (int k = 0; k < M::kInputs; ++k) {
    if (is_single(k)) in.values[k] = inputs[k].read(0);
  }
  Pack<S> packs[M::kInputs] = {};  // nothing comes between these loads, so all are under way at once
#pragma unroll
  for (int k = 0; k < M::kInputs; ++k) {
    if (!is_single(k)) packs[k] = stored<Pack<S>>(inputs[k].data + offset);
  }

  Pack<S> results[M::kOutputs];
#pragma unroll
  for (int i = 0; i < Pack<S>::kSize; ++i) {
#pragma unroll
    for (int k = 0; k < M::kInputs; ++k) {
      if (!is_single(k)) in.values[k] = unpack<T>(packs[k].values[i], inputs[k].dtype);
    }
    if (!map.is_usual(in.values[0])) return false;
    const auto out = map.usual(in);
#pragma unroll
    for (int k = 0; k < M::kOutputs; ++k) results[k].values[i] = pack<S>(out.values[k], map.operands[k].dtype);
  }
#pragma unroll
  for (int k = 0; k < M::kOutputs; ++k) {
    if (map.operands[k].data != nullptr) stored<Pack<S>>(map.operands[k].data + offset) = results[k];
  }
  return true;
}

/// Operands are stored as S, which is uint16_t for either 16-bit float, but for those inputs whose bit is set in
/// `singles`: they are one value of any dtype. A short or unusual pack goes an element at a time.
template <class M, class S>
SPOOL_KERNEL dense_kernel(SPOOL_SHARED_ARGUMENT M map, unsigned singles, int64_t count) {
  constexpr int kSize = Pack<S>::kSize;
  for (int64_t first = first_item() * kSize; first < count; first += item_stride() * kSize) {
    if (first + kSize <= count && run_pack<S>(map, singles, first * sizeof(S))) continue;
#pragma unroll 1
    for (int64_t index = first; index < first + kSize && index < count; ++index) {
      Offsets<M::kCount> offsets;
#pragma unroll
      for (int k = 0; k < M::kCount; ++k)
        offsets.of[k] = (singles << M::kOutputs >> k & 1) != 0 ? 0 : index * sizeof(S);
      map.run_at(offsets);
    }
  }
}

/// Sums the outputs whose bit is set in `summed`, which have one shape, and writes the others as it goes.
template <class M>
struct SummingJob {
  using T = typename M::Value;
  using State = Several<Wide<T>, M::kOutputs>;
  static constexpr int kBatch = 1;

  M map;
  Layout<M::kCount> rows;
  Layout<M::kCount> steps;
  unsigned summed;

  SPOOL_DEVICE static State identity() { return {}; }
  SPOOL_DEVICE static State merge(State a, State b) {
#pragma unroll
    for (int k = 0; k < M::kOutputs; ++k) a.values[k] += b.values[k];
    return a;
  }
  SPOOL_DEVICE Offsets<M::kCount> open(int64_t row) const { return rows(row); }
  SPOOL_DEVICE Offsets<M::kCount> read(const Offsets<M::kCount>& row, int64_t step) const { return steps(step, row); }
  SPOOL_DEVICE State add(State state, const Offsets<M::kCount>& offsets, int64_t /*step*/) const {
    const auto out = map.at(offsets);
#pragma unroll
    for (int k = 0; k < M::kOutputs; ++k) {
      if ((summed >> k & 1) != 0) {
        state.values[k] += out.values[k];
      } else {
        map.operands[k].write(offsets.of[k], out.values[k]);
      }
    }
    return state;
  }
  SPOOL_DEVICE void finish(const Offsets<M::kCount>& row, State state) const {
#pragma unroll
    for (int k = 0; k < M::kOutputs; ++k) {
      const Operand<T>& output = map.operands[k];
      if ((summed >> k & 1) != 0) write_any(output.data + row.of[k], output.dtype, state.values[k]);
    }
  }
};

/// Which inputs are one value, if every other operand is dense, aligned and has a dtype that `fits`.
std::optional<unsigned> dense_singles(const ElementwiseOperands& call, bool (*fits)(Dtype));

/// Outputs that are summed over the same axes share a pass, and the first pass also writes those that are not summed.
struct SummingPass {
  ElementwiseOperands call;  // without the outputs of other passes
  unsigned summed;
  Walk rows, steps;
  bool along_rows;
};
std::vector<SummingPass> summing_passes(const ElementwiseOperands& call);

struct Elementwise {
  template <class Formula, class T>
  static void run(const KernelCall& kernel_call) {
    using M = Map<Formula, T>;
    Work work(kernel_call);
    const ElementwiseOperands call(kernel_call);
    const int64_t count = call.largest->numel;
    if (count == 0) {
      for (const View* output : kernel_call.outputs) {  // sums of nothing
        if (output != nullptr && output->numel > 0) work.zero(*output);
      }
      return;
    }
    if constexpr (Formula::kMayBeSummed) {
      const std::vector<SummingPass> passes = summing_passes(call);
      for (const SummingPass& pass : passes) {
        const SummingJob<M> job{M(pass.call, kernel_call.attributes), Layout<M::kCount>(pass.rows),
                                Layout<M::kCount>(pass.steps), pass.summed};
        fold(work, job, pass.rows.count(), pass.steps.count(), pass.along_rows);
      }
      if (!passes.empty()) return;
    }
    const M map(call, kernel_call.attributes);
    // A complex number is 16 bytes already, and an iteration is not held up by memory.
    if constexpr (!std::same_as<T, Complex> && Formula::kCost != math::kIterative) {
      if (const auto singles = dense_singles(call, [](Dtype dtype) { return dtype == kDtypeOf<T>; })) {
        return launch_threads(work, dense_kernel<M, T>, divide_up(count, Pack<T>::kSize), map, *singles, count);
      }
    }
    if constexpr (std::same_as<T, float>) {
      if (const auto singles = dense_singles(call, is_half)) {
        return launch_threads(work, dense_kernel<M, uint16_t>, divide_up(count, Pack<uint16_t>::kSize), map, *singles,
                              count);
      }
    }
    launch_threads(work, strided_kernel<M>, count, map, Layout<M::kCount>(walk_of(call.views, call.largest->sizes)),
                   count);
  }
};

}  // namespace spool::detail::gpu
