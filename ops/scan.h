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

/// The gradient of cumprod, given `g` of the shape of `x`. It never divides, so any number of zeros is fine,
/// and it takes O(n) time and memory at every order.
Tensor cumprod_grad(const Tensor& x, const Tensor& g, int64_t dim, ScanOptions options = {});

}  // namespace spool
