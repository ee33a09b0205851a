// A formula is compiled into one loop over dense arrays of one type. A single driver, shared by all of them,
// deals with strides, broadcasting, other dtypes, ragged ends, sums and threads.
#pragma once

#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/math/formula.h>

#include <utility>

namespace spool::detail::cpu {

/// The arrays for one run of a loop: outputs, then inputs. An output that is not wanted is null.
struct Arrays {
  std::array<std::byte*, kMaxOperands> data;
  /// ANDed with the index: all ones, or zero for an input that is one lane, repeated.
  std::array<int64_t, kMaxOperands> masks;
};

struct Loop {
  /// `count` is a multiple of `width`.
  void (*run)(const void* function, const Arrays& arrays, int64_t count);
  const void* function;
  Dtype dtype;
  int width;
  int cost;
};

void run_elementwise(const KernelCall& call, const Loop& loop);

template <class T, int Outputs, class Function, size_t... Input>
SPOOL_INLINE void run_lanes(const Function& function, const Arrays& arrays, int64_t count,
                            std::index_sequence<Input...> /*inputs*/) {
  using L = LaneOf<T>;
  const std::array inputs{reinterpret_cast<const T*>(arrays.data[Outputs + Input])...};
  const std::array masks{arrays.masks[Outputs + Input]...};
  std::array<T*, Outputs> outputs{};
  for (int k = 0; k < Outputs; ++k) outputs[k] = reinterpret_cast<T*>(arrays.data[k]);
  for (int64_t i = 0; i < count; i += kWidth<L>) {
    const auto result = function(load<L>(inputs[Input] + (i & masks[Input]))...);
    if constexpr (Outputs == 1) {
      store(outputs[0] + i, result);
    } else {
#pragma GCC unroll 4
      for (int k = 0; k < Outputs; ++k) {
        if (outputs[k] != nullptr) store(outputs[k] + i, result.values[k]);
      }
    }
  }
}

struct Elementwise {
  template <class Formula, class T>
  static void run(const KernelCall& call) {
    const auto function = Formula::template prepare<Formula, T>(call.attributes);
    const auto loop = [](const void* erased, const Arrays& arrays, int64_t count) {
      const auto local = *static_cast<decltype(&function)>(erased);  // a copy, which the stores cannot alias
      run_lanes<T, Formula::kOutputs>(local, arrays, count, std::make_index_sequence<Formula::kInputs>());
    };
    constexpr int kWidthOfT = kWidth<LaneOf<T>>;
    run_elementwise(call, {loop, &function, dtype_of<T>(), kWidthOfT, Formula::kCost * (kWidthOfT == 1 ? 4 : 1)});
  }
};

}  // namespace spool::detail::cpu
