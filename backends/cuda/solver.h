#pragma once

#include <spool/core/backend.h>

namespace spool::detail::gpu {

/// The factorisations, on cuSOLVER.
void add_solver_kernels(KernelTable& table);

}  // namespace spool::detail::gpu
