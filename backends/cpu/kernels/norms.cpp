// Layer norm, group norm and their gradients. Each makes its passes over a row or group while that is in the cache.
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/norms.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/core/device.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

/// A row less its mean, over its deviation. The mean is in two parts, so a large one costs no digits.
template <class T>
struct Standardised {
  const T* x;
  T unit = 1;           // a power of two that brings the squares into range
  T mean, rest, scale;  // of the row times that

  Standardised(const T* row, int64_t length, double eps) : x(row) {
    const double variance = measure(length, eps);
    if (is_in_range<T>(variance)) [[likely]]
      return;
    if (!std::all_of(x, x + length, [](T value) { return math::is_finite(value); })) return;
    const auto [low, high] = std::minmax_element(x, x + length);
    if (*low == *high) {
      mean = filler_ = *low;
      rest = 0;
      scale = static_cast<T>(1 / std::sqrt(eps));
      return;
    }
    unit = unit_between(*low, *high, eps);
    measure(length, eps);
  }

  SPOOL_INLINE LaneOf<T> operator()(int64_t i, int64_t count) const { return (centred(i, count) - rest) * scale; }

 private:
  SPOOL_INLINE LaneOf<T> centred(int64_t i, int64_t count) const {
    return load_some(x + i, count, filler_) * unit - mean;
  }

  double measure(int64_t length, double eps) {
    const double share = 1 / static_cast<double>(length);
    mean = static_cast<T>(share *
                          row_sum<T>(length, [&](int64_t i, auto count) { return load_some(x + i, count) * unit; }));
    filler_ = mean / unit;
    mean = filler_ * unit;
    const auto [first, second] = row_sums<T>(length, [&](int64_t i, auto count) {
      const LaneOf<T> value = centred(i, count);
      return std::pair(value, value);
    });
    const double lack = share * first;
    const double variance = std::max(share * second - lack * lack, 0.0) + eps * unit * unit;
    rest = static_cast<T>(lack);
    scale = static_cast<T>(1 / std::sqrt(variance));
    return variance;
  }

  T filler_;  // for the lanes past the end, which it centres to 0
};

template <class T>
SPOOL_INLINE void write_affine(T* y, const Standardised<T>& z, const T* weight, const T* bias, int64_t length) {
  for_each_lane<T>(0, length, [&](int64_t i, auto count) {
    store_some(y + i, count, math::fma(z(i, count), load_some(weight + i, count), load_some(bias + i, count)));
  });
}

/// Writes the gradient by a row that has a weight for each element. Calls `also(first, count, g, z)` for each lane.
template <class T, class Also>
SPOOL_INLINE void write_affine_grad(T* dx, const Standardised<T>& z, const T* weight, const T* g, int64_t length,
                                    const Also& also) {
  const auto dz = [&](int64_t i, auto count) { return load_some(g + i, count) * load_some(weight + i, count); };
  const auto totals = row_sums<T>(length, [&](int64_t i, auto count) { return std::pair(dz(i, count), z(i, count)); });
  const auto level = static_cast<T>(totals.first / static_cast<double>(length));
  const auto tilt = static_cast<T>(totals.second / static_cast<double>(length));
  for_each_lane<T>(0, length, [&](int64_t i, auto count) {
    const LaneOf<T> value = z(i, count);
    const LaneOf<T> seed = load_some(g + i, count);
    store_some(dx + i, count, (dz(i, count) - level - value * tilt) * z.scale * z.unit);
    also(i, count, seed, value);
  });
}

template <class T>
void layer_norm(const KernelCall& call) {
  for_each_row(call, [&](int64_t at, int64_t length) {
    const Standardised<T> z(elements_of<T>(call.inputs[0]) + at, length, call.attributes.as<Normalising>().eps);
    write_affine<T>(elements_of<T>(call.outputs[0]) + at, z, elements_of<T>(call.inputs[1]),
                    elements_of<T>(call.inputs[2]), length);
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
      write_affine_grad(dx, z, weight, g, length, [&](int64_t i, auto /*count*/, L seed, L value) {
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

/// Of an x of [..., groups, channels in each, the rest], and parameters of [groups, channels in each, 1]. Calls
/// `visit(z, offset, channel)` for each group of each image, with the first of its channels.
template <class T, class Visit>
void for_each_group(const KernelCall& call, const Visit& visit) {
  const View& x = *call.inputs[0];
  const Shape& sizes = call.inputs[1]->sizes;
  const int64_t length = sizes[1] * x.sizes.back();
  parallel_for(Partition(x.numel / length, 3 * length + 64), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      visit(Standardised<T>(elements_of<T>(&x) + row * length, length, call.attributes.as<Normalising>().eps),
            row * length, row % sizes[0] * sizes[1]);
    }
  });
}

template <class T>
void group_norm(const KernelCall& call) {
  using L = LaneOf<T>;
  const int64_t each = call.inputs[1]->sizes[1];
  const int64_t area = call.inputs[0]->sizes.back();
  for_each_group<T>(call, [&](const Standardised<T> z, int64_t at, int64_t channel) {
    T* y = elements_of<T>(call.outputs[0]) + at;
    const T* weights = elements_of<T>(call.inputs[1]) + channel;
    const T* biases = elements_of<T>(call.inputs[2]) + channel;
    if (area == 1) return write_affine(y, z, weights, biases, each);
    for (int64_t k = 0; k < each; ++k) {
      const L weight = math::splat<L>(weights[k]);
      const L bias = math::splat<L>(biases[k]);
      for_each_lane<T>(k * area, (k + 1) * area,
                       [&](int64_t i, auto count) { store_some(y + i, count, math::fma(z(i, count), weight, bias)); });
    }
  });
}

/// The gradients of the parameters are those of each image. The means over a group come from them.
template <class T>
void group_norm_grad(const KernelCall& call) {
  const int64_t each = call.inputs[1]->sizes[1];
  const int64_t area = call.inputs[0]->sizes.back();
  for_each_group<T>(call, [&](const Standardised<T> z, int64_t at, int64_t channel) {
    const T* weights = elements_of<T>(call.inputs[1]) + channel;
    const T* g = elements_of<T>(call.inputs[2]) + at;
    T* dx = elements_of<T>(call.outputs[0]) + at;
    T* by_weights = elements_of<T>(call.outputs[1]) + at / area;
    T* by_biases = elements_of<T>(call.outputs[2]) + at / area;
    if (area == 1) {
      return write_affine_grad(dx, z, weights, g, each, [&](int64_t i, auto count, LaneOf<T> seed, LaneOf<T> value) {
        store_some(by_weights + i, count, seed * value);
        store_some(by_biases + i, count, seed);
      });
    }
    std::pair<double, double> totals{};
    for (int64_t k = 0; k < each; ++k) {
      const auto [by_bias, by_weight] = row_sums<T>(area, [&](int64_t i, auto count) {
        return std::pair(load_some(g + k * area + i, count), z(k * area + i, count));
      });
      by_weights[k] = static_cast<T>(by_weight);
      by_biases[k] = static_cast<T>(by_bias);
      totals.first += by_bias * weights[k];
      totals.second += by_weight * weights[k];
    }
    const auto level = static_cast<T>(totals.first / static_cast<double>(each * area));
    const auto tilt = static_cast<T>(totals.second / static_cast<double>(each * area));
    for (int64_t k = 0; k < each; ++k) {
      for_each_lane<T>(k * area, (k + 1) * area, [&, weight = weights[k]](int64_t i, auto count) {
        store_some(dx + i, count, (load_some(g + i, count) * weight - level - z(i, count) * tilt) * z.scale * z.unit);
      });
    }
  });
}

/// With parameters of three axes, a layer norm's kernels are those of a group norm.
template <class T>
void add_norm_kernels_for(KernelTable& table) {
  table.add_exactly(KernelId::kLayerNorm, dtype_of<T>(), [](const KernelCall& call) {
    call.inputs[1]->sizes.rank() == 3 ? group_norm<T>(call) : layer_norm<T>(call);
  });
  table.add_exactly(KernelId::kLayerNormGrad, dtype_of<T>(), [](const KernelCall& call) {
    call.inputs[1]->sizes.rank() == 3 ? group_norm_grad<T>(call) : layer_norm_grad<T>(call);
  });
}

}  // namespace

void add_norm_kernels(KernelTable& table) {
  add_norm_kernels_for<float>(table);
  add_norm_kernels_for<double>(table);
  add_batch_norm_kernels(table);
}

}  // namespace spool::detail::cpu
