#pragma once

#include <spool/core/backend.h>

namespace spool::detail {

/// How a window slides along one axis. Each number is below 2^31.
struct Slide {
  int64_t size, stride, padding, dilation;
};

/// A convolution's or a pooling's, over the rows and the columns of an image.
struct Window {
  Slide down, across;

  /// In 32 bits, so that it fits an op's attributes.
  struct Packed {
    struct {
      int32_t size, stride, padding, dilation;
    } down, across;
  };

  Attributes attributes() const {
    const auto packed = [](const Slide& slide) -> decltype(Packed::down) {
      return {int32_t(slide.size), int32_t(slide.stride), int32_t(slide.padding), int32_t(slide.dilation)};
    };
    return Packed{packed(down), packed(across)};
  }

  static Window of(const Attributes& attributes) {
    const auto [down, across] = attributes.as<Packed>();
    return {{down.size, down.stride, down.padding, down.dilation},
            {across.size, across.stride, across.padding, across.dilation}};
  }
};

}  // namespace spool::detail
