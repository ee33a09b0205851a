#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/math/elementary_formulas.h>

namespace spool::detail::gpu {

void add_elementary_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::ElementaryFormulas{}); }

}  // namespace spool::detail::gpu
