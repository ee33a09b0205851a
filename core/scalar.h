#pragma once

#include <spool/core/dtype.h>

#include <complex>
#include <concepts>
#include <cstdint>
#include <ostream>

namespace spool {

/// A number of any arithmetic type, as an op's argument.
class Scalar {
 public:
  template <std::integral T>
  Scalar(T value)
      : number_(static_cast<double>(value)),
        integer_(static_cast<int64_t>(value)),
        dtype_(std::same_as<T, bool> ? kBool : kInt64) {}
  template <std::floating_point T>
  Scalar(T value) : number_(static_cast<double>(value)), dtype_(kFloat64) {}
  template <class T>
  Scalar(std::complex<T> value) : number_(value), dtype_(kComplex128) {}
  Scalar(Half value) : Scalar(static_cast<float>(value)) {}
  Scalar(BFloat16 value) : Scalar(static_cast<float>(value)) {}

  /// bool, int64, float64 or complex128.
  Dtype dtype() const { return dtype_; }

  template <class T>
  T to() const {
    return detail::is_integral(dtype_) ? detail::convert<T>(integer_) : detail::convert<T>(number_);
  }
  float toFloat() const { return to<float>(); }
  double toDouble() const { return to<double>(); }
  bool toBool() const { return to<bool>(); }
  int toInt() const { return exactly<int>("toInt"); }
  int64_t toLong() const { return exactly<int64_t>("toLong"); }

  /// Whether `to<T>()` only rounds or truncates: it does not wrap, saturate or drop an imaginary part.
  template <class T>
  bool fits() const {
    if (!detail::kIsComplex<T> && !std::same_as<T, bool> && number_.imag() != 0) return false;
    if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      return std::abs(to<long double>() - static_cast<long double>(to<T>())) < 1;
    }
    return true;
  }

  [[noreturn]] void refuse(const char* op) const;

  friend std::ostream& operator<<(std::ostream& out, const Scalar& scalar) {
    if (detail::is_integral(scalar.dtype_)) return out << scalar.integer_;
    return scalar.dtype_ == kFloat64 ? out << scalar.number_.real() : out << scalar.number_;
  }

 private:
  template <class T>
  T exactly(const char* op) const {
    if (!fits<T>()) refuse(op);
    return to<T>();
  }

  std::complex<double> number_;
  int64_t integer_ = 0;
  Dtype dtype_;
};

}  // namespace spool
