// Integer arithmetic, comparisons and operations on bits. Where the low bits of a result depend only on the low bits
// of the inputs, one 64-bit function serves every type.
#include "comparison.h"

#include <algorithm>
#include <limits>

namespace emulator::ptx {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
constexpr uint32_t kBitsOf = 8 * sizeof(T);
template <class T>
using Unsigned = std::make_unsigned_t<T>;

/// The lowest `count` bits.
uint64_t ones(uint32_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

Type integer_type(Statement& s) {
  const Type type = s.type();
  if (type.is_real()) s.unknown();
  return type;
}

template <class F>
void for_any_type(Statement& s, F function) {
  integer_type(s);
  s.emit(lanewise(function));
}

template <class F>
void for_its_type(Statement& s, F function) {
  s.emit(integer(integer_type(s), function));
}

Lanewise product(Statement& s, Type type) {
  if (s.take("lo")) return lanewise([](uint64_t a, uint64_t b) { return a * b; });
  if (s.take("wide")) return integer(type, []<class T>(T a, T b) { return to_bits(a) * to_bits(b); });
  if (!s.take("hi")) s.unknown();
  return integer(type, []<class T>(T a, T b) {
    using Wide = std::conditional_t<std::is_signed_v<T>, Int128, Uint128>;
    return static_cast<T>(Wide{a} * b >> kBitsOf<T>);
  });
}

/// Operands: the result, the carry out, a, b and the carry in. In a difference the carries are borrows.
template <class T, bool Subtracts>
void add_with_carry(Warp& warp, const Instruction& in) {
  for (const int lane : EachLane{warp.active()}) {
    const Uint128 a = from_bits<T>(warp[in.operands[2]][lane]);
    const Uint128 b = Uint128{from_bits<T>(warp[in.operands[3]][lane])} + (warp[in.operands[4]][lane] & 1);
    const Uint128 total = Subtracts ? a - b : a + b;
    warp.result(in.operands[0])[lane] = static_cast<T>(total);
    warp.result(in.operands[1])[lane] = static_cast<uint64_t>(total >> kBitsOf<T>);
  }
}

/// The last step of add, sub and mad, and of addc, subc and madc, which take a carry.
template <bool Subtracts>
void emit_sum(Statement& s, Type type, Operand a, Operand b) {
  const bool takes_carry = s.opcode.ends_with('c');
  const bool gives_carry = s.take("cc");
  if (takes_carry || gives_carry) {
    s.emit(type.bits == 32 ? add_with_carry<uint32_t, Subtracts> : add_with_carry<uint64_t, Subtracts>,
           {s[0], gives_carry ? kCarry : kDiscarded, a, b, takes_carry ? kCarry : constant(0)});
  } else {
    s.emit(lanewise([](uint64_t x, uint64_t y) { return Subtracts ? x - y : x + y; }), {s[0], a, b});
  }
}

template <bool Subtracts>
void decode_sum(Statement& s) {
  emit_sum<Subtracts>(s, integer_type(s), s[1], s[2]);
}

void decode_multiply_add(Statement& s) {
  const Type type = integer_type(s);
  emit_sum<false>(s, type, s.compute(product(s, type), {s[1], s[2]}), s[3]);
}

// PTX leaves the result of a division by zero open.
constexpr auto kQuotient = []<class T>(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return static_cast<T>(std::is_signed_v<T> && b == static_cast<T>(-1) ? -to_bits(a) : a / b);
};
constexpr auto kRemainder = []<class T>(T a, T b) { return to_bits(a) - to_bits(kQuotient(a, b)) * to_bits(b); };

constexpr auto kShiftRight = []<class T>(T a, uint32_t count) {
  return static_cast<T>(count < kBitsOf<T> ? a >> count : a >> (kBitsOf<T> - 1) >> 1);
};

/// Shifts the 64 bits of two registers, and keeps half.
void decode_funnel_shift(Statement& s) {
  integer_type(s);
  const Operand count =
      s.compute(s.take_any({"clamp", "wrap"}) == "clamp" ? lanewise([](uint32_t a) { return std::min(a, 32U); })
                                                         : lanewise([](uint32_t a) { return a % 32; }),
                {s[3]});
  s.emit(s.take_any({"l", "r"}) == "l"
             ? lanewise([](uint32_t low, uint64_t high, uint32_t by) { return (high << 32 | low) << by >> 32; })
             : lanewise([](uint32_t low, uint64_t high, uint32_t by) { return (high << 32 | low) >> by; }),
         {s[0], s[1], s[2], count});
}

constexpr auto kExtractField = []<class T>(T a, uint8_t start, uint8_t length) {
  const uint64_t field = to_bits(kShiftRight(a, start)) & ones(length);
  const bool is_negative = std::is_signed_v<T> && length != 0 && (field >> (std::min<int>(length, 64) - 1) & 1) != 0;
  return is_negative ? field | ~ones(length) : field;
};

constexpr auto kInsertField = [](uint64_t field, uint64_t into, uint8_t start, uint8_t length) {
  if (start >= 64) return into;
  const uint64_t mask = ones(length) << start;
  return (into & ~mask) | (field << start & mask);
};

/// The place of the highest bit that is no sign bit, or -1.
void decode_find_bit(Statement& s) {
  const Type type = integer_type(s);
  const Operand place = s.compute(
      integer(type, []<class T>(T a) { return static_cast<int>(std::bit_width(to_bits(a < T{} ? ~a : a))) - 1; }),
      {s[1]});
  if (!s.take("shiftamt")) return s.move(s[0], place);
  s.emit(lanewise([](int found, int bits) { return found < 0 ? found : bits - 1 - found; }),
         {s[0], place, constant(type.bits)});
}

constexpr auto kReverseBits = []<class T>(T a) {
  uint64_t reversed = 0;
  for (uint32_t bit = 0; bit < kBitsOf<T>; ++bit) reversed = reversed << 1 | (to_bits(a) >> bit & 1);
  return reversed;
};

/// Each four bits of `choices` pick one of eight bytes, or its sign.
constexpr auto kPermuteBytes = [](uint32_t low, uint64_t high, uint32_t choices) {
  uint32_t result = 0;
  for (int k = 0; k < 4; ++k, choices >>= 4) {
    const auto byte = static_cast<int8_t>((high << 32 | low) >> 8 * (choices & 7));
    result |= uint32_t{static_cast<uint8_t>((choices & 8) != 0 ? byte >> 7 : byte)} << 8 * k;
  }
  return result;
};

constexpr auto kLookUpLogic = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((table >> row & 1) != 0)
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
};

void decode_bit_mask(Statement& s) {
  if (!s.take("clamp")) s.unknown();
  for_any_type(s, [](uint32_t start, uint32_t length) { return start < 32 ? ones(length) << start : 0; });
}

void decode_comparison(Statement& s) {
  const Type type = integer_type(s);
  const auto choose = [&](auto function) { return integer(type, function); };
  emit_predicates(s, ordered_comparison(s, choose), s[1], s[2]);
}

}  // namespace

Decoders integer_decoders() {
  using Bits = uint64_t;
  return {
      {"add", decode_sum<false>},
      {"addc", decode_sum<false>},
      {"sub", decode_sum<true>},
      {"subc", decode_sum<true>},
      {"mad", decode_multiply_add},
      {"madc", decode_multiply_add},
      {"mul", [](Statement& s) { s.emit(product(s, integer_type(s))); }},
      {"div", [](Statement& s) { for_its_type(s, kQuotient); }},
      {"rem", [](Statement& s) { for_its_type(s, kRemainder); }},
      {"neg", [](Statement& s) { for_any_type(s, [](Bits a) { return -a; }); }},
      {"abs", [](Statement& s) { for_its_type(s, []<class T>(T a) { return a < T{} ? -to_bits(a) : to_bits(a); }); }},
      {"min", [](Statement& s) { for_its_type(s, []<class T>(T a, T b) { return a < b ? a : b; }); }},
      {"max", [](Statement& s) { for_its_type(s, []<class T>(T a, T b) { return a > b ? a : b; }); }},
      {"setp", decode_comparison},
      {"and", [](Statement& s) { for_any_type(s, [](Bits a, Bits b) { return a & b; }); }},
      {"or", [](Statement& s) { for_any_type(s, [](Bits a, Bits b) { return a | b; }); }},
      {"xor", [](Statement& s) { for_any_type(s, [](Bits a, Bits b) { return a ^ b; }); }},
      {"not", [](Statement& s) { for_any_type(s, [](Bits a) { return ~a; }); }},
      {"lop3", [](Statement& s) { for_any_type(s, kLookUpLogic); }},
      {"shl",
       [](Statement& s) { for_any_type(s, [](Bits a, uint32_t count) { return count < 64 ? a << count : 0; }); }},
      {"shr", [](Statement& s) { for_its_type(s, kShiftRight); }},
      {"shf", decode_funnel_shift},
      {"popc", [](Statement& s) { for_its_type(s, []<class T>(T a) { return std::popcount<Unsigned<T>>(a); }); }},
      {"clz", [](Statement& s) { for_its_type(s, []<class T>(T a) { return std::countl_zero<Unsigned<T>>(a); }); }},
      {"bfind", decode_find_bit},
      {"brev", [](Statement& s) { for_its_type(s, kReverseBits); }},
      {"bfe", [](Statement& s) { for_its_type(s, kExtractField); }},
      {"bfi", [](Statement& s) { for_any_type(s, kInsertField); }},
      {"bmsk", decode_bit_mask},
      {"prmt", [](Statement& s) { for_any_type(s, kPermuteBytes); }},
  };
}

}  // namespace emulator::ptx
