// `amounts` has a pair, before and after, for each axis from the last. A negative one cuts.
#pragma once

#include <spool/core/tensor.h>

#include <optional>
#include <string_view>

namespace spool {

/// The mode is "constant", which alone takes a value, "reflect", "replicate" or "circular". Around 1 2 3, the last
/// three give 2 [1 2 3] 2, 1 [1 2 3] 3 and 3 [1 2 3] 1. A reflection is shorter than its axis, and a circle goes round
/// once.
Tensor pad(const Tensor& x, IntArrayRef amounts, std::string_view mode = "constant", std::optional<double> value = {});

Tensor constant_pad_nd(const Tensor& x, IntArrayRef amounts, const Scalar& value = 0);

/// For [N, C, ...] or [C, ...].
Tensor reflection_pad1d(const Tensor& x, IntArrayRef amounts);
Tensor reflection_pad2d(const Tensor& x, IntArrayRef amounts);
Tensor replication_pad1d(const Tensor& x, IntArrayRef amounts);
Tensor replication_pad2d(const Tensor& x, IntArrayRef amounts);

}  // namespace spool
