// A chain of elementwise formulas becomes one kernel, which NVRTC compiles when the chain first runs. The values
// between its links stay in registers. Where there is no NVRTC, nothing is chained.
#pragma once

#include <spool/core/backend.h>

namespace spool::detail::gpu {

bool can_chain(KernelId id, Dtype dtype);
/// A plan runs its kernels plainly before it makes a graph of them, so nothing is compiled under a capture.
void run_chain(const KernelChain& chain, const KernelCall& call);

}  // namespace spool::detail::gpu
