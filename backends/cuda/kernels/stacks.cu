#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/stacks.h>

#include <cmath>

namespace spool::detail::gpu {
namespace {

double* elements_of(const View& stack) { return reinterpret_cast<double*>(stack.data); }

SPOOL_KERNEL pointers_kernel(double** pointers, int64_t members, double* first, int64_t stride) {
  for (int64_t member = first_item(); member < members; member += item_stride())
    pointers[member] = first + member * stride;
}

SPOOL_KERNEL hide_nonfinite_kernel(double* elements, int64_t count, Divisor per_member, int* flags) {
  for (int64_t item = first_item(); item < count; item += item_stride()) {
    if (isfinite(elements[item])) continue;
    elements[item] = 0;
    flags[per_member.divide(item).quotient] = 1;
  }
}

SPOOL_KERNEL finish_lu_kernel(double* elements, int64_t count, Divisor order, int32_t* pivots, const int* had_nonfinite,
                              const int* info) {
  for (int64_t item = first_item(); item < count; item += item_stride()) {
    const auto [line, row] = order.divide(item);
    const auto [member, column] = order.divide(line);
    const bool is_lost = had_nonfinite[member] != 0;
    const int zero_pivot = info[member] - 1;
    if (!is_lost && (zero_pivot < 0 || row < zero_pivot || column < zero_pivot)) continue;
    elements[item] = is_lost ? NAN : 0;
    if (row == column) pivots[line] = static_cast<int32_t>(row + 1);
  }
}

}  // namespace

double** member_pointers(Work& work, const View& stack) {
  const int64_t members = stack.sizes[0];
  auto* const pointers = work.scratch<double*>(members);
  launch_threads(work, pointers_kernel, members, pointers, members, elements_of(stack), stack.strides[0]);
  return pointers;
}

const int* hide_nonfinite(Work& work, const View& stack) {
  const int64_t members = stack.sizes[0];
  auto* const flags = work.scratch<int>(members);
  work.zero(flags, members * int64_t{sizeof(int)});
  launch_threads(work, hide_nonfinite_kernel, stack.numel, elements_of(stack), stack.numel,
                 Divisor(stack.numel / members), flags);
  return flags;
}

void finish_lu(const Work& work, const View& factors, const View& pivots, const int* had_nonfinite, const int* info) {
  launch_threads(work, finish_lu_kernel, factors.numel, elements_of(factors), factors.numel, Divisor(factors.sizes[1]),
                 reinterpret_cast<int32_t*>(pivots.data), had_nonfinite, info);
}

}  // namespace spool::detail::gpu
