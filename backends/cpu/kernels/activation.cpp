#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/activation_formulas.h>

namespace spool::detail::cpu {

void add_activation_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::ActivationFormulas{}); }

}  // namespace spool::detail::cpu
