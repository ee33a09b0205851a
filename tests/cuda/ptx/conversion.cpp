// cvt. A real goes by way of a double, which holds any of them exactly, so it is rounded only once.
#include "formats.h"

#include <limits>

namespace emulator::ptx {
namespace {

constexpr Type kDouble{Type::kFloat, 64};

void set_rounding(Warp& warp, const Instruction& in) { std::fesetround(static_cast<int>(warp[in.operands[0]][0])); }

/// Fills the register with the value's sign, or with zeros.
Lanewise extension(Type type) {
  return integer(type, []<class T>(T a) { return a; });
}

void convert_integer(Statement& s, Type to, Type from) {
  if (s.take("sat")) {
    const Operand value = s.compute(extension(from), {s[1]});
    const auto saturate = []<class T>(uint64_t bits, bool is_signed) {
      using Limits = std::numeric_limits<T>;
      if (is_signed && static_cast<int64_t>(bits) < 0) return static_cast<T>(std::max<int64_t>(bits, Limits::min()));
      return static_cast<T>(std::min<uint64_t>(bits, Limits::max()));
    };
    s.emit(integer(to, saturate), {s[0], value, constant(from.kind == Type::kSigned ? 1 : 0)});
  } else if (to.bits <= from.bits) {
    s.emit(extension(to));
  } else if (to.bits == 64) {
    s.emit(extension(from));
  } else {
    s.emit(extension(to), {s[0], s.compute(extension(from), {s[1]})});
  }
}

void convert_integer_to_real(Statement& s, Type to, Type from) {
  const RoundingScope rounding(s);
  if (to.bits == 32) return s.emit(integer(from, []<class T>(T a) { return static_cast<float>(a); }));
  const Operand wide = s.compute(integer(from, []<class T>(T a) { return static_cast<double>(a); }), {s[1]});
  s.move(s[0], narrow_from_double(s, to, wide));
}

/// It saturates. What a NaN becomes depends on the types.
void emit_real_to_integer(Statement& s, Type to, Type from, Operand whole) {
  s.take("sat");
  const auto saturate = []<class T>(double a, T for_nan) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(a)) return for_nan;
    if (a >= static_cast<double>(Limits::max())) return Limits::max();
    return a <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<T>(a);
  };
  const uint64_t for_nan = from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
  s.emit(integer(to, saturate), {s[0], whole, constant(for_nan)});
}

void convert_real(Statement& s, Type to, Type from) {
  const bool flushes = s.take("ftz");
  const auto read = [&](Operand a) {
    return widen_to_double(s, from, flushes && from.bits == 32 ? flush(s, from, a) : a);
  };
  Operand value = read(s[1]);
  if (const RoundingScope to_whole(s, "i"); to_whole.was_named()) {
    value = s.compute(lanewise([](double a) { return std::nearbyint(a); }), {value});
  }
  if (!to.is_real()) return emit_real_to_integer(s, to, from, value);

  const RoundingScope rounding(s);
  if (to.is_pair) {
    Statement same = s;  // which has the modifiers for the other half
    const Operand low = narrow_from_double(s, to, limit(same, kDouble, read(s[2])));
    return s.move(s[0], pack_pair(s, low, narrow_from_double(s, to, limit(s, kDouble, value))));
  }
  value = narrow_from_double(s, to, limit(s, kDouble, value));
  s.move(s[0], flushes && to.bits == 32 ? flush(s, to, value) : value);
}

}  // namespace

void decode_conversion(Statement& s) {
  const Type to = s.type();
  const Type from = s.type();
  if (to.kind == Type::kTensorFloat) {
    if (!s.take("rna")) s.unknown();  // to nearest, with ties away from zero
    return s.emit(lanewise([](uint32_t a) { return std::isnan(from_bits<float>(a)) ? a : (a + 0x1000) & ~0x1fffU; }));
  }
  if (from.is_real()) return convert_real(s, to, from);
  to.is_real() ? convert_integer_to_real(s, to, from) : convert_integer(s, to, from);
}

Operand widen_to_double(Statement& s, Type from, Operand value) {
  if (from.bits == 64) return value;
  if (from.bits == 32) return s.compute(lanewise([](float a) { return double{a}; }), {value});
  if (from.kind == Type::kBfloat) return s.compute(lanewise([](uint16_t a) { return Bfloat::widen(a); }), {value});
  return s.compute(lanewise([](uint16_t a) { return Half::widen(a); }), {value});
}

Operand narrow_from_double(Statement& s, Type to, Operand value) {
  if (to.bits == 64) return value;
  if (to.bits == 32) return s.compute(lanewise([](double a) { return static_cast<float>(a); }), {value});
  if (to.kind == Type::kBfloat) return s.compute(lanewise([](double a) { return Bfloat::narrow(a); }), {value});
  return s.compute(lanewise([](double a) { return Half::narrow(a); }), {value});
}

Operand flush(Statement& s, Type type, Operand value) {
  const int fraction_bits = type.kind == Type::kBfloat ? 7 : type.bits == 16 ? 10 : type.bits == 32 ? 23 : 52;
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  return s.compute(
      lanewise([](uint64_t a, uint64_t exponent, uint64_t kept) { return (a & exponent) != 0 ? a : a & kept; }),
      {value, constant(sign - (uint64_t{1} << fraction_bits)), constant(sign)});
}

Operand limit(Statement& s, Type type, Operand value) {
  if (s.take("sat")) return s.compute(real(type, []<class T>(T a) { return a > 0 ? std::min<T>(a, 1) : 0; }), {value});
  if (s.take("relu")) return s.compute(real(type, []<class T>(T a) { return a <= 0 ? 0 : a; }), {value});
  return value;
}

Operand pack_pair(Statement& s, Operand low, Operand high) {
  return s.compute(lanewise([](uint16_t a, uint32_t b) { return b << 16 | a; }), {low, high});
}

RoundingScope::RoundingScope(Statement& s, std::string_view suffix) : statement_(s) {
  for (const auto& [name, mode] :
       {std::pair{"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}}) {
    if (!s.take(std::string(name).append(suffix))) continue;
    mode_ = mode;
    was_named_ = true;
  }
  if (mode_ != FE_TONEAREST) s.emit(set_rounding, {constant(mode_)});
}

RoundingScope::~RoundingScope() {
  if (mode_ != FE_TONEAREST) statement_.emit(set_rounding, {constant(FE_TONEAREST)});
}

}  // namespace emulator::ptx
