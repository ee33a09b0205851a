#pragma once

#include <spool/core/backend.h>

namespace spool::detail::cpu {

/// With the kernels of the best instruction set that this CPU has.
Backend make_backend();

}  // namespace spool::detail::cpu
