// An optimizer's step on 16-bit parameters, in one pass with their float32 masters. See optim/updates.cpp.
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/cpu/kernels/short_floats.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/math/optimizer_formulas.h>

namespace spool::detail::cpu {
namespace {

/// Of one parameter. `K` counts the formula's inputs.
template <class Formula, class S, size_t... K>
void update_master(Views outputs, Views inputs, const Attributes& attributes, std::index_sequence<K...> /*inputs*/) {
  constexpr int kWritten = Formula::kOutputs;  // the master, and its state
  parallel_for(Partition(outputs[0]->numel, Formula::kCost, 64), [&](int64_t begin, int64_t end) {
    const auto function = Formula::template prepare<Formula, float>(attributes);
    S* const parameter = elements_of<S>(outputs[kWritten]);
    const S* const gradient = elements_of<S>(inputs[kWritten]);
    float* written[kWritten];
    for (int k = 0; k < kWritten; ++k) written[k] = outputs[k] != nullptr ? elements_of<float>(outputs[k]) : nullptr;
    Floats in[Formula::kInputs] = {};
    for (int k = kWritten + 1; k < Formula::kInputs; ++k)
      in[k] = math::splat<Floats>(static_cast<float>(*elements_of<double>(inputs[k])));
    for_each_lane<float>(
        begin, end, [&](int64_t i, auto count) __attribute__((always_inline)) {
          SPOOL_UNROLL
          for (int k = 0; k < kWritten; ++k)
            in[k] = written[k] != nullptr ? load_some(written[k] + i, count) : Floats{};
          in[kWritten] = load_wide<float>(gradient + i, count);
          const Floats rounded = load_wide<float>(parameter + i, count);
          in[0] = math::select(rounded_to<S>(in[0]) == rounded, in[0], rounded);
          const auto out = function(in[K]...);
          SPOOL_UNROLL
          for (int k = 0; k < kWritten; ++k) {
            if (written[k] != nullptr) store_some(written[k] + i, count, out.values[k]);
          }
          store_short(parameter + i, count, out.values[0]);
        });
  });
}

template <class Formula, class S>
void update_masters(const KernelCall& call) {
  for (size_t at = 0; at < call.outputs.size() / (Formula::kOutputs + 1); ++at) {
    update_master<Formula, S>(call.outputs.subspan(at * (Formula::kOutputs + 1)),
                              call.inputs.subspan(at * (Formula::kInputs + 1)), call.attributes,
                              std::make_index_sequence<Formula::kInputs>());
  }
}

}  // namespace

void add_update_kernels(KernelTable& table) {
  table.add_exactly(KernelId::kAdamOfList, kBFloat16, update_masters<math::Adam, BFloat16>);
  table.add_exactly(KernelId::kAdamOfList, kFloat16, update_masters<math::Adam, Half>);
  table.add_exactly(KernelId::kSgdOfList, kBFloat16, update_masters<math::Sgd, BFloat16>);
  table.add_exactly(KernelId::kSgdOfList, kFloat16, update_masters<math::Sgd, Half>);
}

}  // namespace spool::detail::cpu
