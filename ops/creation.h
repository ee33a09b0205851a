// New tensors. They have the default dtype unless the options or the arguments say otherwise.
#pragma once

#include <spool/core/tensor.h>

#include <functional>
#include <initializer_list>
#include <vector>

namespace spool {

/// The elements are not set.
Tensor empty(IntArrayRef sizes, const TensorOptions& options = {});
Tensor zeros(IntArrayRef sizes, const TensorOptions& options = {});
Tensor ones(IntArrayRef sizes, const TensorOptions& options = {});
/// An integer value gives int64, and a bool gives bool.
Tensor full(IntArrayRef sizes, const Scalar& value, const TensorOptions& options = {});

/// With the shape of `x`, and by default its dtype and device.
Tensor empty_like(const Tensor& x, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
Tensor full_like(const Tensor& x, const Scalar& value, const TensorOptions& options = {});

/// Up to `end`, which is left out. Integer arguments give int64.
Tensor arange(const Scalar& end, const TensorOptions& options = {});
Tensor arange(const Scalar& start, const Scalar& end, const TensorOptions& options = {});
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options = {});

/// Both ends are included.
Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options = {});

Tensor eye(int64_t n, const TensorOptions& options = {});
Tensor eye(int64_t rows, int64_t columns, const TensorOptions& options = {});

/// A tensor over the caller's memory. Without a deleter it borrows, and the memory must outlive it, its views
/// and any graph that uses it. Strides are in elements, and not negative. With no dtype, it is float32.
Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options = {});
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const TensorOptions& options = {});
Tensor from_blob(void* data, IntArrayRef sizes, std::function<void(void*)> deleter, const TensorOptions& options = {});
Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, std::function<void(void*)> deleter,
                 const TensorOptions& options = {});

namespace detail {

/// A number, or nested braces of numbers.
struct Literal {
  template <std::convertible_to<Scalar> T>
  Literal(T value) : values{Scalar(value)} {}
  Literal(std::initializer_list<Literal> rows);

  Shape shape;
  std::vector<Scalar> values;
};

/// A copy of `count` elements of dtype `stored`.
Tensor tensor_from_array(const void* data, size_t count, Dtype stored, const TensorOptions& options);

/// Applies `requires_grad`, which has to wait until the elements are written.
Tensor finish(Tensor tensor, const TensorOptions& options);

}  // namespace detail

/// `tensor({{1, 2}, {3, 4}})` or `tensor(2.5)`. Integers give int64, and floats the default dtype.
Tensor tensor(const detail::Literal& values, const TensorOptions& options = {});

/// Integers give int64, and other numbers keep their type.
template <class T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    return detail::tensor_from_array(bytes.data(), bytes.size(), kBool, options);
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, int64_t>) {
    return tensor(std::vector<int64_t>(values.begin(), values.end()), options);
  } else {
    return detail::tensor_from_array(values.data(), values.size(), detail::dtype_of<T>(), options);
  }
}

}  // namespace spool
