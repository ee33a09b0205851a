#include <spool/backends/cuda/kernels/elementwise.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/backends/math/chain_formulas.h>
#include <spool/backends/math/optimizer_formulas.h>

namespace spool::detail::gpu {

void add_arithmetic_kernels(KernelTable& table) {
  math::add_formulas<Elementwise>(table, math::ArithmeticFormulas{});
  math::add_formulas<Elementwise>(table, math::ChainFormulas{});
  math::add_formulas<Elementwise>(table, math::OptimizerFormulas{});
}

}  // namespace spool::detail::gpu
