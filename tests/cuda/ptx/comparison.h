// What setp does for both integers and reals.
#pragma once

#include "statement.h"

namespace emulator::ptx {

/// The comparisons that are false for a NaN. `choose` makes a Lanewise of a lambda with one template parameter.
template <class Choose>
Lanewise ordered_comparison(Statement& s, Choose choose) {
  if (s.take("eq")) return choose([]<class T>(T a, T b) { return a == b; });
  if (s.take("ne")) return choose([]<class T>(T a, T b) { return a < b || a > b; });
  if (s.take("lt") || s.take("lo")) return choose([]<class T>(T a, T b) { return a < b; });
  if (s.take("le") || s.take("ls")) return choose([]<class T>(T a, T b) { return a <= b; });
  if (s.take("gt") || s.take("hi")) return choose([]<class T>(T a, T b) { return a > b; });
  if (s.take("ge") || s.take("hs")) return choose([]<class T>(T a, T b) { return a >= b; });
  s.unknown();
}

/// In `setp.lt.and p|q, a, b, c`, p is (a < b) and c, and q is not (a < b) and c.
inline void emit_predicates(Statement& s, Lanewise comparison, Operand a, Operand b) {
  const std::vector<Operand>& results = s.arguments[0];
  const std::string_view logic = s.take_any({"and", "or", "xor"});
  if (logic.empty() && results.size() == 1) return s.emit(comparison, {results[0], a, b});

  const Lanewise combine = logic == "and"  ? lanewise([](bool x, bool y) { return x && y; })
                           : logic == "or" ? lanewise([](bool x, bool y) { return x || y; })
                                           : lanewise([](bool x, bool y) { return x != y; });
  const Operand other = logic.empty() ? constant(0) : s[3];
  const Operand holds = s.compute(comparison, {a, b});
  const Operand first = s.compute(combine, {holds, other});
  if (results.size() == 2) {
    s.emit(combine, {results[1], s.compute(lanewise([](bool x) { return !x; }), {holds}), other});
  }
  s.move(results[0], first);
}

}  // namespace emulator::ptx
