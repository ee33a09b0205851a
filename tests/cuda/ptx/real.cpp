// Floating-point arithmetic and comparisons.
#include "comparison.h"
#include "formats.h"

namespace emulator::ptx {
namespace {

constexpr Type kDouble{Type::kFloat, 64};

/// 16-bit floats are computed as doubles, and then rounded. `half` says which one of a pair.
Operand compute_short(Statement& s, Type type, Lanewise function, bool flushes, int half) {
  std::vector<Operand> inputs;
  for (size_t k = 1; k < s.arguments.size(); ++k) {
    const Operand input = half == 0 ? s[k] : s.compute(lanewise([](uint32_t a) { return a >> 16; }), {s[k]});
    inputs.push_back(widen_to_double(s, type, flushes ? flush(s, type, input) : input));
  }
  const Operand result = narrow_from_double(s, type, limit(s, kDouble, s.compute(function, inputs)));
  return flushes ? flush(s, type, result) : result;
}

/// Emits a function with the modifiers that all of them may have.
void emit_arithmetic(Statement& s, Type type, Lanewise function) {
  const RoundingScope rounding(s);
  if (type.bits != 16 && s.modifiers.empty()) return s.emit(function);
  const bool flushes = s.take("ftz");
  if (type.is_pair) {
    Statement same = s;  // which has the modifiers for the other half
    const Operand low = compute_short(same, type, function, flushes, 0);
    return s.move(s[0], pack_pair(s, low, compute_short(s, type, function, flushes, 1)));
  }
  if (type.bits == 16) return s.move(s[0], compute_short(s, type, function, flushes, 0));
  std::vector<Operand> inputs;
  for (size_t k = 1; k < s.arguments.size(); ++k) inputs.push_back(flushes ? flush(s, type, s[k]) : s[k]);
  const Operand result = limit(s, type, s.compute(function, inputs));
  s.move(s[0], flushes ? flush(s, type, result) : result);
}

template <class F>
void exact(Statement& s, F function) {
  const Type type = s.type();
  emit_arithmetic(s, type, real(type, function));
}

/// Where PTX promises only an approximation, we round to the farther neighbour. That is within its bounds, and shows
/// code that counts on more.
float round_badly(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || !std::isnormal(nearest)) return nearest;
  const float other = std::nextafter(nearest, x > nearest ? INFINITY : -INFINITY);
  return std::isnormal(other) ? other : nearest;
}

/// A function of one input, which may have .approx.
template <class F>
void approximable(Statement& s, F function) {
  if (!s.take("approx")) return exact(s, function);
  const Type type = s.type();
  if (type.bits == 32) return emit_arithmetic(s, type, lanewise([](float a) { return round_badly(F{}(double{a})); }));
  if (type.bits == 16 || std::ranges::count(s.modifiers, "ftz") == 0)
    return emit_arithmetic(s, type, real(type, function));
  // The first guess of an iteration, which reads and writes only the upper half of a double.
  constexpr uint64_t kUpper = 0xffffffff00000000;
  emit_arithmetic(s, type, lanewise([](uint64_t a) { return to_bits(F{}(from_bits<double>(a & kUpper))) & kUpper; }));
}

void decode_division(Statement& s) {
  if (s.take("full")) {
    return emit_arithmetic(s, s.type(), lanewise([](float a, float b) { return round_badly(double{a} / b); }));
  }
  if (!s.take("approx")) return exact(s, []<class T>(T a, T b) { return a / b; });
  // It multiplies by a reciprocal, which is zero where it would be subnormal.
  emit_arithmetic(s, s.type(), lanewise([](float a, float b) {
                    return std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : round_badly(double{a} / b);
                  }));
}

/// -0 is less than +0. A NaN loses, unless the instruction has .NaN.
template <bool IsMax, bool NanWins>
constexpr auto kExtreme = []<class T>(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == NanWins ? a : b;
  return (a == b ? std::signbit(b) : a > b) == IsMax ? a : b;
};

template <bool IsMax>
void decode_extreme(Statement& s) {
  s.take("NaN") ? exact(s, kExtreme<IsMax, true>) : exact(s, kExtreme<IsMax, false>);
}

void decode_fma(Statement& s) {
  exact(s, []<class T>(T a, T b, T c) { return std::fma(a, b, c); });
}

void decode_copysign(Statement& s) {
  const uint64_t sign = uint64_t{1} << (s.type().bits - 1);
  s.emit(lanewise([](uint64_t from, uint64_t to, uint64_t bit) { return (from & bit) | (to & ~bit); }),
         {s[0], s[1], s[2], constant(sign)});
}

void decode_class_test(Statement& s) {
  const Type type = s.type();
  if (s.take("finite")) return s.emit(real(type, []<class T>(T a) { return std::isfinite(a); }));
  if (s.take("infinite")) return s.emit(real(type, []<class T>(T a) { return std::isinf(a); }));
  if (s.take("number")) return s.emit(real(type, []<class T>(T a) { return !std::isnan(a); }));
  if (s.take("notanumber")) return s.emit(real(type, []<class T>(T a) { return std::isnan(a); }));
  s.unknown();
}

Lanewise comparison(Statement& s, Type type) {
  if (s.take("equ")) return real(type, []<class T>(T a, T b) { return !(a < b || a > b); });
  if (s.take("neu")) return real(type, []<class T>(T a, T b) { return a != b; });
  if (s.take("ltu")) return real(type, []<class T>(T a, T b) { return !(a >= b); });
  if (s.take("leu")) return real(type, []<class T>(T a, T b) { return !(a > b); });
  if (s.take("gtu")) return real(type, []<class T>(T a, T b) { return !(a <= b); });
  if (s.take("geu")) return real(type, []<class T>(T a, T b) { return !(a < b); });
  if (s.take("num")) return real(type, []<class T>(T a, T b) { return !std::isunordered(a, b); });
  if (s.take("nan")) return real(type, []<class T>(T a, T b) { return std::isunordered(a, b); });
  return ordered_comparison(s, [&](auto function) { return real(type, function); });
}

void decode_comparison(Statement& s) {
  const Type type = s.type();
  if (type.is_pair) s.unknown();
  const bool flushes = s.take("ftz");
  const auto read = [&](Operand a) {
    if (flushes) a = flush(s, type, a);
    return type.bits == 16 ? widen_to_double(s, type, a) : a;
  };
  emit_predicates(s, comparison(s, type), read(s[1]), read(s[2]));
}

}  // namespace

Decoders real_decoders() {
  return {
      {"add", [](Statement& s) { exact(s, []<class T>(T a, T b) { return a + b; }); }},
      {"sub", [](Statement& s) { exact(s, []<class T>(T a, T b) { return a - b; }); }},
      {"mul", [](Statement& s) { exact(s, []<class T>(T a, T b) { return a * b; }); }},
      {"fma", decode_fma},
      {"mad", decode_fma},
      {"div", decode_division},
      {"neg", [](Statement& s) { exact(s, []<class T>(T a) { return -a; }); }},
      {"abs", [](Statement& s) { exact(s, []<class T>(T a) { return std::abs(a); }); }},
      {"min", decode_extreme<false>},
      {"max", decode_extreme<true>},
      {"copysign", decode_copysign},
      {"rcp", [](Statement& s) { approximable(s, []<class T>(T a) { return 1 / a; }); }},
      {"sqrt", [](Statement& s) { approximable(s, []<class T>(T a) { return std::sqrt(a); }); }},
      {"rsqrt", [](Statement& s) { approximable(s, []<class T>(T a) { return 1 / std::sqrt(a); }); }},
      {"ex2", [](Statement& s) { approximable(s, []<class T>(T a) { return std::exp2(a); }); }},
      {"lg2", [](Statement& s) { approximable(s, []<class T>(T a) { return std::log2(a); }); }},
      {"sin", [](Statement& s) { approximable(s, []<class T>(T a) { return std::sin(a); }); }},
      {"cos", [](Statement& s) { approximable(s, []<class T>(T a) { return std::cos(a); }); }},
      {"tanh", [](Statement& s) { approximable(s, []<class T>(T a) { return std::tanh(a); }); }},
      {"testp", decode_class_test},
      {"setp", decode_comparison},
  };
}

}  // namespace emulator::ptx
