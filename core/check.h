// Checks of values, as opposed to those of shapes. A graph makes them at each call.
#pragma once

#include <spool/core/tensor.h>

#include <functional>

namespace spool::detail {

using Complaint = std::function<void(const Tensors& values)>;

/// Reads the bools on the host.
bool are_all_true(const Tensor& holds);

/// Unless all of `holds` are true, calls `complain` with `values` and then `holds`. That may read them on the host,
/// call ops and throw, or find that all is well after all.
void check_values(const char* op, const Tensor& holds, const Tensors& values, const Complaint& complain);

}  // namespace spool::detail
