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

/// An instruction of a formula, through its loop.
void run_on_lanes(const Loop& loop, int inputs, const Instruction& instruction, std::byte* frame);

/// The kernels and instructions of one formula for one type.
template <class Formula, class T>
struct Compiled {
  using Function = decltype(Formula::template prepare<Formula, T>({}));
  static constexpr int kFew = 16;
  static constexpr bool kHasAttributes = !std::is_empty_v<Function>;

  [[gnu::noinline]] static void run_loop(const void* erased, const Arrays& arrays, int64_t count) {
    const auto local = *static_cast<const Function*>(erased);  // a copy, which the stores cannot alias
    run_lanes<T, Formula::kOutputs>(local, arrays, count, std::make_index_sequence<Formula::kInputs>());
  }

  static Loop loop_of(const Function& function) {
    constexpr int kWidthOfT = kWidth<LaneOf<T>>;
    return {run_loop, &function, dtype_of<T>(), kWidthOfT, Formula::kCost * (kWidthOfT == 1 ? 4 : 1)};
  }

  static void on_lanes(const Instruction& self, std::byte* frame) {
    const auto function =
        Formula::template prepare<Formula, T>(kHasAttributes ? *self.input<Attributes>(2, frame) : Attributes());
    run_on_lanes(loop_of(function), Formula::kInputs, self, frame);
  }

  /// A cheap formula is quicker element by element: a lane that is loaded from separate stores must wait for them.
  /// A Count of 0 stands for any.
  template <int Count, bool Adds>
  static void one_by_one(const Instruction& self, std::byte* frame) {
    const Instruction own = self;
    [&]<size_t... Input>(std::index_sequence<Input...>) {
      for (int64_t i = 0; i < (Count > 0 ? Count : own.sizes[0]); ++i) {
        const T value = Function{}(own.input<T>(Input, frame)[i * own.steps[Input]]...);
        own.output<T>(frame)[i] = Adds ? value + own.input<T>(2, frame)[i * own.steps[4]] : value;
      }
    }
    (std::make_index_sequence<Formula::kInputs>());
  }

  /// The same for a kernel, if its operands are short and dense or single, and need no conversion.
  template <size_t... Input>
  static bool try_few(const KernelCall& call, std::index_sequence<Input...> /*inputs*/) {
    const int64_t count = call.outputs[0]->numel;
    const auto fits = [&](const View* view) {
      return view->dtype == dtype_of<T>() && (view->numel == 1 || (view->numel == count && view->contiguous));
    };
    if (count > kFew || !fits(call.outputs[0]) || !(fits(call.inputs[Input]) && ...)) return false;
    const std::array inputs{reinterpret_cast<const T*>(call.inputs[Input]->data)...};
    const std::array masks{call.inputs[Input]->numel == 1 ? int64_t{0} : int64_t{-1}...};
    auto* out = reinterpret_cast<T*>(call.outputs[0]->data);
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) out[i] = Function{}(inputs[Input][i & masks[Input]]...);
    return true;
  }

  template <bool Adds>
  static Instruction::Run by_count(int count) {
    if (count > 2) return one_by_one<0, Adds>;
    return count == 1 ? one_by_one<1, Adds> : one_by_one<2, Adds>;
  }

  static Instruction::Run encode(const Instruction& instruction, bool adds) {
    const int count = instruction.sizes[0];
    if constexpr (Formula::kCost == math::kCheap) {
      if (count <= kFew && !adds) return by_count<false>(count);
      if constexpr (Formula::kInputs <= 2) {
        if (count <= kFew) return by_count<true>(count);
      }
    }
    return adds ? nullptr : on_lanes;
  }
};

struct Elementwise {
  template <class Formula, class T>
  static void run(const KernelCall& call) {
    if constexpr (Formula::kCost == math::kCheap && Formula::kOutputs == 1 && std::floating_point<T>) {
      if (Compiled<Formula, T>::try_few(call, std::make_index_sequence<Formula::kInputs>())) return;
    }
    const auto function = Formula::template prepare<Formula, T>(call.attributes);
    run_elementwise(call, Compiled<Formula, T>::loop_of(function));
  }

  template <class Formula>
  static void add_encoders(KernelTable& table) {
    constexpr bool kIsReal = (Formula::kDomain & math::kReals) == math::kReals;
    if constexpr (kIsReal && Formula::kOutputs == 1) {
      if constexpr (Formula::kInputs + (Compiled<Formula, float>::kHasAttributes ? 1 : 0) <= 3) {
        table.add_encoder(Formula::kId, kFloat32, Compiled<Formula, float>::encode);
        table.add_encoder(Formula::kId, kFloat64, Compiled<Formula, double>::encode);
      }
    }
  }
};

}  // namespace spool::detail::cpu
