// What the records of elementwise ops are written in.
#pragma once

#include "ops/op_record.h"

#include <cmath>

namespace spool::test {

inline constexpr Range kPositive{0.2, 4};
inline constexpr Range kUnit{-0.9, 0.9};
inline constexpr Range kCondition{0, 2, kBool};

inline double logistic(double x) { return 1 / (1 + std::exp(-x)); }

template <class T>
T times_or_zero(T a, T b) {
  return a == T{} ? T{} : a * b;
}

}  // namespace spool::test

// The op of that name, on the record's inputs. Then the same for an op that has no public function.
#define UNARY(op) #op, [](const Tensors& in) { return op(in[0]); }
#define BINARY(op) #op, [](const Tensors& in) { return op(in[0], in[1]); }
#define REGISTERED(op) #op, [](const Tensors& in) { return call_registered(#op, in); }
// The reference formula, of x, or of a and b.
#define OF_X(...) each1([](auto x) { return __VA_ARGS__; })
#define OF_AB(...) each2([](auto a, auto b) { return __VA_ARGS__; })

#define OF_ABC(...) each3([](auto a, auto b, auto c) { return __VA_ARGS__; })
