#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/backends/math/optimizer_formulas.h>

namespace spool::detail::cpu {

void add_arithmetic_kernels(KernelTable& table) {
  add_formulas(table, math::ArithmeticFormulas{});
  add_formulas(table, math::OptimizerFormulas{});
}

}  // namespace spool::detail::cpu
