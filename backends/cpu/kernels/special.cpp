#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/special_formulas.h>

namespace spool::detail::cpu {

void add_special_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::SpecialFormulas{}); }

}  // namespace spool::detail::cpu
