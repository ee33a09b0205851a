#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/gamma_formulas.h>

namespace spool::detail::cpu {

void add_gamma_kernels(KernelTable& table) { add_formulas(table, math::GammaFormulas{}); }

}  // namespace spool::detail::cpu
