#pragma once

#include <spool/core/tensor.h>

#include <map>
#include <string>

namespace spool {

/// Tensors by name.
using StateDict = std::map<std::string, Tensor>;

}  // namespace spool
