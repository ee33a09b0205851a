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
  Shape sizes{};
  Shape strides{};             // in elements
  Storage* storage = nullptr;  // tells held kernels which memory it is (held.h)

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

/// The first byte that a view touches and the one after its last, counted from its first element.
inline std::pair<int64_t, int64_t> extent_of(const View& view) {
  if (view.numel == 0) return {0, 0};
  int64_t low = 0;
  int64_t high = 1;
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
    (view.strides[axis] < 0 ? low : high) += (view.sizes[axis] - 1) * view.strides[axis];
  }
  return {low * element_size(view.dtype), high * element_size(view.dtype)};
}

inline bool have_one_layout(const View& a, const View& b) {
  return a.dtype == b.dtype && a.device == b.device && a.sizes == b.sizes && a.strides == b.strides;
}

/// Writes the offset of each element from the first, in row-major order.
inline void list_offsets(const View& view, int64_t* offsets) {
  if (view.numel == 0) return;
  int64_t count = 1;
  offsets[0] = 0;
  for (int64_t axis = view.sizes.rank() - 1; axis >= 0; count *= view.sizes[axis--]) {
    for (int64_t i = count; i < count * view.sizes[axis]; ++i) offsets[i] = offsets[i - count] + view.strides[axis];
  }
}

/// The same elements, with those axes after the others.
inline View with_axes_last(const View& view, AxisMask axes) {
  View moved = view;
  int64_t next = 0;
  for (const bool is_last : {false, true}) {
    for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
      if (has_axis(axes, axis) != is_last) continue;
      moved.sizes[next] = view.sizes[axis];
      moved.strides[next++] = view.strides[axis];
    }
  }
  moved.refresh();
  return moved;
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
