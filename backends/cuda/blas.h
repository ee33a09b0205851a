#pragma once

#include <spool/backends/cuda/work.h>

namespace spool::detail::gpu {

/// Whether cuBLAS can do the product: the dtype is floating, and the sizes fit its 32-bit arguments.
bool blas_takes(const View& out, const View& a);

/// Makes the handle that the first product on that queue would.
void start_blas(Queue& queue);

/// out = a b, plus the bias if there is one. `out` is dense, and has the batch shape of a and b.
void blas_product(Work& work, const View& out, const View& a, const View& b, const View* bias);

}  // namespace spool::detail::gpu
