// Running sums and products. Bools and integers give int64.
#pragma once

#include <spool/core/tensor.h>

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

}  // namespace spool
