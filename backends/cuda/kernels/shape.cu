#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/math/shape_formulas.h>

namespace spool::detail::gpu {

void add_shape_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::ShapeFormulas{}); }

}  // namespace spool::detail::gpu
