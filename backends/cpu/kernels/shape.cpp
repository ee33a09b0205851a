#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/shape_formulas.h>

namespace spool::detail::cpu {

void add_shape_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::ShapeFormulas{}); }

}  // namespace spool::detail::cpu
