#pragma once

#include <spool/backends/cuda/work.h>

namespace spool::detail::gpu {

/// Whether cuBLAS can do the product: the dtype is floating, and the sizes fit its 32-bit arguments.
bool blas_takes(const View& out, const View& a);

/// Makes the handle that the first product on that queue would.
void start_blas(Queue& queue);

/// out = a b, or out += a b. `out` is dense, and all three have one batch shape.
void blas_product(Work& work, const View& out, const View& a, const View& b, bool accumulate);

}  // namespace spool::detail::gpu
