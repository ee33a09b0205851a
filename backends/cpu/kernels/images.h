// What the kernels for tensors of [N, C, H, W] share.
#pragma once

#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>
#include <spool/core/window.h>

#include <vector>

namespace spool::detail::cpu {

/// Of a tensor with four axes.
inline Grid plane_of(const View& view, int64_t first, int64_t second) {
  const int64_t size = element_size(view.dtype);
  return {view.data + (first * view.strides[0] + second * view.strides[1]) * size, view.dtype, view.strides[2] * size,
          view.strides[3] * size};
}

template <class T>
struct Filled : Scratch<T> {
  explicit Filled(int64_t count, T value = T()) : Scratch<T>(count) { std::fill_n(this->data(), count, value); }
};

/// How many pixels, with the padding, so many windows span.
inline int64_t reach(const Slide& slide, int64_t count) {
  return (count - 1) * slide.stride + (slide.size - 1) * slide.dilation + 1;
}

/// Some evenly spaced planes.
struct Planes {
  Grid first;
  int64_t count, distance;  // in bytes

  /// Every `step`th channel of an image. In a dense tensor they may run on into the next images.
  Planes(const View& view, int64_t image, int64_t channel, int64_t planes, int64_t step = 1)
      : first(plane_of(view, image, channel)),
        count(planes),
        distance(step * view.strides[1] * element_size(view.dtype)) {}

  /// Copies to or from rows of pixels that have those planes side by side. The pitches are in elements.
  template <class T>
  void exchange(T* pixels, int64_t row_pitch, int64_t pitch, int64_t rows, int64_t columns, bool is_inward) const {
    if (row_pitch == columns * pitch && first.row_stride == columns * first.column_stride)
      columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows && columns > 0; ++row) {
      const Grid outer{first.at(row, 0).data, first.dtype, first.column_stride, distance};
      const Grid inner = dense_grid(pixels + row * row_pitch, pitch);
      copy_grid(is_inward ? inner : outer, is_inward ? outer : inner, columns, count);
    }
  }

  /// The same with a lane for each pixel, and no gaps between the rows.
  template <class L>
  void exchange_lanes(L* lanes, int64_t rows, int64_t columns, bool is_inward) const {
    using Element = std::remove_cvref_t<decltype(L{}[0])>;  // a mask's may be `long long`, which has no dtype
    using T = std::conditional_t<std::integral<Element> && sizeof(Element) == 8, int64_t, Element>;
    constexpr auto kLane = static_cast<int64_t>(sizeof(L) / sizeof(T));
    exchange(reinterpret_cast<T*>(lanes), columns * kLane, kLane, rows, columns, is_inward);
  }
};

/// The sizes of a convolution. Any one of its three tensors is the result, and the others are given.
struct ConvSizes {
  const View &x, &weight, &y;
  const View* bias;  // may be null
  Window window;
  int64_t channels = weight.sizes[1], groups = x.sizes[1] / channels, filters = y.sizes[1] / groups;  // in each group
  int64_t taps = window.down.size * window.across.size, depth = channels * taps;
  int64_t pixels = x.sizes[2] * x.sizes[3], places = y.sizes[2] * y.sizes[3];

  /// Zeros, where there is none.
  template <class T>
  void copy_bias(T* to) const {
    if (bias == nullptr) return std::fill(to, to + y.sizes[1], T{});
    copy_grid(dense_grid(to, 0), {bias->data, bias->dtype, 0, bias->strides[0] * element_size(bias->dtype)}, 1,
              y.sizes[1]);
  }
};

/// A matrix with a row for each filter, whose columns go by channel and then by tap. It is a copy only if need be.
template <class T>
class FilterMatrix {
 public:
  explicit FilterMatrix(const View& weight)
      : is_ready_(weight.dtype == dtype_of<T>() && weight.contiguous),
        copied_(is_ready_ ? 0 : weight.numel),
        data_(is_ready_ ? reinterpret_cast<T*>(weight.data) : copied_.data()),
        depth_(weight.numel / weight.sizes[0]) {
    if (is_ready_) return;
    const int64_t size = element_size(weight.dtype);
    const int64_t taps = weight.sizes[2] * weight.sizes[3];
    parallel_for(Partition(weight.sizes[0], depth_), [&](int64_t begin, int64_t end) {
      if (weight.contiguous) {
        return copy_grid(dense_grid((*this)[begin], 0), {weight.data + begin * depth_ * size, weight.dtype, 0, size}, 1,
                         (end - begin) * depth_);
      }
      for (int64_t k = begin * weight.sizes[1]; k < end * weight.sizes[1]; ++k) {
        copy_grid(dense_grid(data_ + k * taps, weight.sizes[3]),
                  plane_of(weight, k / weight.sizes[1], k % weight.sizes[1]), weight.sizes[2], weight.sizes[3]);
      }
    });
  }

  T* operator[](int64_t filter) const { return data_ + filter * depth_; }

 private:
  bool is_ready_;
  Scratch<T> copied_;
  T* data_;
  int64_t depth_;
};

/// Which of a convolution's tensors to compute.
enum class Wanted : uint8_t { kResult, kInputGrad, kWeightGrad };

// Two of the layouts that convolution.cpp chooses from.
template <class T>
void convolve_narrow_groups(const ConvSizes& conv, Wanted wanted);
template <class T>
void convolve_small_maps(const ConvSizes& conv, Wanted wanted);

}  // namespace spool::detail::cpu
