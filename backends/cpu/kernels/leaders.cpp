// Where the greatest or least element so far lies, for cummax and cummin.
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/math/lane.h>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kRowsAtOnce = 256;

/// Of `count` neighbouring rows, whose steps lie `pitch` apart.
template <bool Greatest, class T, class Count>
void find_leaders(int64_t* __restrict leaders, const T* x, int64_t steps, int64_t pitch, Count count) {
  T best[kRowsAtOnce];
  int64_t places[kRowsAtOnce];
  for (int64_t i = 0; i < count; ++i) best[i] = x[i], places[i] = 0;
  for (int64_t step = 0; step < steps; ++step, x += pitch, leaders += pitch) {
    for (int64_t i = 0; i < count; ++i) {
      const bool leads = (Greatest ? x[i] >= best[i] : x[i] <= best[i]) | math::is_nan(x[i]);
      best[i] = leads ? x[i] : best[i];
      leaders[i] = places[i] = leads ? step : places[i];
    }
  }
}

template <class T>
void running_leader(const KernelCall& call) {
  const View& x = *call.inputs[0];
  const auto settings = call.attributes.as<Leading>();
  const int64_t steps = x.sizes[settings.axis];
  const int64_t pitch = dense_strides(x.sizes)[settings.axis];
  const int64_t bands = divide_up(pitch, kRowsAtOnce);
  const Partition partition(x.numel / (steps * pitch) * bands, 2 * steps * std::min(pitch, kRowsAtOnce));
  parallel_for(partition, [&](int64_t begin, int64_t end) {
    const auto run = [&](int64_t first, auto count) {
      (settings.is_greatest
           ? find_leaders<true, T, decltype(count)>
           : find_leaders<false, T, decltype(count)>)(reinterpret_cast<int64_t*>(call.outputs[0]->data) + first,
                                                      reinterpret_cast<const T*>(x.data) + first, steps, pitch, count);
    };
    for (int64_t index = begin; index < end; ++index) {
      if (pitch == 1) {
        run(index * steps, std::integral_constant<int64_t, 1>());
      } else {
        const int64_t row = index % bands * kRowsAtOnce;
        run(index / bands * steps * pitch + row, std::min(kRowsAtOnce, pitch - row));
      }
    }
  });
}

}  // namespace

void add_leader_kernels(KernelTable& table) {
  table.add(KernelId::kRunningLeader, kInt64, running_leader<int64_t>);
  table.add(KernelId::kRunningLeader, kFloat32, running_leader<float>);
  table.add(KernelId::kRunningLeader, kFloat64, running_leader<double>);
}

}  // namespace spool::detail::cpu
