#pragma once

#include <spool/core/tensor.h>

#include <optional>

namespace spool {

/// Of the vectors along `dim`, after broadcasting. A length below `eps` counts as that.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim = 1, double eps = 1e-8);

}  // namespace spool
