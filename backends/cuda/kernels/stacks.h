// What the calls to cuSOLVER and cuBLAS need done to a dense stack of float64 matrices.
#pragma once

#include <spool/backends/cuda/work.h>

namespace spool::detail::gpu {

/// An array on the GPU with the address of each matrix, which is how the batched routines take a stack.
double** member_pointers(Work& work, const View& stack);

/// cuSOLVER's LU can turn a NaN into a zero, and so give a plausible answer. This takes the values that are not finite
/// out of its way, and returns a flag for each matrix that had one.
const int* hide_nonfinite(Work& work, const View& stack);

/// Makes the factors of those matrices NaN. Where `info` reports a zero pivot, it makes all that follows the pivot
/// zero, since not every routine says what it leaves there.
void finish_lu(const Work& work, const View& factors, const View& pivots, const int* had_nonfinite, const int* info);

}  // namespace spool::detail::gpu
