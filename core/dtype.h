#pragma once

#include <spool/core/half.h>

#include <array>
#include <complex>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

#ifdef __CUDACC__
#define SPOOL_HOST_DEVICE __host__ __device__
#else
#define SPOOL_HOST_DEVICE
#endif

namespace spool {

enum class Dtype : uint8_t { Bool, UInt8, Int32, Int64, Float16, BFloat16, Float32, Float64, Complex64, Complex128 };

inline constexpr Dtype kBool = Dtype::Bool;
inline constexpr Dtype kUInt8 = Dtype::UInt8;
inline constexpr Dtype kInt32 = Dtype::Int32;
inline constexpr Dtype kInt64 = Dtype::Int64;
inline constexpr Dtype kFloat16 = Dtype::Float16;
inline constexpr Dtype kBFloat16 = Dtype::BFloat16;
inline constexpr Dtype kFloat32 = Dtype::Float32;
inline constexpr Dtype kFloat64 = Dtype::Float64;
inline constexpr Dtype kComplex64 = Dtype::Complex64;
inline constexpr Dtype kComplex128 = Dtype::Complex128;

// LibTorch's other spellings.
using ScalarType = Dtype;
inline constexpr Dtype kByte = kUInt8;
inline constexpr Dtype kInt = kInt32;
inline constexpr Dtype kLong = kInt64;
inline constexpr Dtype kHalf = kFloat16;
inline constexpr Dtype kFloat = kFloat32;
inline constexpr Dtype kDouble = kFloat64;
inline constexpr Dtype kU8 = kUInt8, kI32 = kInt32, kI64 = kInt64, kF16 = kFloat16, kF32 = kFloat32, kF64 = kFloat64;
inline constexpr Dtype kComplexFloat = kComplex64;
inline constexpr Dtype kComplexDouble = kComplex128;

/// The narrowest dtype that holds both, as in PyTorch.
Dtype promote_types(Dtype a, Dtype b);

std::ostream& operator<<(std::ostream& out, Dtype dtype);

namespace detail {

inline constexpr std::array kDtypes{kBool,     kUInt8,   kInt32,   kInt64,     kFloat16,
                                    kBFloat16, kFloat32, kFloat64, kComplex64, kComplex128};

constexpr bool is_integral(Dtype dtype) { return dtype <= kInt64; }  // bool too
constexpr bool is_floating(Dtype dtype) { return dtype >= kFloat16 && dtype <= kFloat64; }
constexpr bool is_complex(Dtype dtype) { return dtype >= kComplex64; }
constexpr bool is_half(Dtype dtype) { return dtype == kFloat16 || dtype == kBFloat16; }

/// 0 for bool, 1 for integers, 2 for floats, 3 for complex numbers.
constexpr int category(Dtype dtype) {
  if (is_integral(dtype)) return dtype == kBool ? 0 : 1;
  return is_complex(dtype) ? 3 : 2;
}

constexpr int64_t element_size(Dtype dtype) {
  return int64_t{1} << ((0x4332113200ULL >> (4 * static_cast<int>(dtype))) & 15);  // a log2 in each hex digit
}

constexpr Dtype real_dtype(Dtype dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == kComplex64 ? kFloat32 : kFloat64;
}

/// The dtype that kernels do arithmetic in.
constexpr Dtype compute_dtype(Dtype dtype) {
  if (is_integral(dtype)) return kInt64;
  if (is_complex(dtype)) return kComplex128;
  return dtype == kFloat64 ? kFloat64 : kFloat32;
}

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<std::complex<T>> = true;

template <class T>
constexpr Dtype dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return kBool;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return kUInt8;
  else if constexpr (std::is_same_v<T, int32_t>)
    return kInt32;
  else if constexpr (std::is_same_v<T, Half>)
    return kFloat16;
  else if constexpr (std::is_same_v<T, BFloat16>)
    return kBFloat16;
  else if constexpr (std::is_same_v<T, float>)
    return kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return kFloat64;
  else if constexpr (std::is_same_v<T, std::complex<float>>)
    return kComplex64;
  else if constexpr (std::is_same_v<T, std::complex<double>>)
    return kComplex128;
  else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) == 8, "Spool has no dtype for this type");
    return kInt64;
  }
}

/// Calls `visit(T{})` with the C++ type of `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(Dtype dtype, const Visitor& visit) {
  switch (dtype) {
    case kBool:
      return visit(bool{});
    case kUInt8:
      return visit(uint8_t{});
    case kInt32:
      return visit(int32_t{});
    case kInt64:
      return visit(int64_t{});
    case kFloat16:
      return visit(Half{});
    case kBFloat16:
      return visit(BFloat16{});
    case kFloat32:
      return visit(float{});
    case kFloat64:
      return visit(double{});
    case kComplex64:
      return visit(std::complex<float>{});
    default:
      return visit(std::complex<double>{});
  }
}

/// Defined for every value: a float past the range of int64 saturates, NaN gives 0, and narrower integers wrap.
template <class To, class From>
SPOOL_HOST_DEVICE To convert_arithmetic(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> && std::is_floating_point_v<From>) {
    if (value > From(-0x1p63) && value < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 ? INT64_MAX : (value < 0 ? INT64_MIN : 0));
  } else {
    return static_cast<To>(value);
  }
}

/// The cast between any two element types.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half> || std::is_same_v<From, BFloat16>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<To> && kIsComplex<From>) {
    return To(value);
  } else if constexpr (kIsComplex<From>) {
    return convert<To>(value.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (std::is_arithmetic_v<To>) {
    return convert_arithmetic<To>(value);
  } else {
    return To(static_cast<float>(value));
  }
}

}  // namespace detail
}  // namespace spool
