// Running totals. Sums and products of bools and integers are int64.
#pragma once

#include <spool/core/tensor.h>

#include <tuple>

namespace spool {

struct ScanOptions {
  bool exclusive = false;  // each result leaves out its own element
  bool reverse = false;    // the scan runs from the end
};

Tensor cumsum(const Tensor& x, int64_t dim, ScanOptions options = {});
Tensor cumprod(const Tensor& x, int64_t dim, ScanOptions options = {});

/// `x` is converted to `dtype` first, and the result has it. A template, so that `{}` still means the options.
template <std::same_as<Dtype> D>
Tensor cumsum(const Tensor& x, int64_t dim, D dtype) {
  return cumsum(x.to(dtype), dim).to(dtype);
}
template <std::same_as<Dtype> D>
Tensor cumprod(const Tensor& x, int64_t dim, D dtype) {
  return cumprod(x.to(dtype), dim).to(dtype);
}

/// The gradient of cumprod, given `g` of the shape of `x`. It never divides, so any number of zeros is fine,
/// and it takes O(n) time and memory at every order.
Tensor cumprod_grad(const Tensor& x, const Tensor& g, int64_t dim, ScanOptions options = {});

/// log(cumsum(exp(x))), over any range.
Tensor logcumsumexp(const Tensor& x, int64_t dim);

/// The extreme so far, and where it last occurred. NaN wins.
std::tuple<Tensor, Tensor> cummax(const Tensor& x, int64_t dim);
std::tuple<Tensor, Tensor> cummin(const Tensor& x, int64_t dim);

/// x[i + 1] - x[i], n times over, after the other two are joined on. Of bools, whether they differ.
Tensor diff(const Tensor& x, int64_t n = 1, int64_t dim = -1, const Tensor& prepend = {}, const Tensor& append = {});

}  // namespace spool
