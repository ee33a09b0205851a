// Reductions. An empty list of axes means all of them. Sums and products of bools and integers are int64.
#pragma once

#include <spool/core/tensor.h>

#include <optional>
#include <tuple>

namespace spool {

/// Sums are carried in float64, so a float64 mean is infinite where its sum is.
/// `dtype` is what the elements are converted to as they are read, and the dtype of the result.
Tensor sum(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false, std::optional<Dtype> dtype = {});
Tensor sum(const Tensor& x, Dtype dtype);
Tensor mean(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false, std::optional<Dtype> dtype = {});
Tensor mean(const Tensor& x, Dtype dtype);

Tensor prod(const Tensor& x);
Tensor prod(const Tensor& x, int64_t dim, bool keepdim = false);

/// NaN wins. Elements that tie share the gradient.
Tensor amax(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false);
Tensor amin(const Tensor& x, IntArrayRef dims = {}, bool keepdim = false);
Tensor max(const Tensor& x);
Tensor min(const Tensor& x);

/// Where the extreme first occurs; in the flattened tensor if there is no `dim`.
Tensor argmax(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);

/// The values and their indices. The gradient goes to the element that the index names.
std::tuple<Tensor, Tensor> max(const Tensor& x, int64_t dim, bool keepdim = false);
std::tuple<Tensor, Tensor> min(const Tensor& x, int64_t dim, bool keepdim = false);

namespace detail {

AxisMask reduced_axes(const char* op, IntArrayRef dims, const Tensor& x);
Shape reduced_shape(const Shape& shape, AxisMask axes, bool keepdim);

/// The sum over `axes`, laid out as `shape`.
Tensor sum_over(const Tensor& x, AxisMask axes, const Shape& shape, Dtype dtype);

/// Undoes broadcasting: the sum over the axes that `shape` lacks or has as 1.
Tensor sum_to(const Tensor& x, const Shape& shape, Dtype dtype);

/// Repeats the result of a reduction over `axes` along them, to `shape`.
Tensor spread(const Tensor& reduced, AxisMask axes, const Shape& shape);

}  // namespace detail
}  // namespace spool
