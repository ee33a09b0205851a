// The normalisations and their gradients. Each makes its passes over a part of the input while that is in the cache.
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/core/device.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

template <class T>
constexpr double kLeastVariance = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();

/// Whether the squares that gave it kept their digits.
template <class T>
bool is_in_range(double variance) {
  return variance > kLeastVariance<T> && variance < std::numeric_limits<T>::max();
}

/// A power of two that brings the squares of the differences between such values into range.
template <class T>
T unit_between(T low, T high, double eps) {
  const double spread = std::max<double>(high / 2 - low / 2, std::sqrt(eps));
  return std::ldexp(T{1}, -std::ilogb(std::clamp(spread, kLeastVariance<T>, 1 / kLeastVariance<T>)));
}

/// The sums of a and of a b, where `term(first, count)` is the pair (a, b), and a is zero past its count.
template <class T, class Term>
SPOOL_INLINE std::pair<double, double> row_sums(int64_t length, const Term& term) {
  using L = LaneOf<T>;
  constexpr int64_t kStretch = 32 * kWidth<L>;
  std::pair<double, double> totals{};
  for (int64_t begin = 0; begin < length; begin += kStretch) {
    L sum{};
    L products{};
    for_each_lane<T>(begin, std::min(begin + kStretch, length), [&](int64_t i, auto count) {
      const auto [a, b] = term(i, count);
      sum += a;
      products += a * b;
    });
    totals.first += fold_lane(sum, std::plus());
    totals.second += fold_lane(products, std::plus());
  }
  return totals;
}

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

/// The numbers of one channel of a batch norm, or lanes of them. The first four are as in `Standardised`.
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

/// With parameters of three axes, a layer norm's kernels are those of a group norm.
template <class T>
void add_norm_kernels_for(KernelTable& table) {
  table.add_exactly(KernelId::kLayerNorm, dtype_of<T>(), [](const KernelCall& call) {
    call.inputs[1]->sizes.rank() == 3 ? group_norm<T>(call) : layer_norm<T>(call);
  });
  table.add_exactly(KernelId::kLayerNormGrad, dtype_of<T>(), [](const KernelCall& call) {
    call.inputs[1]->sizes.rank() == 3 ? group_norm_grad<T>(call) : layer_norm_grad<T>(call);
  });
  table.add_exactly(KernelId::kBatchNorm, dtype_of<T>(), batch_norm<T>);
  table.add_exactly(KernelId::kBatchNormGrad, dtype_of<T>(), batch_norm_grad<T>);
}

}  // namespace

void add_norm_kernels(KernelTable& table) {
  add_norm_kernels_for<float>(table);
  add_norm_kernels_for<double>(table);
}

}  // namespace spool::detail::cpu
