// Convolution and pooling. An image is padded, and split into a plane for each phase of the strides. Then what one tap
// of the window meets, over all its places, is a single stretch of memory, and serves as a row of a matrix as it lies.
// Between the rows of places, that stretch has a few that are no use; they are computed and dropped.
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>
#include <spool/core/window.h>

#include <vector>

namespace spool::detail::cpu {
namespace {

/// Of a tensor with four axes.
Grid plane_of(const View& view, int64_t first, int64_t second) {
  const int64_t size = element_size(view.dtype);
  return {view.data + (first * view.strides[0] + second * view.strides[1]) * size, view.dtype, view.strides[2] * size,
          view.strides[3] * size};
}

template <class T>
struct Filled : Scratch<T> {
  explicit Filled(int64_t count, T value = 0) : Scratch<T>(count) { std::fill_n(this->data(), count, value); }
};

/// The layout of one image's channels, or of one group of them.
struct Phases {
  Window window;
  int64_t channels, out_height, out_width;
  int64_t height = out_height + (window.down.size - 1) * window.down.dilation / window.down.stride;
  int64_t width = out_width + (window.across.size - 1) * window.across.dilation / window.across.stride;
  int64_t places = (out_height - 1) * width + out_width;
  int64_t per_channel = checked_numel("conv", {window.down.stride, window.across.stride, height, width});
  int64_t size = checked_numel("conv", {channels, per_channel});

  Phases(const KernelCall& call, int64_t channel_count, const View& result)
      : window(Window::of(call.attributes)),
        channels(channel_count),
        out_height(result.sizes[2]),
        out_width(result.sizes[3]) {}

  int64_t start_of(int64_t row, int64_t column) const {
    const int64_t phase = row % window.down.stride * window.across.stride + column % window.across.stride;
    return (phase * height + row / window.down.stride) * width + column / window.across.stride;
  }

  /// The channel runs fastest, so that neighbours in the list do not overlap.
  std::vector<int64_t> taps() const {
    std::vector<int64_t> starts;
    for (int64_t i = 0; i < window.down.size; ++i) {
      for (int64_t j = 0; j < window.across.size; ++j) {
        const int64_t start = start_of(i * window.down.dilation, j * window.across.dilation);
        for (int64_t channel = 0; channel < channels; ++channel) starts.push_back(channel * per_channel + start);
      }
    }
    return starts;
  }

  /// Copies the channels from `first` on into `phases`, whose padding it leaves alone, or back out.
  template <class T>
  void exchange(T* phases, const View& images, int64_t image, int64_t first, bool is_inward) const {
    const auto count = [](const Slide& slide, int64_t from, int64_t length, int64_t room) {
      return std::min(divide_up(length - from, slide.stride), room - (from + slide.padding) / slide.stride);
    };
    for (int64_t i = 0; i < std::min(window.down.stride, images.sizes[2]); ++i) {
      for (int64_t j = 0; j < std::min(window.across.stride, images.sizes[3]); ++j) {
        const int64_t rows = count(window.down, i, images.sizes[2], height);
        const int64_t columns = count(window.across, j, images.sizes[3], width);
        const int64_t start = start_of(i + window.down.padding, j + window.across.padding);
        for (int64_t channel = 0; channel < channels && rows > 0 && columns > 0; ++channel) {
          Grid outer = plane_of(images, image, first + channel).at(i, j);
          outer.row_stride *= window.down.stride;
          outer.column_stride *= window.across.stride;
          const Grid inner = dense_grid(phases + channel * per_channel + start, width);
          copy_grid(is_inward ? inner : outer, is_inward ? outer : inner, rows, columns);
        }
      }
    }
  }
};

template <class T>
struct Convolution : Phases {
  int64_t groups, filters;  // in each group
  std::vector<int64_t> starts = taps();
  int64_t depth = std::ssize(starts);
  int64_t work = filters * depth * places / 16 + filters * places + size;  // for one image and group

  Convolution(const KernelCall& call, const View& x, const View& weight, const View& y)
      : Phases(call, weight.sizes[1], y), groups(x.sizes[1] / channels), filters(weight.sizes[0] / groups) {}

  Rows<T> by_tap(T* phases) const { return {phases, 0, 1, starts.data()}; }

  /// Between a weight and a matrix with a row for each filter, and a column for each tap.
  void exchange_weight(Grid matrix, const View& weight, bool is_inward) const {
    for (int64_t tap = 0; tap < depth / channels; ++tap) {
      const int64_t bytes = element_size(weight.dtype);
      const Grid outer{plane_of(weight, 0, 0).at(tap / weight.sizes[3], tap % weight.sizes[3]).data, weight.dtype,
                       weight.strides[0] * bytes, weight.strides[1] * bytes};
      const Grid inner = matrix.at(0, tap * channels);
      copy_grid(is_inward ? inner : outer, is_inward ? outer : inner, weight.sizes[0], channels);
    }
  }

  /// Between a result and a matrix with a row for each filter of a group, and a column for each place.
  void exchange_result(T* matrix, const View& y, int64_t image, int64_t group, bool is_inward) const {
    for (int64_t filter = 0; filter < filters; ++filter) {
      const Grid outer = plane_of(y, image, group * filters + filter);
      const Grid inner = dense_grid(matrix + filter * places, width);
      copy_grid(is_inward ? inner : outer, is_inward ? outer : inner, out_height, out_width);
    }
  }
};

/// The bias is one more tap, which meets a row of ones.
template <class T>
void convolve(const KernelCall& call) {
  const View& x = *call.inputs[0];
  const View& y = *call.outputs[0];
  Convolution<T> conv(call, x, *call.inputs[1], y);
  const bool has_bias = call.inputs.size() > 2;
  const int64_t pitch = conv.depth + (has_bias ? 1 : 0);
  const Scratch<T> weight(y.sizes[1] * pitch);
  conv.exchange_weight(dense_grid(weight.data(), pitch), *call.inputs[1], true);
  if (has_bias) {
    const View& bias = *call.inputs[2];
    copy_grid(dense_grid(&weight[conv.depth], pitch),
              {bias.data, bias.dtype, bias.strides[0] * element_size(bias.dtype), 0}, y.sizes[1], 1);
    conv.starts.push_back(conv.size);
  }
  parallel_for(Partition(x.sizes[0] * conv.groups, conv.work, 1, 32), [&](int64_t begin, int64_t end) {
    const Filled<T> phases(conv.size + conv.places);
    std::fill_n(&phases[conv.size], conv.places, T{1});
    const Scratch<T> result(conv.filters * conv.places);
    for (int64_t item = begin; item < end; ++item) {
      const auto [image, group] = std::div(item, conv.groups);
      conv.exchange(phases.data(), x, image, group * conv.channels, true);
      gemm<T>({conv.filters, conv.places, pitch}, {&weight[group * conv.filters * pitch], pitch},
              conv.by_tap(phases.data()), {result.data(), conv.places});
      conv.exchange_result(result.data(), y, image, group, false);
    }
  });
}

template <class T>
void input_grad(const KernelCall& call) {
  const View& g = *call.inputs[0];
  const View& dx = *call.outputs[0];
  const Convolution<T> conv(call, dx, *call.inputs[1], g);
  const int64_t all_filters = g.sizes[1];
  const Scratch<T> weight(conv.depth * all_filters);
  conv.exchange_weight(dense_grid(weight.data(), all_filters).transposed(), *call.inputs[1], true);
  parallel_for(Partition(g.sizes[0] * conv.groups, conv.work, 1, 32), [&](int64_t begin, int64_t end) {
    const Scratch<T> phases(conv.size);
    const Filled<T> seeds(conv.filters * conv.places);
    const int64_t bytes = conv.channels * dx.strides[1] * element_size(dx.dtype);
    for (int64_t item = begin; item < end; ++item) {
      const auto [image, group] = std::div(item, conv.groups);
      conv.exchange_result(seeds.data(), g, image, group, true);
      std::fill_n(phases.data(), conv.size, T{});
      const Rows<T> sums = conv.by_tap(phases.data());
      gemm<T>({conv.depth, conv.places, conv.filters}, {&weight[group * conv.filters], all_filters},
              {seeds.data(), conv.places}, sums, sums);
      std::memset(dx.data + item * bytes, 0, bytes);  // for what no window reaches
      conv.exchange(phases.data(), dx, image, group * conv.channels, false);
    }
  });
}

/// Each share of the images has a sum of its own.
template <class T>
void weight_grad(const KernelCall& call) {
  const View& x = *call.inputs[0];
  const View& g = *call.inputs[1];
  const View& dw = *call.outputs[0];
  const Convolution<T> conv(call, x, dw, g);
  const Partition shares(x.sizes[0], conv.work * conv.groups, 1, std::clamp<int64_t>((1 << 22) / dw.numel, 2, 16));
  const Filled<T> sums(shares.pieces() * dw.numel);
  parallel_for(shares.pieces() * conv.groups, [&](int64_t item) {
    const auto [share, group] = std::div(item, conv.groups);
    const Filled<T> phases(conv.size);
    const Filled<T> seeds(conv.filters * conv.places);
    const Rows<T> sum{&sums[share * dw.numel + group * conv.filters], g.sizes[1]};
    for (int64_t image = shares.begin(share); image < shares.end(share); ++image) {
      conv.exchange(phases.data(), x, image, group * conv.channels, true);
      conv.exchange_result(seeds.data(), g, image, group, true);
      gemm<T>({conv.depth, conv.filters, conv.places}, conv.by_tap(phases.data()), {seeds.data(), 1, conv.places}, sum,
              sum);
    }
  });
  for (int64_t share = 1; share < shares.pieces(); ++share) {
    for (int64_t i = 0; i < dw.numel; ++i) sums[i] += sums[share * dw.numel + i];
  }
  conv.exchange_weight(dense_grid(sums.data(), g.sizes[1]).transposed(), dw, false);
}

/// Each element's position is laid out as the element is, with -1 in the padding.
template <class T>
void window_argmax(const KernelCall& call) {
  using L = LaneOf<T>;
  using Position = std::make_signed_t<math::Bits<T>>;
  using Positions = decltype(L{} < L{});
  const View& x = *call.inputs[0];
  const View& out = *call.outputs[0];
  const Phases layout(call, 1, out);
  const std::vector<int64_t> starts = layout.taps();
  const Scratch<int32_t> counted(x.sizes[2] * x.sizes[3]);
  for (int32_t i = 0; i < x.sizes[2] * x.sizes[3]; ++i) counted[i] = i;
  View numbering = x;
  numbering.data = reinterpret_cast<std::byte*>(counted.data());
  numbering.dtype = kInt32;
  numbering.strides = dense_strides(x.sizes);
  const Filled<Position> positions(layout.size + kWidth<L>, -1);
  layout.exchange(positions.data(), numbering, 0, 0, true);

  const int64_t places = layout.places;
  parallel_for(Partition(x.sizes[0] * x.sizes[1], places * std::ssize(starts)), [&](int64_t begin, int64_t end) {
    const Filled<T> phases(layout.size + kWidth<L>);
    const Scratch<Position> winners(places + kWidth<L>);
    for (int64_t item = begin; item < end; ++item) {
      const auto [image, channel] = std::div(item, x.sizes[1]);
      layout.exchange(phases.data(), x, image, channel, true);
      for (int64_t i = 0; i < places; i += kWidth<L>) {
        L top{};
        Positions best = Positions{} - 1;
        for (const int64_t start : starts) {
          const L value = load<L>(&phases[start + i]);
          Positions position;
          std::memcpy(&position, &positions[start + i], sizeof position);
          const Positions wins = (position >= 0) & ((best < 0) | (value > top) | math::is_nan(value));
          top = wins ? value : top;
          best = wins ? position : best;
        }
        std::memcpy(&winners[i], &best, sizeof best);
      }
      copy_grid(plane_of(out, image, channel), dense_grid(winners.data(), layout.width), layout.out_height,
                layout.out_width);
    }
  });
}

template <class T>
void add_window_kernels_for(KernelTable& table) {
  table.add(KernelId::kConv, dtype_of<T>(), convolve<T>);
  table.add(KernelId::kConvInputGrad, dtype_of<T>(), input_grad<T>);
  table.add(KernelId::kConvWeightGrad, dtype_of<T>(), weight_grad<T>);
  table.add(KernelId::kWindowArgmax, dtype_of<T>(), window_argmax<T>);
}

}  // namespace

void add_window_kernels(KernelTable& table) {
  add_window_kernels_for<float>(table);
  add_window_kernels_for<double>(table);
}

}  // namespace spool::detail::cpu
