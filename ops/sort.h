// Sorting. It is stable, and NaN is the greatest value.
#pragma once

#include <spool/core/tensor.h>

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

/// Draws positions along the last axis, with chances in proportion to `weights`. The host waits to check those.
Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement = false);

}  // namespace spool
