// Batch norm and its gradient. Each makes its passes over a band of channels while that is in the cache.
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/norms.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/core/device.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

/// The numbers of one channel of a batch norm, or lanes of them. The first four are as in norms.cpp's `Standardised`.
template <class N>
struct ChannelNumbers {
  N unit, mean, rest, scale, weight, shift, tilt;

  SPOOL_INLINE N centred(N x) const { return x * unit - mean; }
  SPOOL_INLINE N standardised(N x) const { return (centred(x) - rest) * scale; }
};

/// Some neighbouring channels of a dense [N, C, ...]. Where they have few pixels, the lanes of a vector run on from one
/// channel into the next, and so each pixel has a copy of its channel's numbers.
template <class T>
class ChannelBand {
 public:
  using L = LaneOf<T>;
  using Lanes = ChannelNumbers<L>;
  using Sums = std::pair<double, double>;

  /// Calls `visit(band)` for each band.
  template <class Visit>
  static void for_each(const View& x, const Visit& visit) {
    const int64_t area = x.numel / (x.sizes[0] * x.sizes[1]);
    const int64_t most = area >= kLargeArea ? 1 : round_up(divide_up(256, area), kWidth<L>);
    // No channel's bits depend on these cuts. Wide ones are quicker to read.
    const int64_t multiple = std::min(most, round_up(divide_up(x.sizes[1], get_num_threads()), kWidth<L>));
    parallel_for(Partition(x.sizes[1], 3 * x.sizes[0] * area, multiple, 32), [&](int64_t begin, int64_t end) {
      ChannelBand band(x, area, most);
      for (band.first = begin; band.first < end; band.first += most) {
        band.count = std::min(most, end - band.first);
        visit(band);
      }
    });
  }

  int64_t first = 0, count = 0;
  Scratch<ChannelNumbers<T>> numbers;
  Scratch<Sums> sums;

  double values_in_each() const { return static_cast<double>(images_ * area_); }

  /// Sets each channel's sums of a and of a b, where `term(offset, count, numbers)` is the pair (a, b).
  template <class Term>
  void add_up(const Term& term) {
    std::fill_n(sums.data(), count, Sums{});
    if (area_ >= kLargeArea) return add_up_rows(term);
    spread();
    for (int64_t top = 0; top < images_; top += kStretch) {
      std::fill_n(partial_.data(), 2 * lanes_.size(), L{});
      for_each_column(top, std::min(top + kStretch, images_),
                      [term, own = lanes_.data(), sum = partial_.data(), next = lanes_.size()](int64_t lane, int64_t at,
                                                                                               auto some) {
                        const auto [a, b] = term(at, some, own[lane]);
                        sum[lane] += a;
                        sum[next + lane] += a * b;
                      });
      const T* column = reinterpret_cast<const T*>(partial_.data());
      for (int64_t k = 0; k < count; ++k) {
        Sums total = sums[k];
        for (const T* const end = column + area_; column < end; ++column) {
          total.first += *column;
          total.second += column[lanes_.size() * kWidth<L>];
        }
        sums[k] = total;
      }
    }
  }

  /// Sets the band's part of `out` to `value(offset, count, numbers)`.
  template <class Value>
  void write(T* out, const Value& value) {
    if (area_ >= kLargeArea) {
      const Lanes own = lanes_of(numbers[0]);
      for (int64_t at = first * area_; at < images_ * pitch_; at += pitch_)
        for_each_lane<T>(at, at + area_, [=](int64_t i, auto some) { store_some(out + i, some, value(i, some, own)); });
      return;
    }
    spread();
    for_each_column(0, images_, [out, value, own = lanes_.data()](int64_t lane, int64_t at, auto some) {
      store_some(out + at, some, value(at, some, own[lane]));
    });
  }

  /// The least and the greatest of a channel, or NaN if any value is not finite.
  SPOOL_RARE std::pair<T, T> range(const T* x, int64_t k) const {
    T low = x[(first + k) * area_];
    T high = low;
    for (int64_t at = (first + k) * area_; at < images_ * pitch_; at += pitch_) {
      for (int64_t i = at; i < at + area_; ++i) {
        if (!math::is_finite(x[i])) return {math::Format<T>::kNan, math::Format<T>::kNan};
        low = std::min(low, x[i]);
        high = std::max(high, x[i]);
      }
    }
    return {low, high};
  }

 private:
  static constexpr T kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static constexpr int64_t kLargeArea = 128;
  static constexpr int64_t kStretch = 32;  // of images, which are added up in T

  ChannelBand(const View& x, int64_t area, int64_t most)
      : numbers(most),
        sums(most),
        images_(x.sizes[0]),
        area_(area),
        pitch_(x.sizes[1] * area),
        lanes_(area >= kLargeArea ? 0 : divide_up(std::min(most, x.sizes[1]) * area, kWidth<L>)),
        partial_(2 * std::ssize(lanes_)) {}

  static Lanes lanes_of(const ChannelNumbers<T>& n) {
    using math::splat;
    return {splat<L>(n.unit),   splat<L>(n.mean),  splat<L>(n.rest), splat<L>(n.scale),
            splat<L>(n.weight), splat<L>(n.shift), splat<L>(n.tilt)};
  }

  /// Copies each channel's numbers to its pixels.
  void spread() {
    constexpr int64_t kFields = sizeof(Lanes) / sizeof(L);
    for (int64_t k = 0; k < count; ++k) {
      const T* from = reinterpret_cast<const T*>(&numbers[k]);
      for (int64_t i = k * area_; i < (k + 1) * area_;) {
        T* to = reinterpret_cast<T*>(&lanes_[i / kWidth<L>]) + i % kWidth<L>;
        const bool is_whole = i % kWidth<L> == 0 && area_ > 1;  // the next channel writes over any excess
        if (is_whole) lanes_[i / kWidth<L>] = lanes_of(numbers[k]);
        for (int64_t field = 0; field < kFields && !is_whole; ++field) to[field * kWidth<L>] = from[field];
        i += is_whole ? kWidth<L> : 1;
      }
    }
  }

  /// Calls `visit(lane, offset, count)` for each lane of those images.
  template <class Visit>
  SPOOL_INLINE void for_each_column(int64_t top, int64_t bottom, const Visit& visit) const {
    const int64_t pitch = pitch_;
    const int64_t columns = count * area_;
    for (int64_t at = top * pitch + first * area_; at < bottom * pitch; at += pitch) {
      int64_t lane = 0;
      for_each_lane<T>(at, at + columns, [&](int64_t i, auto some) { visit(lane++, i, some); });
    }
  }

  template <class Term>
  void add_up_rows(const Term& term) {
    const Lanes own = lanes_of(numbers[0]);
    for (int64_t at = first * area_; at < images_ * pitch_; at += pitch_) {
      const Sums row = row_sums<T>(area_, [&](int64_t i, auto some) {
        const auto [a, b] = term(at + i, some, own);
        if (some >= kWidth<L>) return std::pair(a, b);
        const auto is_there = load<L>(kCounting) < static_cast<T>(some);
        return std::pair(math::select(is_there, a, L{}), math::select(is_there, b, L{}));
      });
      sums[0].first += row.first;
      sums[0].second += row.second;
    }
  }

  int64_t images_, area_, pitch_;
  std::vector<Lanes> lanes_;
  Scratch<L> partial_;
};

/// A number for each channel, from a parameter of any floating dtype. An empty one is absent.
template <class T>
struct PerChannel : Scratch<T> {
  PerChannel(const View* view, int64_t channels, T absent = 0) : Scratch<T>(channels) {
    if (view == nullptr || view->numel == 0) {
      std::fill_n(this->data(), channels, absent);
    } else {
      copy_grid(dense_grid(this->data(), 0), row_of(*view), 1, channels);
    }
  }

  void copy_to(const View* view) const {
    if (view != nullptr && view->numel > 0) copy_grid(row_of(*view), dense_grid(this->data(), 0), 1, view->numel);
  }

  static Grid row_of(const View& view) { return {view.data, view.dtype, 0, element_size(view.dtype)}; }
};

/// Sets each channel's mean, rest and scale for its unit, and leaves its variance as the second sum.
template <class T>
void measure_band(ChannelBand<T>& band, const T* x, double eps) {
  const double share = 1 / band.values_in_each();
  for (int64_t k = 0; k < band.count; ++k) band.numbers[k].mean = 0;
  for (const bool has_mean : {false, true}) {
    band.add_up([x](int64_t at, auto count, const auto& own) {
      const LaneOf<T> value = own.centred(load_some(x + at, count));
      return std::pair(value, value);
    });
    for (int64_t k = 0; k < band.count; ++k)
      (has_mean ? band.numbers[k].rest : band.numbers[k].mean) = static_cast<T>(share * band.sums[k].first);
  }
  for (int64_t k = 0; k < band.count; ++k) {
    ChannelNumbers<T>& own = band.numbers[k];
    auto& [lack, variance] = band.sums[k];
    variance = std::max(share * variance - share * lack * (share * lack), 0.0);
    own.scale = static_cast<T>(1 / std::sqrt(variance + eps * own.unit * own.unit));
  }
}

/// The same from units of 1, with a second try where the squares leave the range.
template <class T>
void standardise_band(ChannelBand<T>& band, const T* x, double eps) {
  measure_band(band, x, eps);
  std::vector<std::pair<int64_t, T>> constants;
  bool has_new_units = false;
  for (int64_t k = 0; k < band.count; ++k) {
    if (is_in_range<T>(band.sums[k].second + eps)) continue;
    const auto [low, high] = band.range(x, k);
    if (low == high) constants.emplace_back(k, low);
    if (low < high) band.numbers[k].unit = unit_between(low, high, eps);
    has_new_units |= low < high;
  }
  if (has_new_units) measure_band(band, x, eps);
  for (const auto& [k, value] : constants) {
    band.numbers[k].mean = value;
    band.numbers[k].rest = 0;
    band.numbers[k].scale = static_cast<T>(1 / std::sqrt(eps));
    band.sums[k].second = 0;
  }
}

/// ops/neural/batch_norm.cpp has the operands. Out of training, it rounds as the composed form there does.
template <class T>
void batch_norm(const KernelCall& call) {
  const auto settings = call.attributes.as<Normalising>();
  const int64_t channels = call.inputs[0]->sizes[1];
  const T* x = elements_of<T>(call.inputs[0]);
  const PerChannel<T> weight(call.inputs[1], channels, 1);
  const PerChannel<T> bias(call.inputs[2], channels, -T{});
  const PerChannel<T> means(call.inputs[3], channels);
  const PerChannel<T> variances(call.inputs[4], channels);
  ChannelBand<T>::for_each(*call.inputs[0], [&](ChannelBand<T>& band) {
    for (int64_t k = 0, c = band.first; k < band.count; ++k, ++c) {
      const T scale = settings.is_training ? 1 : 1 / std::sqrt(variances[c] + static_cast<T>(settings.eps));
      band.numbers[k] = {1, means[c], 0, scale, weight[c], bias[c], 0};
    }
    if (settings.is_training) standardise_band(band, x, settings.eps);
    const double unbiasing = band.values_in_each() / (band.values_in_each() - 1);
    for (int64_t k = 0, c = band.first; k < band.count; ++k, ++c) {
      const ChannelNumbers<T>& own = band.numbers[k];
      std::memcpy(elements_of<T>(call.outputs[1]) + 4 * c, &own, sizeof(T[4]));
      if (!settings.is_training) continue;
      const auto momentum = static_cast<T>(settings.momentum);
      const auto variance = static_cast<T>(band.sums[k].second * unbiasing / own.unit / own.unit);
      means[c] = math::Lerp{}(means[c], (own.mean + own.rest) / own.unit, momentum);
      variances[c] = math::Lerp{}(variances[c], variance, momentum);
    }
    band.write(elements_of<T>(call.outputs[0]), [x](int64_t at, auto count, const auto& own) {
      return (own.centred(load_some(x + at, count)) - own.rest) * (own.scale * own.weight) + own.shift;
    });
  });
  means.copy_to(call.outputs[2]);
  variances.copy_to(call.outputs[3]);
}

/// A gradient of zero stays zero, whatever it meets.
template <class T>
void batch_norm_grad(const KernelCall& call) {
  using L = LaneOf<T>;
  const bool is_training = call.attributes.as<Normalising>().is_training;
  const int64_t channels = call.inputs[0]->sizes[1];
  const T* x = elements_of<T>(call.inputs[0]);
  const T* g = elements_of<T>(call.inputs[3]);
  T* dx = elements_of<T>(call.outputs[0]);
  const PerChannel<T> weight(call.inputs[1], channels, 1);
  const PerChannel<T> by_weight(nullptr, channels);
  const PerChannel<T> by_bias(nullptr, channels);
  ChannelBand<T>::for_each(*call.inputs[0], [&](ChannelBand<T>& band) {
    for (int64_t k = 0, c = band.first; k < band.count; ++k, ++c) {
      const T* kept = elements_of<T>(call.inputs[2]) + 4 * c;
      band.numbers[k] = {kept[0], kept[1], kept[2], kept[3], weight[c], 0, 0};
    }
    band.add_up([x, g](int64_t at, auto count, const auto& own) {
      const L seed = load_some(g + at, count);
      return std::pair(seed, math::select(seed == 0, L{}, own.standardised(load_some(x + at, count))));
    });
    for (int64_t k = 0, c = band.first; k < band.count; ++k, ++c) {
      by_bias[c] = static_cast<T>(band.sums[k].first);
      by_weight[c] = static_cast<T>(band.sums[k].second);
      band.numbers[k].shift = static_cast<T>(band.sums[k].first / band.values_in_each());
      band.numbers[k].tilt = static_cast<T>(band.sums[k].second / band.values_in_each());
    }
    if (!is_training) {
      return band.write(dx, [g](int64_t at, auto count, const auto& own) {
        return math::chain(math::chain(load_some(g + at, count), own.weight), own.scale);
      });
    }
    band.write(dx, [x, g](int64_t at, auto count, const auto& own) {
      const L z = own.standardised(load_some(x + at, count));
      return (load_some(g + at, count) - own.shift - z * own.tilt) * (own.weight * own.scale) * own.unit;
    });
  });
  by_weight.copy_to(call.outputs[1]);
  by_bias.copy_to(call.outputs[2]);
}

template <class T>
void add_batch_norm_kernels_for(KernelTable& table) {
  table.add_exactly(KernelId::kBatchNorm, dtype_of<T>(), batch_norm<T>);
  table.add_exactly(KernelId::kBatchNormGrad, dtype_of<T>(), batch_norm_grad<T>);
}

}  // namespace

void add_batch_norm_kernels(KernelTable& table) {
  add_batch_norm_kernels_for<float>(table);
  add_batch_norm_kernels_for<double>(table);
}

}  // namespace spool::detail::cpu
