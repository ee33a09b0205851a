// A formula becomes one kernel for any strides and dtypes, in which a thread takes 16 bytes of each dense operand.
// A formula whose outputs may be sums also becomes a reduction.
#pragma once

#include <spool/backends/cuda/kernels/reduction.h>

#include <vector>

namespace spool::detail::gpu {

/// The rest of a thread's work, an element at a time. Since it is the last thing that the thread does, the usual path
/// keeps nothing across the call, and so spills nothing.
template <class M, int N>
SPOOL_APART void finish_one_by_one(const M& map, int64_t first, int64_t total) {
  for (; first < total; first += item_stride() * N) {
#pragma unroll 1
    for (int64_t index = first; index < math::min(first + N, total); ++index) map.template try_run<1>(index, 1);
  }
}

template <class M, int N>
SPOOL_KERNEL map_kernel(SPOOL_SHARED_ARGUMENT M map, int64_t total) {
#pragma unroll 1
  for (int64_t index = first_item() * N; index < total; index += item_stride() * N) {
    [[maybe_unused]] const bool ran =
        map.template try_run<N>(index, static_cast<int>(math::min<int64_t>(total - index, N)));
    if constexpr (M::kHasUsualPath) {
      if (!ran) return finish_one_by_one<M, N>(map, index, total);
    }
  }
}

/// Whether every operand has elements of at most 16 bits, or is one number.
bool is_narrow(const ElementwiseOperands& call);

/// Outputs that are summed over the same axes share a pass, and the first pass also writes those that are not summed.
struct SummingPass {
  ElementwiseOperands call;  // without the outputs of other passes
  unsigned summed;
  Rows rows;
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
      constexpr int kPack = std::same_as<T, float> ? 4 : 1;
      const std::vector<SummingPass> passes = summing_passes(call);
      for (const SummingPass& pass : passes) {
        const M map(pass.call.views, kernel_call.attributes, call.largest->sizes, pass.rows.inner);
        reduce_rows<kPack, kPack>(work, map, SumAccumulator<T>{1.0}, pass.summed, pass.rows);
      }
      if (!passes.empty()) return;
    }
    const M map(call.views, kernel_call.attributes, call.largest->sizes);
    // Eight elements of more operands than this would not fit the registers.
    if constexpr (std::same_as<T, float> && Formula::kInputs + Formula::kOutputs <= 4 &&
                  Formula::kCost < math::kCostly) {
      if (is_narrow(call)) return launch_threads(work, map_kernel<M, 8>, divide_up(count, 8), map, count);
    }
    constexpr int kPack = Formula::kCost == math::kIterative ? 1 : Pack<T>::kSize;  // memory does not hold that up
    launch_threads(work, map_kernel<M, kPack>, divide_up(count, kPack), map, count);
  }
};

}  // namespace spool::detail::gpu
