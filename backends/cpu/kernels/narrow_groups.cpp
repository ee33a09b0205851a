// Convolution in many groups of few channels, such as a depthwise one. Each lane of a vector is a group, so the loops
// are those for one group, and full whatever the size of the image and the strides.
#include <spool/backends/cpu/kernels/images.h>

#include <span>

namespace spool::detail::cpu {
namespace {

using Offsets = std::span<const int64_t>;

/// Calls `emit(i, sum)` with the sum over k of a[starts[i] + steps[k]] b[k].
template <class L, class Emit>
SPOOL_INLINE void listed_products(const L* a, Offsets starts, Offsets steps, const L* b, const Emit& emit) {
  constexpr int kAtOnce = 9;  // which hides the wait for each sum, and is the taps of most filters
  const int64_t count = std::ssize(starts);
  for (int64_t first = 0; first < count; first += kAtOnce) {
    const L* rows[kAtOnce];
    L sums[kAtOnce];
    SPOOL_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      rows[i] = a + starts[std::min(first + i, count - 1)];
      sums[i] = L{};
    }
    const L* factor = b;
    for (const int64_t step : steps) {
      SPOOL_UNROLL
      for (int i = 0; i < kAtOnce; ++i) sums[i] = math::fma(rows[i][step], *factor, sums[i]);
      ++factor;
    }
    SPOOL_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i < count) emit(first + i, sums[i]);
    }
  }
}

/// Planes of lanes, in each of which some of an image lies at (top, left), with zeros round it.
struct Framed {
  int64_t planes, height, width, top, left;
  int64_t size = checked_numel("conv", {planes, height, width});

  /// With the channels of `count` groups. `room` has a lane for each pixel of the image.
  template <class L>
  void fill(L* lanes, L* room, const View& images, int64_t image, int64_t group, int64_t count) const {
    const int64_t rows = std::min(height - top, images.sizes[2]);
    const int64_t columns = std::min(width - left, images.sizes[3]);
    for (int64_t k = 0; k < planes && rows > 0 && columns > 0; ++k) {
      Planes(images, image, group * planes + k, count, planes).exchange_lanes(room, rows, images.sizes[3], true);
      for (int64_t i = 0; i < rows; ++i)
        std::copy_n(room + i * images.sizes[3], columns, lanes + (k * height + top + i) * width + left);
    }
  }

  /// Where the points of a lattice lie, in each of so many planes.
  std::vector<int64_t> lattice(int64_t count, int64_t rows, int64_t down, int64_t columns, int64_t across) const {
    std::vector<int64_t> offsets;
    offsets.reserve(count * rows * columns);
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) offsets.push_back((k * height + i * down) * width + j * across);
      }
    }
    return offsets;
  }
};

/// The pixels at one phase of the strides, which all meet the same taps.
struct PixelsInPhase {
  std::vector<int64_t> pixels, starts;  // in the image, and in the framed gradient
  std::vector<int64_t> weights, steps;  // for each filter and tap
};

/// A bundle is as many groups as a vector has lanes.
template <class T>
struct Bundles : ConvSizes {
  using L = LaneOf<T>;
  static constexpr int64_t kLane = kWidth<L>;

  const Slide &down = window.down, &across = window.across;
  int64_t images = x.sizes[0], bundles = divide_up(groups, kLane);
  int64_t work = filters * depth * places + kLane * (channels * pixels + filters * places);  // of one image and bundle

  explicit Bundles(const ConvSizes& sizes) : ConvSizes(sizes) {}

  int64_t count(int64_t bundle) const { return std::min(kLane, groups - bundle * kLane); }

  Framed framed_input() const {
    return {channels, reach(down, y.sizes[2]), reach(across, y.sizes[3]), down.padding, across.padding};
  }
  std::vector<int64_t> place_starts(const Framed& in) const {
    return in.lattice(1, y.sizes[2], down.stride, y.sizes[3], across.stride);
  }
  std::vector<int64_t> tap_starts(const Framed& in) const {
    return in.lattice(channels, down.size, down.dilation, across.size, across.dilation);
  }

  /// One channel of each group, of which each has `each`.
  Planes planes(const View& view, int64_t image, int64_t bundle, int64_t each, int64_t channel) const {
    return {view, image, bundle * kLane * each + channel, count(bundle), each};
  }

  /// To lanes, from a matrix with a row of that length for each group.
  void gather(L* lanes, T* matrix, int64_t length, int64_t bundle) const {
    copy_grid(dense_grid(reinterpret_cast<T*>(lanes), kLane),
              dense_grid(matrix + bundle * kLane * length, length).transposed(), length, count(bundle));
  }

  void result() const {
    const Framed in = framed_input();
    const std::vector<int64_t> starts = place_starts(in);
    const std::vector<int64_t> steps = tap_starts(in);
    const FilterMatrix<T> matrix(weight);
    const Scratch<T> biases(y.sizes[1]);
    copy_bias(biases.data());
    parallel_for(Partition(bundles * images, work, 1, 16), [&](int64_t begin, int64_t end) {
      const Filled<L> lanes(in.size);
      const Filled<L> room(std::max(pixels, places));
      const Filled<L> weights(filters * (depth + 1));
      for (int64_t item = begin; item < end; ++item) {
        const auto [image, bundle] = std::div(item, bundles);
        gather(weights.data(), matrix[0], filters * depth, bundle);
        if (bias != nullptr) gather(&weights[filters * depth], biases.data(), filters, bundle);
        in.fill(lanes.data(), room.data(), x, image, bundle * kLane, count(bundle));
        for (int64_t filter = 0; filter < filters; ++filter) {
          listed_products(lanes.data(), starts, steps, &weights[filter * depth],
                          [out = room.data(), shift = weights[filters * depth + filter]](int64_t i, L sum) {
                            out[i] = shift + sum;
                          });
          planes(y, image, bundle, filters, filter).exchange_lanes(room.data(), y.sizes[2], y.sizes[3], false);
        }
      }
    });
  }

  /// The phase of the pixel at (row, column). The tap that lies d on from a window's corner meets the pixel at p, with
  /// the padding, from the place p / stride - d / stride, if the two remainders agree.
  PixelsInPhase phase_of(const Framed& g, int64_t row, int64_t column) const {
    PixelsInPhase phase;
    for (int64_t i = row; i < x.sizes[2]; i += down.stride) {
      const int64_t start = (g.top + (i + down.padding) / down.stride) * g.width + g.left;
      for (int64_t j = column, at = (j + across.padding) / across.stride; j < x.sizes[3]; j += across.stride) {
        phase.pixels.push_back(i * x.sizes[3] + j);
        phase.starts.push_back(start + at++);
      }
    }
    for (int64_t i = 0; i < down.size; ++i) {
      if (i * down.dilation % down.stride != (row + down.padding) % down.stride) continue;
      for (int64_t j = 0; j < across.size; ++j) {
        if (j * across.dilation % across.stride != (column + across.padding) % across.stride) continue;
        const int64_t back = i * down.dilation / down.stride * g.width + j * across.dilation / across.stride;
        for (int64_t filter = 0; filter < filters; ++filter) {
          phase.weights.push_back(filter * depth + i * across.size + j);
          phase.steps.push_back(filter * g.height * g.width - back);
        }
      }
    }
    return phase;
  }

  void input_grad() const {
    const auto margin = [](const Slide& slide) { return (slide.size - 1) * slide.dilation / slide.stride; };
    const Framed g{filters, margin(down) + (x.sizes[2] - 1 + down.padding) / down.stride + 1,
                   margin(across) + (x.sizes[3] - 1 + across.padding) / across.stride + 1, margin(down),
                   margin(across)};
    std::vector<PixelsInPhase> phases;
    for (int64_t i = 0; i < std::min(down.stride, x.sizes[2]); ++i) {
      for (int64_t j = 0; j < std::min(across.stride, x.sizes[3]); ++j) phases.push_back(phase_of(g, i, j));
    }
    const FilterMatrix<T> matrix(weight);
    parallel_for(Partition(bundles * images, work, 1, 16), [&](int64_t begin, int64_t end) {
      const Filled<L> lanes(g.size);
      const Filled<L> room(std::max(pixels, places));
      const Filled<L> weights(filters * depth);
      const Scratch<L> met(filters * taps);
      for (int64_t item = begin; item < end; ++item) {
        const auto [image, bundle] = std::div(item, bundles);
        gather(weights.data(), matrix[0], filters * depth, bundle);
        g.fill(lanes.data(), room.data(), y, image, bundle * kLane, count(bundle));
        for (int64_t channel = 0; channel < channels; ++channel) {
          for (const PixelsInPhase& phase : phases) {
            std::ranges::transform(phase.weights, met.data(), [&](int64_t at) { return weights[at + channel * taps]; });
            listed_products(
                lanes.data(), phase.starts, phase.steps, met.data(),
                [out = room.data(), at = phase.pixels.data()](int64_t i, L sum) { out[at[i]] = L{} + sum; });
          }
          planes(x, image, bundle, channels, channel).exchange_lanes(room.data(), x.sizes[2], x.sizes[3], false);
        }
      }
    });
  }

  /// Each share of the images has sums of its own.
  void weight_grad() const {
    constexpr size_t kStretch = 256;  // of places, which are added up before they join the rest
    const Framed in = framed_input();
    const std::vector<int64_t> steps = place_starts(in);
    const std::vector<int64_t> starts = tap_starts(in);
    const Partition shares(images, work, 1, divide_up(16, bundles));
    const int64_t length = filters * depth;
    const Filled<L> sums(bundles * shares.pieces() * length);
    const Partition items(bundles * shares.pieces(), work * shares.per_piece, 1, 16);
    parallel_for(items, [&](int64_t begin, int64_t end) {
      const Filled<L> lanes(in.size);
      const Filled<L> room(std::max(pixels, places));
      for (int64_t item = begin; item < end; ++item) {
        const auto [share, bundle] = std::div(item, bundles);
        for (int64_t image = shares.begin(share); image < shares.end(share); ++image) {
          in.fill(lanes.data(), room.data(), x, image, bundle * kLane, count(bundle));
          for (int64_t filter = 0; filter < filters; ++filter) {
            planes(y, image, bundle, filters, filter).exchange_lanes(room.data(), y.sizes[2], y.sizes[3], true);
            for (size_t at = 0; at < steps.size(); at += kStretch) {
              listed_products(lanes.data(), starts, Offsets(&steps[at], std::min(kStretch, steps.size() - at)),
                              &room[at],
                              [out = &sums[item * length + filter * depth]](int64_t i, L sum) { out[i] += sum; });
            }
          }
        }
      }
    });
    for (int64_t share = 1; share < shares.pieces(); ++share) {
      for (int64_t i = 0; i < bundles * length; ++i) sums[i] += sums[share * bundles * length + i];
    }
    const int64_t bytes = element_size(weight.dtype);
    for (int64_t bundle = 0; bundle < bundles; ++bundle) {
      copy_grid({weight.data + bundle * kLane * length * bytes, weight.dtype, bytes, length * bytes},
                dense_grid(reinterpret_cast<T*>(&sums[bundle * length]), kLane), length, count(bundle));
    }
  }
};

}  // namespace

template <class T>
void convolve_narrow_groups(const ConvSizes& conv, Wanted wanted) {
  const Bundles<T> bundles(conv);
  if (wanted == Wanted::kResult) return bundles.result();
  wanted == Wanted::kInputGrad ? bundles.input_grad() : bundles.weight_grad();
}

template void convolve_narrow_groups<float>(const ConvSizes&, Wanted);
template void convolve_narrow_groups<double>(const ConvSizes&, Wanted);

}  // namespace spool::detail::cpu
