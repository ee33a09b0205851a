#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/rows.h>

namespace spool::detail::cpu {
namespace {

/// Only the elements before the first gradient that is not a final zero keep a mark, and only those after the first
/// that is not finite may have absorbed it.
template <class T>
void scan_zeros(const KernelCall& call) {
  const auto settings = call.attributes.as<ScanZeros>();
  const bool sets_marks = settings.sets_marks;
  for_each_row(call, [&](int64_t at, int64_t length) {
    T* out = elements_of<T>(call.outputs[0]) + at;
    const T* result = elements_of<T>(call.inputs[0]) + at;
    const T* g = elements_of<T>(call.inputs[1]) + at;
    LaneOf<T> probe{};  // NaN if any gradient is not finite
    for (int64_t i = 0; i < length; i += kWidth<LaneOf<T>>) {
      const LaneOf<T> values = load_some(result + i, length - i);
      store_some(out + i, length - i, sets_marks ? math::unmarked(values) : values);
      probe += load_some(g + i, length - i) * 0;
    }
    const auto nth = [&](int64_t step) { return settings.reverse ? length - 1 - step : step; };
    const auto first_reached = [&](const auto& is_found) {
      int64_t step = 0;
      while (step < length && !is_found(g[nth(step)])) ++step;
      return std::min(step + (settings.exclusive ? 1 : 0), length);
    };
    const int64_t flat = sets_marks ? first_reached([](T x) { return !math::is_final_zero(x); }) : 0;
    for (int64_t step = 0; step < flat; ++step) {
      if (out[nth(step)] == 0) out[nth(step)] = math::final_zero<T>();
    }
    if (!settings.shows_absorbed || !math::any(math::is_nan(probe))) return;
    for (int64_t step = first_reached([](T x) { return !math::is_finite(x); }); step < length; ++step) {
      if (math::is_finite(out[nth(step)])) out[nth(step)] = std::numeric_limits<T>::quiet_NaN();
    }
  });
}

}  // namespace

void add_scan_zeros_kernels(KernelTable& table) {
  table.add_exactly(KernelId::kRowScanZeros, kFloat32, scan_zeros<float>);
  table.add_exactly(KernelId::kRowScanZeros, kFloat64, scan_zeros<double>);
}

}  // namespace spool::detail::cpu
