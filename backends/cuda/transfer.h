#pragma once

#include <spool/core/view.h>

namespace spool::detail::gpu {

/// Copies dense elements to a GPU, from one, or between two. Only a copy to the host waits.
void transfer(const View& to, const View& from);

}  // namespace spool::detail::gpu
