#pragma once

#include <spool/core/view.h>

namespace spool::detail {

/// A hash of all the elements of a view on the CPU, at about the speed of reading them. It is never 0.
uint32_t fingerprint(const View& view);

}  // namespace spool::detail
