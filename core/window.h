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

  Attributes attributes() const {
    const auto both = [&](int64_t Slide::*field) { return (down.*field << 32) | across.*field; };
    return {{both(&Slide::stride), both(&Slide::padding), both(&Slide::dilation)},
            {static_cast<double>(down.size), static_cast<double>(across.size)}};
  }

  static Window of(const Attributes& attributes) {
    const auto slide = [&](size_t axis) {
      const auto half = [&](size_t k) {
        return axis == 0 ? attributes.ints[k] >> 32 : attributes.ints[k] & UINT32_MAX;
      };
      return Slide{static_cast<int64_t>(attributes.reals[axis]), half(0), half(1), half(2)};
    };
    return {slide(0), slide(1)};
  }
};

}  // namespace spool::detail
