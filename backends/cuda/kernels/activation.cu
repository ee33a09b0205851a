#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/math/activation_formulas.h>

namespace spool::detail::gpu {

void add_activation_kernels(KernelTable& table) { math::add_formulas<Elementwise>(table, math::ActivationFormulas{}); }

}  // namespace spool::detail::gpu
