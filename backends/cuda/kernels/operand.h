// Elements of any dtype, to and from the four types that kernels compute in: int64, float, double and Complex.
#pragma once

#include <spool/backends/cuda/kernels/launch.h>
#include <spool/backends/math/lane.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace spool::detail::gpu {

using math::Complex;
using math::Wide;

template <class T>
inline constexpr Dtype kDtypeOf = dtype_of<T>();
template <>
inline constexpr Dtype kDtypeOf<Complex> = kComplex128;

/// As detail::convert.
template <class To, class From>
SPOOL_DEVICE To cast(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (std::same_as<From, Complex> && std::same_as<To, bool>) {
    return value != Complex();
  } else if constexpr (std::same_as<From, Complex>) {
    return cast<To>(value.real());
  } else if constexpr (std::same_as<To, Complex>) {
    return Complex(static_cast<double>(value));
  } else {
    return convert_arithmetic<To>(value);
  }
}

SPOOL_DEVICE bool is_16_bit_float(Dtype dtype) { return dtype == kFloat16 || dtype == kBFloat16; }

SPOOL_DEVICE float from_16_bits(uint16_t bits, Dtype dtype) {
  if (dtype == kBFloat16) return math::from_bits<float>(uint32_t{bits} << 16);
  return __half2float(__half(__half_raw{bits}));
}

SPOOL_DEVICE uint16_t to_16_bits(float value, Dtype dtype) {
  return dtype == kBFloat16 ? __nv_bfloat16_raw(__float2bfloat16_rn(value)).x : __half_raw(__float2half_rn(value)).x;
}

template <class S>
SPOOL_DEVICE S& stored(std::byte* at, int i = 0) {
  return reinterpret_cast<S*>(at)[i];
}

/// A complex number moves in two parts, since a view of pairs of reals is aligned only for those.
template <class T>
SPOOL_APART T read_any(std::byte* at, Dtype dtype) {
  switch (dtype) {
    case kBool:
      return cast<T>(stored<uint8_t>(at) != 0);
    case kUInt8:
      return cast<T>(stored<uint8_t>(at));
    case kInt32:
      return cast<T>(stored<int32_t>(at));
    case kInt64:
      return cast<T>(stored<int64_t>(at));
    case kFloat16:
    case kBFloat16:
      return cast<T>(from_16_bits(stored<uint16_t>(at), dtype));
    case kFloat32:
      return cast<T>(stored<float>(at));
    case kFloat64:
      return cast<T>(stored<double>(at));
    case kComplex64:
      return cast<T>(Complex(stored<float>(at), stored<float>(at, 1)));
    default:
      return cast<T>(Complex(stored<double>(at), stored<double>(at, 1)));
  }
}

template <class T>
SPOOL_APART void write_any(std::byte* at, Dtype dtype, T value) {
  switch (dtype) {
    case kBool:
      stored<bool>(at) = cast<bool>(value);
      break;
    case kUInt8:
      stored<uint8_t>(at) = cast<uint8_t>(value);
      break;
    case kInt32:
      stored<int32_t>(at) = cast<int32_t>(value);
      break;
    case kInt64:
      stored<int64_t>(at) = cast<int64_t>(value);
      break;
    case kFloat16:
    case kBFloat16:
      stored<uint16_t>(at) = to_16_bits(cast<float>(value), dtype);
      break;
    case kComplex64:
      stored<float>(at, 1) = cast<float>(cast<Complex>(value).imag());
      [[fallthrough]];
    case kFloat32:
      stored<float>(at) = cast<float>(value);
      break;
    case kComplex128:
      stored<double>(at, 1) = cast<Complex>(value).imag();
      [[fallthrough]];
    default:
      stored<double>(at) = cast<double>(value);
  }
}

/// A tensor that a kernel reads or writes as T. A number on the CPU travels in the kernel's arguments instead.
template <class T>
struct Operand {
  std::byte* data = nullptr;  // null for such a number, and for an output that is not wanted
  Dtype dtype = kDtypeOf<T>;
  T number{};

  Operand() = default;
  explicit Operand(const View* view) {
    if (view == nullptr) return;
    if (view->device.is_cuda()) {
      data = view->data;
      dtype = view->dtype;
      return;
    }
    using Host = std::conditional_t<std::same_as<T, Complex>, std::complex<double>, T>;
    const Host value =
        visit_dtype(view->dtype, [&]<class S>(S) { return convert<Host>(*reinterpret_cast<S*>(view->data)); });
    if constexpr (std::same_as<T, Complex>) {
      number = {value.real(), value.imag()};
    } else {
      number = value;
    }
  }

  SPOOL_DEVICE bool is_native() const { return !std::same_as<T, Complex> && dtype == kDtypeOf<T>; }

  SPOOL_DEVICE T read(int64_t offset) const {
    if (data == nullptr) return number;
    if (is_native()) return stored<T>(data + offset);
    if (std::same_as<T, float> && is_16_bit_float(dtype))
      return cast<T>(from_16_bits(stored<uint16_t>(data + offset), dtype));
    return read_any<T>(data + offset, dtype);
  }

  SPOOL_DEVICE void write(int64_t offset, T value) const {
    if (data == nullptr) return;
    if (is_native()) {
      stored<T>(data + offset) = value;
    } else if (std::same_as<T, float> && is_16_bit_float(dtype)) {
      stored<uint16_t>(data + offset) = to_16_bits(cast<float>(value), dtype);
    } else {
      write_any(data + offset, dtype, value);
    }
  }
};

/// What one instruction loads or stores.
template <class S, int N = 16 / sizeof(S)>
struct alignas(N * sizeof(S) < 16 ? N * sizeof(S) : 16) Pack {
  static constexpr int kSize = N;
  S values[N];
};

template <class T, class S>
SPOOL_DEVICE T unpack(S value, [[maybe_unused]] Dtype dtype) {
  if constexpr (std::same_as<S, T>) {
    return value;
  } else {
    return from_16_bits(value, dtype);
  }
}

template <class S, class T>
SPOOL_DEVICE S pack(T value, [[maybe_unused]] Dtype dtype) {
  if constexpr (std::same_as<S, T>) {
    return value;
  } else {
    return to_16_bits(value, dtype);
  }
}

SPOOL_INLINE bool is_pack_aligned(const std::byte* at) { return reinterpret_cast<uintptr_t>(at) % 16 == 0; }

/// Calls `visit(T{})` with the type that `dtype` is computed in.
template <class Visit>
void visit_computed(Dtype dtype, const Visit& visit) {
  if (is_integral(dtype)) return visit(int64_t{});
  if (is_complex(dtype)) return visit(Complex{});
  return dtype == kFloat64 ? visit(double{}) : visit(float{});
}

}  // namespace spool::detail::gpu
