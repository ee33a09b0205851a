// A function of symmetric matrices, given as a function of their eigenvalues.
#pragma once

#include <spool/autograd/functional.h>

namespace spool {

/// V f(values) V', for the eigenvalues and vectors of A's lower triangle. `f` is elementwise, and gets float64 with A's
/// batch axes and one more. It may close over tensors, which get gradients.
///
/// Unlike those through `linalg_eigh`, the derivatives hold at equal eigenvalues. That of order k in A needs the same
/// order of `f`, and n^(k + 1) numbers for a matrix. Past the fourth order it is an error, and from the second, so are
/// more than 2^25 numbers in all.
Tensor linalg_symmetric_function(const Tensor& a, const UnaryFunction& f);

}  // namespace spool
