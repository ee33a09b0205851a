// The formats of reals, and the steps that round to them.
#pragma once

#include "statement.h"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace emulator::ptx {

/// A 16-bit float with so many bits of fraction.
template <int FractionBits>
struct ShortFloat {
  static constexpr int kBias = (1 << (14 - FractionBits)) - 1;
  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kInfinity = (2 * kBias + 1) << FractionBits;

  static double widen(uint16_t bits) {
    const uint32_t size = bits & ~kSign;
    const int field = std::max<int>(size >> FractionBits, 1);  // subnormals have the scale of the least normals
    double value = (size - ((field - 1) << FractionBits)) * power_of_two(field - kBias - FractionBits);
    if (size >= kInfinity) value = size == kInfinity ? INFINITY : NAN;
    return (bits & kSign) != 0 ? -value : value;
  }

  /// In the current rounding mode.
  static uint16_t narrow(double x) {
    if (std::isnan(x)) return 0x7fff;
    const uint32_t sign = std::signbit(x) ? kSign : 0;
    if (std::isinf(x)) return sign | kInfinity;
    const int exponent = std::clamp(static_cast<int>(to_bits(std::abs(x)) >> 52) - 1023, 1 - kBias, kBias);
    const double units = std::abs(std::nearbyint(x * power_of_two(FractionBits - exponent)));
    const double size = ((exponent + kBias - 1) << FractionBits) + units;  // the leading 1 carries into the exponent
    if (size < kInfinity) return sign | static_cast<uint32_t>(size);
    const int mode = std::fegetround();
    return sign | (mode == FE_TONEAREST || mode == (x < 0 ? FE_DOWNWARD : FE_UPWARD) ? kInfinity : kInfinity - 1);
  }

 private:
  static double power_of_two(int exponent) { return from_bits<double>(static_cast<uint64_t>(exponent + 1023) << 52); }
};
using Half = ShortFloat<10>;
using Bfloat = ShortFloat<7>;

/// These emit a step, and return the register that has its result.
Operand widen_to_double(Statement& s, Type from, Operand value);
Operand narrow_from_double(Statement& s, Type to, Operand value);
/// For .ftz: a subnormal becomes zero.
Operand flush(Statement& s, Type type, Operand value);
/// Takes .sat or .relu, and limits a float or a double as it says.
Operand limit(Statement& s, Type type, Operand value);
Operand pack_pair(Statement& s, Operand low, Operand high);

/// Takes .rn, .rz, .rm or .rp, or the same with `suffix`. What is emitted while it lives rounds in that way.
class RoundingScope {
 public:
  explicit RoundingScope(Statement& s, std::string_view suffix = "");
  ~RoundingScope();
  RoundingScope(const RoundingScope&) = delete;
  RoundingScope& operator=(const RoundingScope&) = delete;

  bool was_named() const { return was_named_; }

 private:
  Statement& statement_;
  int mode_ = FE_TONEAREST;
  bool was_named_ = false;
};

}  // namespace emulator::ptx
