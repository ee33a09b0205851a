#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/backends/math/chain_formulas.h>
#include <spool/backends/math/optimizer_formulas.h>

namespace spool::detail::cpu {
namespace {

using Bytes = int8_t __attribute__((vector_size(math::kVectorBytes)));

/// Masks are joined a vector at a time, where a formula would take each as an int64.
template <class Join>
void join_bools(const KernelCall& call) {
  const auto run = [](const void* /*function*/, const Arrays& arrays, int64_t count) {
    const Arrays own = arrays;
    for (int64_t i = 0; i < count; i += math::kVectorBytes) {
      Bytes a;
      Bytes b;
      std::memcpy(&a, own.data[1] + (i & own.masks[1]), sizeof a);
      std::memcpy(&b, own.data[2] + (i & own.masks[2]), sizeof b);
      const Bytes joined = Join{}(a != 0, b != 0) & 1;
      std::memcpy(own.data[0] + i, &joined, sizeof joined);
    }
  };
  run_elementwise(call, {run, nullptr, kBool, math::kVectorBytes, math::kCheap});
}

}  // namespace

void add_arithmetic_kernels(KernelTable& table) {
  math::add_formulas<Elementwise>(table, math::ArithmeticFormulas{});
  math::add_formulas<Elementwise>(table, math::ChainFormulas{});
  math::add_formulas<Elementwise>(table, math::OptimizerFormulas{});
  table.add_exactly(KernelId::kMinimum, kBool, join_bools<std::bit_and<>>);
  table.add_exactly(KernelId::kMaximum, kBool, join_bools<std::bit_or<>>);
  table.add_exactly(KernelId::kEq, kBool, join_bools<std::equal_to<>>);
  table.add_exactly(KernelId::kNe, kBool, join_bools<std::not_equal_to<>>);
}

}  // namespace spool::detail::cpu
