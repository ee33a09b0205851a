// Windows that slide over images: pooling, depthwise convolution, and the unfolding that other convolutions need.
// Each element of the output belongs to one thread, so that nothing is added in an order that could vary.
#include <spool/backends/cuda/dense.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/core/window.h>

namespace spool::detail::gpu {
namespace {

/// How a window meets one axis of an image. `Index` is unsigned, so a pixel before the first is beyond the last.
template <class Index>
struct Track {
  Index taps, stride, padding, dilation;
  Index pixels, places;

  Track(const Slide& slide, int64_t image_length, int64_t result_length)
      : taps(slide.size),
        stride(slide.stride),
        padding(slide.padding),
        dilation(slide.dilation),
        pixels(image_length),
        places(result_length) {}

  SPOOL_DEVICE Index pixel_at(Index place, Index tap) const { return place * stride + tap * dilation - padding; }

  /// Calls `visit(pixel, tap)` for each tap of the window at `place` that is not in the padding.
  template <class Visit>
  SPOOL_DEVICE void for_each_pixel(Index place, const Visit& visit) const {
#pragma unroll 1
    for (Index tap = 0; tap < taps; ++tap) {
      if (const Index pixel = pixel_at(place, tap); pixel < pixels) visit(pixel, tap);
    }
  }

  /// Calls `visit(place, tap)` for each window that has a tap on `pixel`, from the last place to the first.
  template <class Visit>
  SPOOL_DEVICE void for_each_place(Index pixel, const Visit& visit) const {
    const Index last = (pixel + padding) / stride;
#pragma unroll 1
    for (Index place = last < places ? last : places - 1; place < places; --place) {
      const Index distance = pixel + padding - place * stride;
      const Index tap = dilation == 1 ? distance : distance / dilation;
      if (tap >= taps) return;
      if (tap * dilation == distance) visit(place, tap);
    }
  }
};

/// What the kernels below share. Their operands are dense, and stored as S: float, double, or 16 bits of `dtype`.
template <class S, class Index>
struct Job {
  using T = std::conditional_t<sizeof(S) == 2, float, S>;

  Track<Index> down, across;
  Dtype dtype;
  Index images, channels;
  const S* in;
  const std::byte *second, *third;  // further inputs
  std::byte* out;

  struct Point {
    Index plane, row, column;
  };

  SPOOL_DEVICE Point as_pixel(Index item) const {
    const Index line = item / across.pixels;
    return {line / down.pixels, line % down.pixels, item % across.pixels};
  }
  SPOOL_DEVICE Point as_place(Index item) const {
    const Index line = item / across.places;
    return {line / down.places, line % down.places, item % across.places};
  }
  SPOOL_DEVICE Index pixel(Index plane, Index row, Index column) const {
    return (plane * down.pixels + row) * across.pixels + column;
  }
  SPOOL_DEVICE Index place(Index plane, Index row, Index column) const {
    return (plane * down.places + row) * across.places + column;
  }
  SPOOL_DEVICE Index tap(Index plane, Index row, Index column) const {
    return (plane * down.taps + row) * across.taps + column;
  }

  SPOOL_DEVICE T read(const void* from, Index at) const { return unpack<T>(static_cast<const S*>(from)[at], dtype); }
  SPOOL_DEVICE void write(Index at, T value) const { reinterpret_cast<S*>(out)[at] = pack<S>(value, dtype); }

  /// The sum of `term(place's row, place's column, tap's row, tap's column)` over the windows that meet a pixel.
  template <class Term>
  SPOOL_DEVICE T sum_over_windows(const Point& at, const Term& term) const {
    T sum{};
    down.for_each_place(at.row, [&](Index row, Index i) {
      across.for_each_place(at.column, [&](Index column, Index j) { sum += term(row, column, i, j); });
    });
    return sum;
  }
};

/// Unfolded windows are [channels, taps down, taps across, images, places down, places across]. A thread takes one spot
/// of this many channels, which share its index arithmetic, and whose loads overlap.
constexpr int kDepth = 4;

/// For such a thread, whose `plane` counts the images within each group of channels.
template <class Index>
struct Deep {
  Index image, first_channel, depth;
  Index image_step, window_step;  // from one channel to the next

  template <class S>
  SPOOL_DEVICE Deep(const Job<S, Index>& job, Index plane)
      : image(plane % job.images),
        first_channel(plane / job.images * kDepth),
        depth(job.channels - first_channel),
        image_step(job.pixel(1, 0, 0)),
        window_step(job.place(job.tap(1, 0, 0) * job.images, 0, 0)) {}
};

struct Unfold {
  template <class S, class Index>
  SPOOL_DEVICE static void run(const Job<S, Index>& job, Index item) {
    const auto at = job.as_place(item);
    const Deep<Index> deep(job, at.plane);
    const Index tap_step = job.place(job.images, 0, 0);
    Index to = deep.first_channel * deep.window_step + job.place(deep.image, at.row, at.column);
#pragma unroll 1
    for (Index i = 0; i < job.down.taps; ++i) {
      const Index row = job.down.pixel_at(at.row, i);
#pragma unroll 1
      for (Index j = 0; j < job.across.taps; ++j, to += tap_step) {
        const Index column = job.across.pixel_at(at.column, j);
        const Index depth = row < job.down.pixels && column < job.across.pixels ? deep.depth : 0;
        const Index from = job.pixel(deep.image * job.channels + deep.first_channel, row, column);
        S values[kDepth];
#pragma unroll
        for (Index k = 0; k < kDepth; ++k) values[k] = k < depth ? job.in[from + k * deep.image_step] : S{};
#pragma unroll
        for (Index k = 0; k < kDepth; ++k) {
          if (k < deep.depth) reinterpret_cast<S*>(job.out)[to + k * deep.window_step] = values[k];
        }
      }
    }
  }
};

struct Fold {
  template <class S, class Index>
  SPOOL_DEVICE static void run(const Job<S, Index>& job, Index item) {
    using T = typename Job<S, Index>::T;
    const auto at = job.as_pixel(item);
    const Deep<Index> deep(job, at.plane);
    T sums[kDepth] = {};
    job.down.for_each_place(at.row, [&](Index row, Index i) {
      job.across.for_each_place(at.column, [&](Index column, Index j) {
        const Index from = job.place(job.tap(deep.first_channel, i, j) * job.images + deep.image, row, column);
        S values[kDepth];
#pragma unroll
        for (Index k = 0; k < kDepth; ++k) values[k] = k < deep.depth ? job.in[from + k * deep.window_step] : S{};
#pragma unroll
        for (Index k = 0; k < kDepth; ++k) sums[k] += unpack<T>(values[k], job.dtype);
      });
    });
    const Index to = job.pixel(deep.image * job.channels + deep.first_channel, at.row, at.column);
#pragma unroll
    for (Index k = 0; k < kDepth; ++k) {
      if (k < deep.depth) job.write(to + k * deep.image_step, sums[k]);
    }
  }
};

// Each of these computes one element of an output.

struct Argmax {
  template <class S, class Index>
  SPOOL_DEVICE static void run(const Job<S, Index>& job, Index item) {
    const auto at = job.as_place(item);
    const S* image = job.in + job.pixel(at.plane, 0, 0);
    int32_t best = -1;
    typename Job<S, Index>::T top{};
    job.down.for_each_pixel(at.row, [&](Index row, Index /*tap*/) {
      job.across.for_each_pixel(at.column, [&](Index column, Index /*tap*/) {
        const auto value = job.read(image, job.pixel(0, row, column));
        if (best >= 0 && !(value > top) && !math::is_nan(value)) return;
        top = value;
        best = static_cast<int32_t>(job.pixel(0, row, column));
      });
    });
    reinterpret_cast<int32_t*>(job.out)[item] = best;
  }
};

struct MaxPoolGrad {
  template <class S, class Index>
  SPOOL_DEVICE static void run(const Job<S, Index>& job, Index item) {
    const auto at = job.as_pixel(item);
    const auto own = static_cast<int32_t>(job.pixel(0, at.row, at.column));
    job.write(item, job.sum_over_windows(at, [&](Index row, Index column, Index /*i*/, Index /*j*/) {
      const Index place = job.place(at.plane, row, column);
      const auto g = job.read(job.in, place);  // at once, so that the two loads overlap
      return reinterpret_cast<const int32_t*>(job.second)[place] == own ? g : 0;
    }));
  }
};

/// Each channel has one filter of its own.
struct Depthwise {
  template <class S, class Index>
  SPOOL_DEVICE static void run(const Job<S, Index>& job, Index item) {
    using T = typename Job<S, Index>::T;
    const auto at = job.as_place(item);
    const Index channel = at.plane % job.channels;
    T sum{};
    job.down.for_each_pixel(at.row, [&](Index row, Index i) {
      T of_row{};  // so that the error grows with the window's side, not with its area
      job.across.for_each_pixel(at.column, [&](Index column, Index j) {
        of_row += job.read(job.in, job.pixel(at.plane, row, column)) * job.read(job.second, job.tap(channel, i, j));
      });
      sum += of_row;
    });
    job.write(item, job.third != nullptr ? sum + job.read(job.third, channel) : sum);
  }
};

struct DepthwiseInputGrad {
  template <class S, class Index>
  SPOOL_DEVICE static void run(const Job<S, Index>& job, Index item) {
    const auto at = job.as_pixel(item);
    const Index channel = at.plane % job.channels;
    job.write(item, job.sum_over_windows(at, [&](Index row, Index column, Index i, Index j) {
      return job.read(job.in, job.place(at.plane, row, column)) * job.read(job.second, job.tap(channel, i, j));
    }));
  }
};

/// Enough to spread the cost of preparing the divisions.
constexpr int kItemsOfThread = 4;

template <class Element, class S, class Index>
SPOOL_KERNEL window_kernel(SPOOL_SHARED_ARGUMENT Job<S, Index> job, Index count) {
#pragma unroll 1
  for (auto item = static_cast<Index>(first_item()); item < count; item += static_cast<Index>(item_stride()))
    Element::run(job, item);
}

/// Whether the output is laid out as the image is, and the first input as the places of the window are.
template <class Element>
constexpr bool kIsAdjoint =
    std::same_as<Element, Fold> || std::same_as<Element, MaxPoolGrad> || std::same_as<Element, DepthwiseInputGrad>;

template <class Element>
void slide(const KernelCall& call) {
  Work work(call);
  const View& out = call.output();
  const View& in = *call.inputs[0];
  std::array<const std::byte*, 3> inputs{};
  for (size_t k = 0; k < call.inputs.size(); ++k)
    inputs.at(k) = call.inputs[k]->contiguous ? call.inputs[k]->data : dense_copy(work, *call.inputs[k]).data;
  const Window window = Window::of(call.attributes);
  const Shape& image = kIsAdjoint<Element> ? out.sizes : in.sizes;
  const Shape& places = kIsAdjoint<Element> ? in.sizes : out.sizes;
  const int64_t rows = places[places.rank() - 2];
  constexpr bool kIsDeep = std::same_as<Element, Unfold> || std::same_as<Element, Fold>;
  const int64_t spots = out.sizes[out.sizes.rank() - 2] * out.sizes.back();
  const int64_t items = kIsDeep ? divide_up(image[1], kDepth) * image[0] * spots : out.numel;

  const auto launch_as = [&]<class S, class Index>(S, Index) {
    const Job<S, Index> job{{window.down, image[2], rows},
                            {window.across, image[3], places.back()},
                            in.dtype,
                            static_cast<Index>(image[0]),
                            static_cast<Index>(image[1]),
                            reinterpret_cast<const S*>(inputs[0]),
                            inputs[1],
                            inputs[2],
                            out.data};
    launch_threads(work, window_kernel<Element, S, Index>, kIsDeep ? items : divide_up(items, kItemsOfThread), job,
                   static_cast<Index>(items));
  };
  const auto reach = [](const Slide& s, int64_t length) {
    return length + 2 * s.padding + s.stride + s.size * s.dilation;
  };
  const bool fits_32_bits = std::max({in.numel, out.numel, call.inputs.back()->numel, reach(window.down, image[2]),
                                      reach(window.across, image[3])}) <= INT32_MAX;
  const auto launch_for = [&]<class S>(S) { fits_32_bits ? launch_as(S{}, uint32_t{}) : launch_as(S{}, uint64_t{}); };
  if (is_half(in.dtype)) return launch_for(uint16_t{});
  in.dtype == kFloat32 ? launch_for(float{}) : launch_for(double{});
}

}  // namespace

/// A depthwise convolution has no matrix product in it, so unfolding would gain nothing. avg_pool2d is one.
bool suits_convolution(const KernelCall& call) {
  const View& weight = *call.inputs[1];
  return weight.sizes[1] == 1 && weight.numel <= INT32_MAX && call.inputs[0]->sizes[1] == call.output().sizes[1];
}

void add_window_kernels(KernelTable& table) {
  for (const Dtype computed : {kFloat32, kFloat64}) {
    table.add(KernelId::kUnfold, computed, slide<Unfold>);
    table.add(KernelId::kFold, computed, slide<Fold>);
    table.add(KernelId::kWindowArgmax, computed, slide<Argmax>);
    table.add(KernelId::kMaxPoolGrad, computed, slide<MaxPoolGrad>);
    table.add(KernelId::kConv, computed, slide<Depthwise>);
    table.add(KernelId::kConvInputGrad, computed, slide<DepthwiseInputGrad>);
  }
}

}  // namespace spool::detail::gpu
