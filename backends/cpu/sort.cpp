#include <spool/backends/cpu/backend.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/math/order.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

template <class T>
void argsort(const KernelCall& call) {
  struct Item {
    T value;
    int64_t position;
  };
  const View& x = *call.inputs[0];
  const int64_t length = x.sizes[1];
  const int64_t wanted = call.outputs[0]->sizes[1];
  const auto order = [is_descending = bool{call.attributes.as<Sorting>().descending}](const Item& a, const Item& b) {
    return math::precedes(a.value, a.position, b.value, b.position, is_descending);
  };
  parallel_for(Partition(x.sizes[0], 32 * length), [&](int64_t begin, int64_t end) {
    const Scratch<Item> items(length);
    for (int64_t row = begin; row < end; ++row) {
      visit_dtype(x.dtype, [&]<class S>(S) {
        const S* const keys = reinterpret_cast<const S*>(x.data) + row * length;
        for (int64_t i = 0; i < length; ++i) items[i] = {convert<T>(keys[i]), i};
      });
      std::nth_element(items.data(), items.data() + wanted, items.data() + length, order);
      std::sort(items.data(), items.data() + wanted, order);
      for (int64_t i = 0; i < wanted; ++i)
        reinterpret_cast<int64_t*>(call.outputs[0]->data)[row * wanted + i] = items[i].position;
    }
  });
}

}  // namespace

void add_sort_kernels(KernelTable& table) {
  table.add(KernelId::kArgsort, kFloat32, argsort<double>);
  table.add(KernelId::kArgsort, kFloat64, argsort<double>);
  table.add(KernelId::kArgsort, kInt64, argsort<int64_t>);
}

}  // namespace spool::detail::cpu
