// Convolution, with no unfolded copy of the windows. Many narrow groups, and small images with many channels, have
// files of their own. A window of one pixel is a plain product. For the rest there are two layouts.
//
// With many channels, the lanes of a vector are channels. Some images are padded (`Padded`), and the matrix of their
// windows is read from there by two lists: where each place of the window starts, and how far on each tap lies.
//
// With few, the lanes are places. An image is padded, and split into a plane for each phase of the strides (`Phases`).
// Then what one tap meets, over all its places, is a single stretch of memory, and serves as a row of a matrix as it
// lies. Between the rows of places, that stretch has a few that are no use; they are computed and dropped.
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/images.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/core/device.h>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kManyChannels = 16;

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

  /// To a matrix with a row for each filter, and a column for each tap.
  void copy_weight(Grid matrix, const View& weight) const {
    for (int64_t tap = 0; tap < depth / channels; ++tap) {
      const int64_t bytes = element_size(weight.dtype);
      const Grid outer{plane_of(weight, 0, 0).at(tap / weight.sizes[3], tap % weight.sizes[3]).data, weight.dtype,
                       weight.strides[0] * bytes, weight.strides[1] * bytes};
      copy_grid(matrix.at(0, tap * channels), outer, weight.sizes[0], channels);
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
void convolve_phases(const KernelCall& call) {
  const View& x = *call.inputs[0];
  const View& y = *call.outputs[0];
  Convolution<T> conv(call, x, *call.inputs[1], y);
  const bool has_bias = call.inputs.size() > 2;
  const int64_t pitch = conv.depth + (has_bias ? 1 : 0);
  const Scratch<T> weight(y.sizes[1] * pitch);
  conv.copy_weight(dense_grid(weight.data(), pitch), *call.inputs[1]);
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
void input_grad_phases(const KernelCall& call) {
  const View& g = *call.inputs[0];
  const View& dx = *call.outputs[0];
  const Convolution<T> conv(call, dx, *call.inputs[1], g);
  const int64_t all_filters = g.sizes[1];
  const Scratch<T> weight(conv.depth * all_filters);
  conv.copy_weight(dense_grid(weight.data(), all_filters).transposed(), *call.inputs[1]);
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

/// The layout of a run of images, each with the channels of one group, as far as the windows reach.
struct Padded : ConvSizes {
  /// Each product packs its right factor, so it should have about this many places.
  static constexpr int64_t kEnoughPlaces = 512;
  static constexpr int64_t kMostElements = 1 << 19;  // in a run of several images

  int64_t height = reach(window.down, y.sizes[2]), width = reach(window.across, y.sizes[3]);
  int64_t size = checked_numel("conv", {channels, height, width});
  int64_t rows = std::clamp<int64_t>(height - window.down.padding, 0, x.sizes[2]);  // of the image, within that
  int64_t columns = std::clamp<int64_t>(width - window.across.padding, 0, x.sizes[3]);
  int64_t corner = rows > 0 && columns > 0 ? window.down.padding* width + window.across.padding : 0;
  int64_t work = filters * depth * places / 16 + filters * places + size;  // for one image and group

  explicit Padded(const ConvSizes& sizes) : ConvSizes(sizes) {}

  /// How many of `count` images to take at once, in runs of one length whose number is a multiple of `parts`.
  int64_t run_length(int64_t count, int64_t parts) const {
    const int64_t most = std::clamp<int64_t>(kMostElements / size, 1, divide_up(kEnoughPlaces, places));
    return divide_up(count, round_up(divide_up(count, most), parts));
  }

  /// Where each place of each image starts, if pixels are `step` apart.
  std::vector<int64_t> place_starts(int64_t images, int64_t step) const {
    std::vector<int64_t> starts;
    starts.reserve(images * places);
    for (int64_t image = 0; image < images; ++image) {
      for (int64_t i = 0; i < y.sizes[2]; ++i) {
        for (int64_t j = 0; j < y.sizes[3]; ++j)
          starts.push_back(image * size + (i * window.down.stride * width + j * window.across.stride) * step);
      }
    }
    return starts;
  }

  /// In pixels, from the start of a place.
  int64_t tap_start(int64_t tap) const {
    return tap / window.across.size * window.down.dilation * width + tap % window.across.size * window.across.dilation;
  }

  /// For a plane to each channel, in the order of a filter's weights.
  std::vector<int64_t> tap_starts() const {
    std::vector<int64_t> starts(depth);
    for (int64_t k = 0; k < depth; ++k) starts[k] = k < taps ? tap_start(k) : starts[k - taps] + height * width;
    return starts;
  }

  /// Copies `count` channels of an image to such planes, whose padding it leaves alone.
  template <class T>
  void fill_planes(T* planes, int64_t image, int64_t first, int64_t count) const {
    for (int64_t k = 0; k < count && rows > 0 && columns > 0; ++k)
      copy_grid(dense_grid(planes + k * height * width + corner, width), plane_of(x, image, first + k), rows, columns);
  }

  /// Between a result and a matrix with a row for each place of some images, and a column for each filter of a group.
  template <class T>
  void exchange_result(T* matrix, int64_t first, int64_t images, int64_t group, bool is_inward) const {
    for (int64_t k = 0; k < images; ++k) {
      Planes(y, first + k, group * filters, filters)
          .exchange(matrix + k * places * filters, y.sizes[3] * filters, filters, y.sizes[2], y.sizes[3], is_inward);
    }
  }
};

/// All the images and groups, in runs for the threads. An element's bits do not depend on these cuts.
struct Runs {
  const Padded& conv;
  int64_t length = conv.run_length(conv.x.sizes[0], divide_up(get_num_threads(), conv.groups));
  Partition pieces{divide_up(conv.x.sizes[0], length) * conv.groups, conv.work* length, 1, 4 * get_num_threads()};

  /// Its first image, how many it has, and its group.
  std::array<int64_t, 3> operator[](int64_t run) const {
    const int64_t first = run / conv.groups * length;
    return {first, std::min(length, conv.x.sizes[0] - first), run % conv.groups};
  }
};

template <class T>
void convolve_padded(const Padded& conv) {
  const FilterMatrix<T> filters(conv.weight);
  const Scratch<T> bias(conv.y.sizes[1]);
  conv.copy_bias(bias.data());
  const Runs runs{conv};
  const std::vector<int64_t> places = conv.place_starts(runs.length, 1);
  const std::vector<int64_t> taps = conv.tap_starts();
  parallel_for(runs.pieces, [&](int64_t begin, int64_t end) {
    const Filled<T> planes(runs.length * conv.size);
    const Scratch<T> result(runs.length * conv.places * conv.filters);
    for (int64_t run = begin; run < end; ++run) {
      const auto [first, images, group] = runs[run];
      for (int64_t k = 0; k < images; ++k)
        conv.fill_planes(&planes[k * conv.size], first + k, group * conv.channels, conv.channels);
      gemm<T>({images * conv.places, conv.filters, conv.depth}, {planes.data(), 0, 1, places.data(), taps.data()},
              {filters[group * conv.filters], 1, conv.depth}, {result.data(), conv.filters},
              {&bias[group * conv.filters]});
      conv.exchange_result(result.data(), first, images, group, false);
    }
  });
}

/// Each tap adds a product to the pixels that it met, which have their channels side by side.
template <class T>
void input_grad_padded(const Padded& conv) {
  const View& dx = conv.x;
  const Scratch<T> filters(conv.weight.numel);  // whose columns go by tap and then by channel
  parallel_for(Partition(conv.y.sizes[1], conv.depth), [&](int64_t begin, int64_t end) {
    const auto& [down, across] = conv.window;
    for (int64_t filter = begin; filter < end; ++filter) {
      Planes(conv.weight, filter, 0, conv.channels)
          .exchange(&filters[filter * conv.depth], across.size * conv.channels, conv.channels, down.size, across.size,
                    true);
    }
  });
  const Runs runs{conv};
  const std::vector<int64_t> places = conv.place_starts(runs.length, conv.channels);
  if (conv.rows < dx.sizes[2] || conv.columns < dx.sizes[3])  // no window reaches the rest
    std::memset(dx.data, 0, dx.numel * element_size(dx.dtype));
  parallel_for(runs.pieces, [&](int64_t begin, int64_t end) {
    const Scratch<T> pixels(runs.length * conv.size);
    const Scratch<T> seeds(runs.length * conv.places * conv.filters);
    for (int64_t run = begin; run < end; ++run) {
      const auto [first, images, group] = runs[run];
      conv.exchange_result(seeds.data(), first, images, group, true);
      std::fill_n(pixels.data(), images * conv.size, T{});
      for (int64_t tap = 0; tap < conv.taps; ++tap) {
        const Rows<T> sums{&pixels[conv.tap_start(tap) * conv.channels], 0, 1, places.data()};
        gemm<T>({images * conv.places, conv.channels, conv.filters}, {seeds.data(), conv.filters},
                {&filters[group * conv.filters * conv.depth + tap * conv.channels], conv.depth}, sums, sums);
      }
      for (int64_t k = 0; k < images; ++k) {
        Planes(dx, first + k, group * conv.channels, conv.channels)
            .exchange(&pixels[k * conv.size + conv.corner * conv.channels], conv.width * conv.channels, conv.channels,
                      conv.rows, conv.columns, false);
      }
    }
  });
}

/// Each share of the images has a sum of its own. Where those are too few for the threads, they are cut by channels.
template <class T>
void weight_grad_padded(const Padded& conv) {
  const View& dw = conv.weight;
  const int64_t count = conv.x.sizes[0];
  const int64_t worthwhile = std::min((1 << 20) / dw.numel, count * conv.places / Padded::kEnoughPlaces);
  const Partition shares(count, conv.work * conv.groups, 1, std::clamp<int64_t>(worthwhile, 1, 16));
  const int64_t items = shares.pieces() * conv.groups;
  const Partition bands(conv.channels, conv.work * shares.per_piece / conv.channels, 1,
                        divide_up(get_num_threads(), items));
  const int64_t length = conv.run_length(shares.per_piece, 1);
  const std::vector<int64_t> places = conv.place_starts(length, 1);
  const std::vector<int64_t> taps = conv.tap_starts();
  const int64_t per_group = conv.depth * conv.filters;
  const Scratch<T> sums(items * per_group);
  parallel_for(items * bands.pieces(), [&](int64_t piece) {
    const auto [band, item] = std::div(piece, items);
    const auto [share, group] = std::div(item, conv.groups);
    const int64_t channels = bands.end(band) - bands.begin(band);
    const Filled<T> planes(length * conv.size);
    const Scratch<T> seeds(length * conv.places * conv.filters);
    const Rows<T> sum{&sums[item * per_group + bands.begin(band) * conv.taps * conv.filters], conv.filters};
    for (int64_t first = shares.begin(share); first < shares.end(share); first += length) {
      const int64_t images = std::min(length, shares.end(share) - first);
      for (int64_t k = 0; k < images; ++k)
        conv.fill_planes(&planes[k * conv.size], first + k, group * conv.channels + bands.begin(band), channels);
      conv.exchange_result(seeds.data(), first, images, group, true);
      gemm<T>({channels * conv.taps, conv.filters, images * conv.places},
              {planes.data(), 0, 1, taps.data(), places.data()}, {seeds.data(), conv.filters}, sum,
              first > shares.begin(share) ? sum : Rows<T>{});
    }
  });
  const Partition rows(conv.depth, conv.filters * shares.pieces(), 16);
  parallel_for(Partition(conv.groups * rows.pieces(), rows.per_piece * conv.filters), [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const auto [group, part] = std::div(piece, rows.pieces());
      const int64_t height = rows.end(part) - rows.begin(part);
      T* const total = &sums[group * per_group + rows.begin(part) * conv.filters];
      for (int64_t share = 1; share < shares.pieces(); ++share) {
        for (int64_t i = 0; i < height * conv.filters; ++i) total[i] += total[share * dw.numel + i];
      }
      const int64_t bytes = element_size(dw.dtype);
      const Grid by_tap{dw.data + group * per_group * bytes, dw.dtype, bytes, conv.depth * bytes};
      copy_grid(by_tap.at(rows.begin(part), 0), dense_grid(total, conv.filters), height, conv.filters);
    }
  });
}

/// Whether each window is the one pixel at its place.
bool is_pointwise(const Slide& slide) { return slide.size == 1 && slide.stride == 1 && slide.padding == 0; }

/// Then the result, or the gradient by the images, is a product with each image. Dense images of T need no copy.
template <class T>
void convolve_pointwise(const ConvSizes& conv, bool is_forward) {
  const FilterMatrix<T> matrix(conv.weight);
  const Scratch<T> bias(conv.y.sizes[1]);
  conv.copy_bias(bias.data());
  const View& in = is_forward ? conv.x : conv.y;
  const View& out = is_forward ? conv.y : conv.x;
  const int64_t depth = in.sizes[1] / conv.groups;
  const int64_t height = out.sizes[1] / conv.groups;
  const int64_t places = conv.places;
  const bool is_ready = in.contiguous && in.dtype == dtype_of<T>() && out.dtype == dtype_of<T>();
  const int64_t work = height * (depth / 16 + 1);
  const int64_t items = in.sizes[0] * conv.groups;
  const Partition bands(places, work, 16, is_ready ? divide_up(get_num_threads(), items) : 1);
  parallel_for(Partition(items * bands.pieces(), work * bands.per_piece), [&](int64_t begin, int64_t end) {
    const Scratch<T> copies(is_ready ? 0 : (depth + height) * places);
    for (int64_t piece = begin; piece < end; ++piece) {
      const auto [item, band] = std::div(piece, bands.pieces());
      const auto [image, group] = std::div(item, conv.groups);
      for (int64_t k = 0; k < depth && !is_ready; ++k) {
        copy_grid(dense_grid(&copies[k * places], in.sizes[3]), plane_of(in, image, group * depth + k), in.sizes[2],
                  in.sizes[3]);
      }
      const int64_t left = bands.begin(band);
      const int64_t width = bands.end(band) - left;
      std::byte* const target = plane_of(out, image, group * height).data;
      const T* const pixels = is_ready ? reinterpret_cast<T*>(in.data) + item * depth * places : copies.data();
      const Rows<T> sums{(is_ready ? reinterpret_cast<T*>(target) : &copies[depth * places]) + left, places};
      const Rows<const T> weights{matrix[group * conv.filters], conv.channels};
      gemm<T>({height, width, depth}, is_forward ? weights : weights.transposed(), {pixels + left, places}, sums);
      for (int64_t k = 0; conv.bias != nullptr && k < height; ++k)
        std::for_each(sums[k], sums[k] + width, [shift = bias[group * height + k]](T& sum) { sum += shift; });
      if (!is_ready)
        copy_grid({target, out.dtype, 0, element_size(out.dtype)}, dense_grid(sums.data, 0), 1, height * places);
    }
  });
}

template <class T>
void convolve(const KernelCall& call, const ConvSizes& conv, Wanted wanted) {
  // With narrow groups each pixel gathers its gradient, in vain if the windows are nearly as large as the image.
  const bool has_few_places = conv.pixels / conv.window.down.stride / conv.window.across.stride > 64 * conv.places;
  if (conv.groups >= 8 && std::max(conv.channels, conv.filters) < kManyChannels &&
      !(wanted == Wanted::kInputGrad && has_few_places))
    return convolve_narrow_groups<T>(conv, wanted);
  if (wanted != Wanted::kWeightGrad && conv.places > 128 && is_pointwise(conv.window.down) &&
      is_pointwise(conv.window.across))
    return convolve_pointwise<T>(conv, wanted == Wanted::kResult);
  // A product for each tap pays if both its sides are long, or if it is the only one.
  const bool is_wide = std::min(conv.channels, conv.filters) >= 3 * kManyChannels;
  if (is_wide ? conv.places <= 256 : conv.taps == 1 && conv.places <= 128 && conv.channels >= kManyChannels)
    return convolve_small_maps<T>(conv, wanted);
  if (wanted == Wanted::kWeightGrad) return weight_grad_padded<T>(Padded(conv));
  if (wanted == Wanted::kInputGrad)
    return conv.channels < kManyChannels ? input_grad_phases<T>(call) : input_grad_padded<T>(Padded(conv));
  // Turning a large result round costs more than packing a few taps.
  const bool is_shallow = conv.filters < kManyChannels || (conv.depth < 2 * conv.filters && conv.places > 128);
  is_shallow ? convolve_phases<T>(call) : convolve_padded<T>(Padded(conv));
}

template <class T>
void add_convolution_kernels_for(KernelTable& table) {
  table.add(KernelId::kConv, dtype_of<T>(), [](const KernelCall& call) {
    const View* bias = call.inputs.size() > 2 ? call.inputs[2] : nullptr;
    convolve<T>(call, {*call.inputs[0], *call.inputs[1], call.output(), bias, Window::of(call.attributes)},
                Wanted::kResult);
  });
  table.add(KernelId::kConvInputGrad, dtype_of<T>(), [](const KernelCall& call) {
    convolve<T>(call, {call.output(), *call.inputs[1], *call.inputs[0], nullptr, Window::of(call.attributes)},
                Wanted::kInputGrad);
  });
  table.add(KernelId::kConvWeightGrad, dtype_of<T>(), [](const KernelCall& call) {
    convolve<T>(call, {*call.inputs[0], call.output(), *call.inputs[1], nullptr, Window::of(call.attributes)},
                Wanted::kWeightGrad);
  });
}

}  // namespace

void add_convolution_kernels(KernelTable& table) {
  add_convolution_kernels_for<float>(table);
  add_convolution_kernels_for<double>(table);
}

}  // namespace spool::detail::cpu
