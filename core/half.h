// The two 16-bit floats. They are storage formats: arithmetic happens in float.
#pragma once

#include <bit>
#include <cstdint>

namespace spool {

/// IEEE binary16. The conversions have no branches, so loops over them vectorise.
struct Half {
  uint16_t bits;

  Half() = default;
  Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    // Adding 0.5 leaves a denormal's ten bits, rounded by the hardware, at the bottom of the word.
    const uint32_t denormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    const uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    const uint32_t finite = magnitude < 0x38800000U ? denormal : normal;
    bits = static_cast<uint16_t>((magnitude >= 0x47800000U ? special : finite) | ((word >> 16) & 0x8000U));
  }

  operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const auto denormal = std::bit_cast<uint32_t>(std::bit_cast<float>(0x3f000000U + magnitude) - 0.5F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    return std::bit_cast<float>((magnitude < 0x400U ? denormal : normal) | ((bits & 0x8000U) << 16));
  }
};

/// The upper half of a float, rounded to nearest even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
    bits = static_cast<uint16_t>((word & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
  }

  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace spool
