#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/math/gamma_formulas.h>

namespace spool::detail::gpu {

void add_gamma_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::GammaFormulas{}); }

}  // namespace spool::detail::gpu
