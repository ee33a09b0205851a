#pragma once

#include <spool/core/backend.h>

namespace spool::detail::gpu {

/// One for all the GPUs.
const Backend& backend();

}  // namespace spool::detail::gpu
