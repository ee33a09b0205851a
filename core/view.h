#pragma once

#include <spool/core/attributes.h>
#include <spool/core/device.h>
#include <spool/core/dtype.h>
#include <spool/core/shape.h>

#include <cstddef>
#include <cstdint>

namespace spool::detail {

class Storage;

/// Where a tensor's elements lie: all that a kernel sees of it. It owns nothing.
struct View {
  std::byte* data = nullptr;  // the first element
  int64_t numel = 0;
  Dtype dtype = kFloat32;
  Device device{};
  bool contiguous = true;
  uint32_t tag = 0;  // for a recording: which of its arguments this is a view of
  Shape sizes{};
  Shape strides{};             // in elements
  Storage* storage = nullptr;  // for a recording too

  /// Derives `numel` and `contiguous` after the sizes or strides changed.
  void refresh() {
    numel = 1;
    contiguous = true;
    for (int64_t axis = sizes.rank() - 1; axis >= 0; --axis) {
      contiguous = contiguous && (sizes[axis] == 1 || strides[axis] == numel);
      numel *= sizes[axis];
    }
    contiguous = contiguous || numel == 0;
  }

  void advance(int64_t elements) { data += elements * element_size(dtype); }

  /// Keeps `length` steps of one axis, from `start`.
  void narrow(int64_t axis, int64_t start, int64_t length) {
    sizes[axis] = length;
    refresh();
    if (numel > 0) advance(start * strides[axis]);
  }
};

/// Row-major strides for `sizes`.
inline Shape dense_strides(const Shape& sizes) {
  Shape strides = sizes;
  int64_t step = 1;
  for (int64_t axis = sizes.rank() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<int64_t>(sizes[axis], 1);
  }
  return strides;
}

/// The stride of `view` along an axis of a shape of rank `rank` that it is broadcast to.
inline int64_t broadcast_stride(const View& view, int64_t axis, int64_t rank) {
  const int64_t own = axis - (rank - view.sizes.rank());
  return own < 0 || view.sizes[own] == 1 ? 0 : view.strides[own];
}

inline View diagonal_layout(View layout, const DiagonalAxes& diagonal) {
  const auto [offset, axis1, axis2] = diagonal;
  const int64_t rows = layout.sizes[axis1];
  const int64_t columns = layout.sizes[axis2];
  const int64_t length =
      std::max<int64_t>(offset >= 0 ? std::min(rows, columns - offset) : std::min(rows + offset, columns), 0);
  if (length > 0 && layout.numel > 0)
    layout.advance(offset >= 0 ? offset * layout.strides[axis2] : -offset * layout.strides[axis1]);
  const int64_t stride = layout.strides[axis1] + layout.strides[axis2];
  for (const int64_t axis : {std::max(axis1, axis2), std::min(axis1, axis2)}) {
    layout.sizes.erase(axis);
    layout.strides.erase(axis);
  }
  layout.sizes.push_back(length);
  layout.strides.push_back(stride);
  return layout;
}

/// A hash of all the elements of a view on the CPU, at about the speed of reading them. It is never 0.
uint32_t fingerprint(const View& view);

}  // namespace spool::detail
