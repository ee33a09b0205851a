#pragma once

#include <spool/core/backend.h>

namespace spool::detail::cpu {

RowSplit split_rows(KernelId id, const KernelCall& call);

}  // namespace spool::detail::cpu
