// Other shapes for the same elements. The results share them with the input, except where noted.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

/// One size may be -1. Copies if the strides allow no view.
Tensor reshape(const Tensor& x, IntArrayRef sizes);
/// The same, but a copy is an error.
Tensor view(const Tensor& x, IntArrayRef sizes);
/// Copies if the strides allow no view.
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);

Tensor squeeze(const Tensor& x);
Tensor squeeze(const Tensor& x, int64_t dim);
Tensor unsqueeze(const Tensor& x, int64_t dim);

/// Repeats axes of size 1, and adds axes in front. -1 keeps a size.
Tensor expand(const Tensor& x, IntArrayRef sizes);

Tensor permute(const Tensor& x, IntArrayRef dims);
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
/// For at most two axes.
Tensor t(const Tensor& x);

namespace detail {

/// `layout` over the storage of `x`, off the tape.
Tensor make_view(const Tensor& x, View layout);

}  // namespace detail
}  // namespace spool
