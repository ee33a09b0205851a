#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool {

/// Of the vectors along `dim`, after broadcasting. A length below `eps` counts as that.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8);

/// The p-norm of each row of [..., P, M] less each row of [..., R, M], as [..., P, R], for p from 0 to infinity.
/// For p = 2, a product of matrices in float64 is much quicker, but takes a distance below about 1e-8 sqrt(M) of the
/// rows' lengths for 0. Mode 1 always uses that, and mode 2 never. Mode 0 does past 25 rows, unless the dtype is
/// float64.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2, std::optional<int64_t> compute_mode = {});

}  // namespace spool
