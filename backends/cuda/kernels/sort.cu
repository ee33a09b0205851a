// A merge sort. In each pass, every element finds its own place by a binary search of the neighbouring run.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/math/order.h>

namespace spool::detail::gpu {
namespace {

template <class T>
struct Pass {
  const T* values;
  const int64_t* from;  // null in the first pass, when each element is where it began
  int64_t* to;
  Divisor rows;
  int64_t length, wanted, run, count;
  bool is_descending;
};

template <class T>
SPOOL_KERNEL merge_kernel(SPOOL_SHARED_ARGUMENT Pass<T> pass) {
  for (int64_t item = first_item(); item < pass.count; item += item_stride()) {
    const Divisor::Result at = pass.rows.divide(item);
    const int64_t start = item - at.remainder;
    const auto position_at = [&](int64_t i) { return pass.from != nullptr ? pass.from[start + i] : i; };
    const int64_t own = position_at(at.remainder);
    const int64_t run = at.remainder & -pass.run;
    const int64_t other = run ^ pass.run;
    int64_t low = other;
    for (int64_t high = math::min(other + pass.run, pass.length); low < high;) {
      const int64_t middle = (low + high) / 2;
      const int64_t rival = position_at(middle);
      if (math::precedes(pass.values[start + rival], rival, pass.values[start + own], own, pass.is_descending)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const int64_t place = math::min(run, other) + (at.remainder - run) + (low - other);
    if (place < pass.wanted) pass.to[at.quotient * pass.wanted + place] = own;
  }
}

template <class T>
void argsort(const KernelCall& call) {
  Work work(call);
  const View& x = *call.inputs[0];
  const int64_t length = x.sizes[1];
  auto* const spare = work.scratch<int64_t>(2 * x.numel);
  Pass<T> pass{reinterpret_cast<const T*>(x.data), nullptr, spare, Divisor(length), length, length, 1, x.numel,
               call.attributes.ints[0] != 0};
  for (; 2 * pass.run < length; pass.run *= 2) {
    launch_threads(work, merge_kernel<T>, x.numel, pass);
    pass.from = pass.to;
    pass.to = pass.to == spare ? spare + x.numel : spare;
  }
  pass.to = reinterpret_cast<int64_t*>(call.outputs[0]->data);
  pass.wanted = call.outputs[0]->sizes[1];
  launch_threads(work, merge_kernel<T>, x.numel, pass);
}

}  // namespace

void add_sort_kernels(KernelTable& table) {
  table.add_exactly(KernelId::kArgsort, kFloat64, argsort<double>);
  table.add_exactly(KernelId::kArgsort, kInt64, argsort<int64_t>);
}

}  // namespace spool::detail::gpu
