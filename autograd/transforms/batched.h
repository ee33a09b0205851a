#pragma once

#include <spool/autograd/graph/program.h>

namespace spool::detail {

/// Runs the program on `size` examples at once. An input that `is_batched` has them along a new first axis, and so has
/// every output.
Tensors run_on_batch(const Program& program, const Tensors& inputs, const std::vector<bool>& is_batched, int64_t size);

/// The first slice along axis 0, to record a function on. If there is none, zeros of that shape.
Tensor first_example(const Tensor& batch);

}  // namespace spool::detail
