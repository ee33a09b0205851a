#pragma once

#include <spool/core/backend.h>

namespace spool::detail::cpu {

/// With the kernels of the best instruction set that this CPU has.
Backend make_backend();

// These are built once, not for each instruction set.
void add_sort_kernels(KernelTable& table);

RowSplit split_rows(KernelId id, const KernelCall& call);

}  // namespace spool::detail::cpu
