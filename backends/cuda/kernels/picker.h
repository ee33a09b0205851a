// What gather and scatter share.
#pragma once

#include <spool/backends/cuda/kernels/index_check.h>
#include <spool/backends/cuda/kernels/layout.h>

namespace spool::detail::gpu {

inline constexpr int kPicked = 0;  // has the shape of the index
inline constexpr int kIndex = 1;
inline constexpr int kTable = 2;  // is indexed along one axis
using PickerViews = std::array<const View*, 3>;

/// Reads the indices, and checks them against the table.
struct Picker : IndexCheck {
  const std::byte* indices;
  bool are_int32;
  int64_t stride;  // of the table's indexed axis, in bytes

  Picker(const Work& work, const PickerViews& views, int64_t table_axis)
      : IndexCheck(work, table_axis, views[kTable]->sizes[table_axis]),
        indices(views[kIndex]->data),
        are_int32(views[kIndex]->dtype == kInt32),
        stride(views[kTable]->strides[axis] * element_size(views[kTable]->dtype)) {}

  SPOOL_DEVICE int64_t read(int64_t offset) const {
    const std::byte* at = indices + offset;
    return are_int32 ? *reinterpret_cast<const int32_t*>(at) : *reinterpret_cast<const int64_t*>(at);
  }
};

/// The axes of the index in `mask`. The table does not move along the indexed one.
inline Walk walk_beside_index(PickerViews views, int64_t axis, AxisMask mask = -1) {
  View rest = *views[kTable];
  rest.strides[axis] = 0;
  views[kTable] = &rest;
  return walk_of(views, views[kIndex]->sizes, mask);
}

/// Whether the index stays the same along the walk's last axis, as that of index_select does, and the rows are dense.
inline bool picks_whole_rows(const Walk& walk, Dtype dtype) {
  const Strides& across = walk.columns().strides;
  return across[kIndex] == 0 && across[kPicked] == element_size(dtype) && across[kTable] == element_size(dtype);
}

/// The most bytes, up to 16, that one instruction can move in every row of a walk.
inline int64_t widest_word(const PickerViews& views, const Picker& picker, const Walk& walk) {
  const Dtype dtype = views[kTable]->dtype;
  const bool has_rows = picks_whole_rows(walk, dtype);
  int64_t bits = 16 | picker.stride | element_size(dtype) * (has_rows ? walk.columns().size : 1);
  for (const int operand : {kPicked, kTable}) {
    bits |= reinterpret_cast<intptr_t>(views[operand]->data);
    for (int axis = 0; axis < walk.rank() - (has_rows ? 1 : 0); ++axis) bits |= walk[axis].strides[operand];
  }
  return bits & -bits;
}

}  // namespace spool::detail::gpu
