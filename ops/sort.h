// Sorting. It is stable, and NaN is the greatest value.
#pragma once

#include <spool/core/tensor.h>

#include <optional>
#include <string_view>

namespace spool {

/// The values, and the positions that they came from.
std::tuple<Tensor, Tensor> sort(const Tensor& x, int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& x, int64_t dim = -1, bool descending = false);
/// LibTorch's forms with `stable` first.
template <std::same_as<bool> Bool>
std::tuple<Tensor, Tensor> sort(const Tensor& x, Bool /*stable*/, int64_t dim = -1, bool descending = false) {
  return sort(x, dim, descending);
}
template <std::same_as<bool> Bool>
Tensor argsort(const Tensor& x, Bool /*stable*/, int64_t dim = -1, bool descending = false) {
  return argsort(x, dim, descending);
}

/// The first k of those. They are always sorted.
std::tuple<Tensor, Tensor> topk(const Tensor& x, int64_t k, int64_t dim = -1, bool largest = true, bool sorted = true);

/// The lower of two in the middle. NaN wins.
Tensor median(const Tensor& x);
std::tuple<Tensor, Tensor> median(const Tensor& x, int64_t dim, bool keepdim = false);

/// The values at those fractions of the way from the least to the greatest, along `dim` or over all. A vector of
/// fractions gives a new first axis. Between two elements it is "linear", "lower", "higher", "midpoint" or "nearest".
/// NaN wins.
Tensor quantile(const Tensor& x, const TensorOrScalar& q, std::optional<int64_t> dim = {}, bool keepdim = false,
                std::string_view interpolation = "linear");

/// Where each value would go in `sorted`: before its equals, or with `right`, after them. That is one vector, or has a
/// row for each row of the values.
Tensor searchsorted(const Tensor& sorted, const TensorOrScalar& values, bool out_int32 = false, bool right = false);

/// Draws positions along the last axis, with chances in proportion to `weights`. The host waits to check those.
Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement = false);

}  // namespace spool
