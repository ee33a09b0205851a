#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/elementary_formulas.h>

namespace spool::detail::cpu {

void add_elementary_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::ElementaryFormulas{}); }

}  // namespace spool::detail::cpu
