// An elementwise kernel is a formula: a function object over lanes, which every backend turns into a loop.
#pragma once

#include <spool/backends/math/lane.h>
#include <spool/core/backend.h>

namespace spool::detail::math {

/// The kinds of dtype that a formula is for.
enum Domain : unsigned {
  kIntegers = 1,
  kSingles = 2,
  kDoubles = 4,
  kComplexes = 8,
  kReals = kSingles | kDoubles,
  kOrdered = kIntegers | kReals,
  kFields = kReals | kComplexes,
  kNumbers = kIntegers | kReals | kComplexes,
};

/// The rough time per element, in additions. It decides how soon threads pay.
enum Cost : int { kCheap = 1, kModerate = 4, kCostly = 12, kIterative = 64 };

template <KernelId Id, int Inputs, Domain Dtypes, Cost Time = kCheap, int Outputs = 1>
struct Formula {
  static constexpr KernelId kId = Id;
  static constexpr int kInputs = Inputs;
  static constexpr int kOutputs = Outputs;
  static constexpr Domain kDomain = Dtypes;
  static constexpr Cost kCost = Time;
  /// A formula whose outputs may be smaller than its inputs, and then receive sums, hides this with its own.
  static constexpr bool kMayBeSummed = false;

  /// The function object for elements of type T. A formula with attributes hides this with its own.
  template <class Self, class T>
  static Self prepare(const Attributes& /*attributes*/) {
    return {};
  }
};

/// A function object whose rare path is large may also offer its usual path alone, for first inputs that are usual.
/// A GPU kernel then keeps the rare one out of its loop, where it would push values out of the registers.
template <class Function, class T>
concept HasUsualPath = requires(const Function& function, T x) {
  function.is_usual(x);
};

/// The results of a formula with several outputs.
template <class L, int N>
struct Several {
  L values[N];
};

template <class... Formulas>
struct FormulaList {};

/// Gives the table `Kernels::run<Formula, T>` for each type T that the formula is computed in.
template <class Kernels, class Formula>
void add_formula(KernelTable& table) {
  if constexpr ((Formula::kDomain & kIntegers) != 0) {
    table.add(Formula::kId, kInt64, Kernels::template run<Formula, int64_t>);
  }
  if constexpr ((Formula::kDomain & kSingles) != 0) {
    table.add(Formula::kId, kFloat32, Kernels::template run<Formula, float>);
  }
  if constexpr ((Formula::kDomain & kDoubles) != 0) {
    table.add(Formula::kId, kFloat64, Kernels::template run<Formula, double>);
  }
  if constexpr (requires { Kernels::template add_encoders<Formula>(table); }) {
    Kernels::template add_encoders<Formula>(table);
  }
  if constexpr ((Formula::kDomain & kComplexes) != 0) {
    table.add(Formula::kId, kComplex128, Kernels::template run<Formula, Complex>);
  }
}

template <class Kernels, class... Formulas>
void add_formulas(KernelTable& table, FormulaList<Formulas...> /*list*/) {
  (add_formula<Kernels, Formulas>(table), ...);
}

}  // namespace spool::detail::math
