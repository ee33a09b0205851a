// Convolution of small images with many channels. Most of the windows then hang over an edge, and the weights outweigh
// the images. So nothing is padded: each tap is one product, of just the pixels that it meets. And the work is cut into
// tiles of the weights, each of which serves many images while it is in the cache.
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/images.h>
#include <spool/core/device.h>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kRunPlaces = 1024;  // a tile is packed again for each run of images

/// At least so many elements, in an odd number of cache lines, so that rows do not crowd into a few sets.
int64_t spread_pitch(int64_t count) { return round_up(count, 16) | 16; }

/// Equal cuts of at most `most`, which is a multiple of `multiple`.
Partition tiles_of(int64_t count, int64_t most, int64_t multiple) {
  Partition tiles(count, 1);
  tiles.per_piece = round_up(divide_up(count, divide_up(count, most)), multiple);
  return tiles;
}

/// A copy of a batch, with a row for each pixel of each image.
template <class T>
struct PixelRows {
  int64_t pitch, per_image;
  Scratch<T> rows;

  explicit PixelRows(const View& images)
      : pitch(spread_pitch(images.sizes[1])),
        per_image(images.sizes[2] * images.sizes[3] * pitch),
        rows(images.sizes[0] * per_image) {
    parallel_for(Partition(images.sizes[0], per_image), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        Planes(images, image, 0, images.sizes[1])
            .exchange(at(image, 0), images.sizes[3] * pitch, pitch, images.sizes[2], images.sizes[3], true);
      }
    });
  }

  T* at(int64_t image, int64_t channel) const { return &rows[image * per_image + channel]; }
};

/// Where a tap meets a pixel, and not the padding, over a run of images: the rows of the pixels and of the places.
struct Meetings {
  int64_t tap, per_image;
  std::vector<int64_t> pixels, places;
};

/// Of each tap that has any.
std::vector<Meetings> meetings_of(const ConvSizes& conv, int64_t images, int64_t pixel_pitch, int64_t place_pitch) {
  const auto& [down, across] = conv.window;
  std::vector<Meetings> all;
  for (int64_t tap = 0; tap < conv.taps; ++tap) {
    Meetings met{tap, 0, {}, {}};
    for (int64_t place = 0; place < conv.places; ++place) {
      const int64_t i = place / conv.y.sizes[3] * down.stride + tap / across.size * down.dilation - down.padding;
      const int64_t j = place % conv.y.sizes[3] * across.stride + tap % across.size * across.dilation - across.padding;
      if (i < 0 || i >= conv.x.sizes[2] || j < 0 || j >= conv.x.sizes[3]) continue;
      met.pixels.push_back((i * conv.x.sizes[3] + j) * pixel_pitch);
      met.places.push_back(place * place_pitch);
      ++met.per_image;
    }
    for (int64_t k = 0; k < (images - 1) * met.per_image; ++k) {
      met.pixels.push_back(met.pixels[k] + conv.pixels * pixel_pitch);
      met.places.push_back(met.places[k] + conv.places * place_pitch);
    }
    if (met.per_image > 0) all.push_back(std::move(met));
  }
  return all;
}

/// The weights of some filters and channels, as a matrix for each tap.
template <class T>
class WeightTile {
 public:
  WeightTile(const ConvSizes& conv, int64_t most_filters, int64_t most_channels)
      : conv_(conv),
        pitch_(spread_pitch(most_filters)),
        turned_(conv.taps > 1 ? most_channels * conv.taps * pitch_ : 0) {}

  void load(T* corner, int64_t filters, int64_t channels) {
    corner_ = corner;
    if (conv_.taps == 1) return;
    copy_grid(dense_grid(turned_.data(), pitch_), dense_grid(corner, conv_.depth).transposed(), channels * conv_.taps,
              filters);
  }

  /// With a row for each channel.
  Rows<const T> operator[](int64_t tap) const {
    if (conv_.taps == 1) return {corner_, 1, conv_.depth};
    return {&turned_[tap * pitch_], conv_.taps * pitch_};
  }

 private:
  const ConvSizes& conv_;
  int64_t pitch_;
  Scratch<T> turned_;
  const T* corner_ = nullptr;
};

/// From x to y, or if not `is_forward`, from the gradient of y to that of x. An element's bits do not depend on the
/// cuts of the images or of the columns.
template <class T>
void through_taps(const ConvSizes& conv, bool is_forward) {
  const View& out = is_forward ? conv.y : conv.x;
  const int64_t count = out.sizes[0];
  const int64_t spots = out.sizes[2] * out.sizes[3];
  const PixelRows<T> in(is_forward ? conv.x : conv.y);
  const FilterMatrix<T> matrix(conv.weight);
  const Scratch<T> bias(conv.y.sizes[1]);
  conv.copy_bias(bias.data());
  const Partition columns = tiles_of(out.sizes[1] / conv.groups, conv.taps > 1 ? 64 : 128, 16);
  const Partition terms = tiles_of(is_forward ? conv.channels : conv.filters, conv.taps > 9 ? 128 : 256, 1);
  const int64_t tiles = conv.groups * columns.pieces();
  const int64_t for_threads = tiles < 4 * get_num_threads() && tiles % get_num_threads() != 0 ? get_num_threads() : 1;
  const Partition runs = tiles_of(
      count, divide_up(count, round_up(divide_up(count * std::max(conv.places, spots), kRunPlaces), for_threads)), 1);
  const int64_t pitch = spread_pitch(columns.per_piece);
  const std::vector<Meetings> meetings =
      meetings_of(conv, runs.per_piece, is_forward ? in.pitch : pitch, is_forward ? pitch : in.pitch);
  const int64_t work = (runs.per_piece * conv.places / 16 + 1) * columns.per_piece * terms.count * conv.taps;
  parallel_for(Partition(runs.pieces() * tiles, work), [&](int64_t begin, int64_t end) {
    const Scratch<T> sums(runs.per_piece * spots * pitch);
    WeightTile<T> weights(conv, (is_forward ? columns : terms).per_piece, (is_forward ? terms : columns).per_piece);
    for (int64_t item = begin; item < end; ++item) {
      const auto [run, tile] = std::div(item, tiles);
      const auto [group, part] = std::div(tile, columns.pieces());
      const int64_t images = runs.end(run) - runs.begin(run);
      const int64_t left = columns.begin(part);
      const int64_t width = columns.end(part) - left;
      if (conv.bias == nullptr) std::fill_n(sums.data(), images * spots * pitch, T{});
      for (int64_t row = 0; conv.bias != nullptr && row < images * spots; ++row)
        std::copy_n(&bias[group * conv.filters + left], width, &sums[row * pitch]);
      for (int64_t first = 0; first < terms.count; first += terms.per_piece) {
        const int64_t depth = std::min(terms.per_piece, terms.count - first);
        const auto [filter, channel] = is_forward ? std::pair(left, first) : std::pair(first, left);
        weights.load(matrix[group * conv.filters + filter] + channel * conv.taps, is_forward ? width : depth,
                     is_forward ? depth : width);
        for (const Meetings& met : meetings) {
          const Rows<T> sum{sums.data(), 0, 1, (is_forward ? met.places : met.pixels).data()};
          gemm<T>({images * met.per_image, width, depth},
                  {in.at(runs.begin(run), group * terms.count + first), 0, 1,
                   (is_forward ? met.pixels : met.places).data()},
                  is_forward ? weights[met.tap] : weights[met.tap].transposed(), sum, sum);
        }
      }
      for (int64_t k = 0; k < images; ++k) {
        Planes(out, runs.begin(run) + k, group * columns.count + left, width)
            .exchange(&sums[k * spots * pitch], out.sizes[3] * pitch, pitch, out.sizes[2], out.sizes[3], false);
      }
    }
  });
}

/// Each tile goes through all the images, so its bits do not depend on the cuts of the channels.
template <class T>
void weight_grad_by_taps(const ConvSizes& conv) {
  const PixelRows<T> x(conv.x);
  const PixelRows<T> g(conv.y);
  const Partition runs = tiles_of(conv.x.sizes[0], divide_up(kRunPlaces, conv.places), 1);
  const std::vector<Meetings> meetings = meetings_of(conv, runs.per_piece, x.pitch, g.pitch);
  const Partition filters = tiles_of(conv.filters, conv.taps > 1 ? 64 : 128, 16);
  const int64_t tiles = conv.groups * filters.pieces();
  const int64_t for_threads = divide_up(conv.channels, divide_up(get_num_threads(), tiles));
  const Partition channels = tiles_of(conv.channels, std::min<int64_t>(for_threads, conv.taps > 1 ? 132 : 264), 1);
  const int64_t pitch = spread_pitch(filters.per_piece);
  const int64_t size = channels.per_piece * conv.taps * pitch;
  const int64_t bytes = element_size(conv.weight.dtype);
  const Partition items(tiles * channels.pieces(), size * (runs.count * conv.places / 16 + 1));
  parallel_for(items, [&](int64_t begin, int64_t end) {
    const Scratch<T> sums(size);
    for (int64_t item = begin; item < end; ++item) {
      const auto [tile, band] = std::div(item, channels.pieces());
      const auto [group, part] = std::div(tile, filters.pieces());
      const int64_t filter = group * conv.filters + filters.begin(part);
      const int64_t width = filters.end(part) - filters.begin(part);
      const int64_t height = channels.end(band) - channels.begin(band);
      std::fill_n(sums.data(), size, T{});
      for (int64_t run = 0; run < runs.pieces(); ++run) {
        for (const Meetings& met : meetings) {
          const Rows<T> sum{&sums[met.tap * pitch], conv.taps * pitch};
          gemm<T>(
              {height, width, (runs.end(run) - runs.begin(run)) * met.per_image},
              {x.at(runs.begin(run), group * conv.channels + channels.begin(band)), 1, 1, nullptr, met.pixels.data()},
              {g.at(runs.begin(run), filter), 0, 1, met.places.data()}, sum, sum);
        }
      }
      copy_grid(
          {plane_of(conv.weight, filter, channels.begin(band)).data, conv.weight.dtype, bytes, conv.depth * bytes},
          dense_grid(sums.data(), pitch), height * conv.taps, width);
    }
  });
}

}  // namespace

template <class T>
void convolve_small_maps(const ConvSizes& conv, Wanted wanted) {
  wanted == Wanted::kWeightGrad ? weight_grad_by_taps<T>(conv) : through_taps<T>(conv, wanted == Wanted::kResult);
}

template void convolve_small_maps<float>(const ConvSizes&, Wanted);
template void convolve_small_maps<double>(const ConvSizes&, Wanted);

}  // namespace spool::detail::cpu
