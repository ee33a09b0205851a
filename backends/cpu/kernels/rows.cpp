#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

/// Calls `visit(offset, length)` for each row of the first input.
template <class Visit>
void for_each_row(const KernelCall& call, const Visit& visit) {
  const int64_t length = call.inputs[0]->sizes.back();
  parallel_for(Partition(call.inputs[0]->numel / length, 2 * length + 32), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) visit(row * length, length);
  });
}

template <class T>
void softmax(const KernelCall& call) {
  for_each_row(call, [&](int64_t at, int64_t length) {
    softmax_row(elements_of<T>(call.outputs[0]) + at, elements_of<T>(call.inputs[0]) + at, length, false);
  });
}

template <class T>
void softmax_grad(const KernelCall& call) {
  for_each_row(call, [&](int64_t at, int64_t length) {
    softmax_grad_row<T>(elements_of<T>(call.outputs[0]) + at, elements_of<T>(call.inputs[0]) + at,
                        elements_of<T>(call.inputs[1]) + at, length, 1);
  });
}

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

/// A row less its mean, over its deviation. The mean is in two parts, so a large one costs no digits.
template <class T>
struct Standardised {
  const T* x;
  T unit = 1;           // a power of two that brings the squares into range
  T mean, rest, scale;  // of the row times that

  Standardised(const T* row, int64_t length, double eps) : x(row) {
    const double variance = measure(length, eps);
    if (variance > kLeast && variance < std::numeric_limits<T>::max()) [[likely]]
      return;
    if (!std::all_of(x, x + length, [](T value) { return math::is_finite(value); })) return;
    const auto [low, high] = std::minmax_element(x, x + length);
    if (*low == *high) {
      mean = filler_ = *low;
      rest = 0;
      scale = static_cast<T>(1 / std::sqrt(eps));
      return;
    }
    const double spread =
        std::clamp<double>(std::max<double>(*high / 2 - *low / 2, std::sqrt(eps)), kLeast, 1 / kLeast);
    unit = std::ldexp(T{1}, -std::ilogb(spread));
    measure(length, eps);
  }

  SPOOL_INLINE LaneOf<T> operator()(int64_t i, int64_t count) const { return (centred(i, count) - rest) * scale; }

 private:
  static constexpr double kLeast = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

  SPOOL_INLINE LaneOf<T> centred(int64_t i, int64_t count) const {
    return load_some(x + i, count, filler_) * unit - mean;
  }

  double measure(int64_t length, double eps) {
    const double share = 1 / static_cast<double>(length);
    const auto mean_of = [&](const auto& term) { return share * row_sum<T>(length, term); };
    mean = static_cast<T>(mean_of([&](int64_t i, auto count) { return load_some(x + i, count) * unit; }));
    filler_ = mean / unit;
    mean = filler_ * unit;
    const double lack = mean_of([&](int64_t i, auto count) { return centred(i, count); });
    const double square = mean_of([&](int64_t i, auto count) { return centred(i, count) * centred(i, count); });
    const double variance = std::max(square - lack * lack, 0.0) + eps * unit * unit;
    rest = static_cast<T>(lack);
    scale = static_cast<T>(1 / std::sqrt(variance));
    return variance;
  }

  T filler_;  // for the lanes past the end, which it centres to 0
};

template <class T>
void layer_norm(const KernelCall& call) {
  const T* weight = elements_of<T>(call.inputs[1]);
  const T* bias = elements_of<T>(call.inputs[2]);
  for_each_row(call, [&](int64_t at, int64_t length) {
    const Standardised<T> z(elements_of<T>(call.inputs[0]) + at, length, call.attributes.as<Normalising>().eps);
    T* y = elements_of<T>(call.outputs[0]) + at;
    for_each_lane<T>(0, length, [&](int64_t i, auto count) {
      store_some(y + i, count, math::fma(z(i, count), load_some(weight + i, count), load_some(bias + i, count)));
    });
  });
}

/// Each share of the rows has its own sums for the weight and the bias.
template <class T>
void layer_norm_grad(const KernelCall& call) {
  using L = LaneOf<T>;
  const int64_t length = call.inputs[0]->sizes.back();
  const T* weight = elements_of<T>(call.inputs[1]);
  const Partition shares(call.inputs[0]->numel / length, 4 * length + 64, 1, 64);
  const int64_t pitch = round_up(length, 16);
  const Scratch<T> sums(2 * pitch * shares.pieces());
  parallel_for(shares.pieces(), [&](int64_t share) {
    T* by_weight = &sums[2 * pitch * share];
    T* by_bias = by_weight + pitch;
    std::fill_n(by_weight, 2 * pitch, T{});
    for (int64_t at = shares.begin(share) * length; at < shares.end(share) * length; at += length) {
      const Standardised<T> z(elements_of<T>(call.inputs[0]) + at, length, call.attributes.as<Normalising>().eps);
      const T* g = elements_of<T>(call.inputs[2]) + at;
      T* dx = elements_of<T>(call.outputs[0]) + at;
      const auto dz = [&](int64_t i, auto count) { return load_some(g + i, count) * load_some(weight + i, count); };
      const auto mean_of = [&](const auto& term) {
        return static_cast<T>(row_sum<T>(length, term) / static_cast<double>(length));
      };
      const T level = mean_of(dz);
      const T tilt = mean_of([&](int64_t i, auto count) { return dz(i, count) * z(i, count); });
      for_each_lane<T>(0, length, [&](int64_t i, auto count) {
        const L value = z(i, count);
        const L seed = load_some(g + i, count);
        store_some(dx + i, count, (dz(i, count) - level - value * tilt) * z.scale * z.unit);
        store(by_weight + i, math::fma(seed, value, load<L>(by_weight + i)));
        store(by_bias + i, load<L>(by_bias + i) + seed);
      });
    }
  });
  for (int64_t i = 0; i < 2 * length; ++i) {
    const auto [output, column] = std::div(i, length);
    double total = 0;
    for (int64_t share = 0; share < shares.pieces(); ++share) total += sums[(2 * share + output) * pitch + column];
    elements_of<T>(call.outputs[1 + output])[column] = static_cast<T>(total);
  }
}

template <class T>
void add_row_kernels_for(KernelTable& table) {
  table.add_exactly(KernelId::kRowSoftmax, dtype_of<T>(), softmax<T>);
  table.add_exactly(KernelId::kRowSoftmaxGrad, dtype_of<T>(), softmax_grad<T>);
  table.add_exactly(KernelId::kRowScanZeros, dtype_of<T>(), scan_zeros<T>);
  table.add_exactly(KernelId::kLayerNorm, dtype_of<T>(), layer_norm<T>);
  table.add_exactly(KernelId::kLayerNormGrad, dtype_of<T>(), layer_norm_grad<T>);
}

}  // namespace

void add_row_kernels(KernelTable& table) {
  add_row_kernels_for<float>(table);
  add_row_kernels_for<double>(table);
}

}  // namespace spool::detail::cpu
