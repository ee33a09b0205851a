#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/math/special_formulas.h>

namespace spool::detail::gpu {

void add_special_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::SpecialFormulas{}); }

}  // namespace spool::detail::gpu
