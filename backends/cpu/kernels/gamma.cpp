#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/gamma_formulas.h>

namespace spool::detail::cpu {

void add_gamma_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::GammaFormulas{}); }

}  // namespace spool::detail::cpu
