// Moves runs of neighbouring steps between a scan's operands and registers.
#pragma once

#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/cuda/kernels/teams.h>

namespace spool::detail::gpu {

inline constexpr int kOut = 0;
inline constexpr int kFirst = 1;
inline constexpr int kSecond = 2;

/// Eight floats are one 32-byte sector of memory.
inline constexpr int kRun = 8;

template <class T>
struct Run {
  T values[kRun];
  bool is_backwards = false;  // as a reversed scan finds them in memory

  SPOOL_DEVICE void put_in_order() {
#pragma unroll
    for (int i = 0; i < kRun / 2; ++i) {
      const T front = values[i];
      values[i] = math::select(is_backwards, values[kRun - 1 - i], front);
      values[kRun - 1 - i] = math::select(is_backwards, front, values[kRun - 1 - i]);
    }
    is_backwards = false;
  }
};

struct Cursor {
  Task task;
  Offsets<3> row;
};

template <class T>
class ScanRows {
 public:
  Teams teams;
  bool exclusive;

  explicit ScanRows(const ScanOperands& call)
      : teams(call.rows.count(), call.steps.size,
              is_denser(call.steps.strides[kOut], call.rows.columns().strides[kOut]), kRun),
        exclusive(call.exclusive),
        rows_(call.rows),
        strides_(strides_of<3>(call.steps)) {
    for (int k = 0; k < 3; ++k) {
      operands_[k] = Operand<T>(call.views[k]);
      operands_[k].data = call.starts[k];
    }
  }

  SPOOL_DEVICE Cursor open(int64_t block) const {
    const Task task = teams.task(block);
    return {task, rows_(task.row)};
  }

  /// This member's run in a tile, with `padding` past the end. It is not yet put in order, since that would wait for
  /// the loads before those of the next operand had started.
  SPOOL_DEVICE Run<T> read(int k, const Cursor& cursor, int64_t tile, T padding) const {
    const Place place = locate(k, cursor, tile);
    Run<T> run;
    run.is_backwards = place.is_packed && strides_.of[k] < 0;
    if (place.is_packed) {
#pragma unroll
      for (int p = 0; p < kRun / kPack; ++p) {
        const Pack<T> pack = stored<Pack<T>>(operands_[k].data + place.offset, p);
#pragma unroll
        for (int i = 0; i < kPack; ++i) run.values[p * kPack + i] = pack.values[i];
      }
    } else if (place.count == kRun && operands_[k].is_native()) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) run.values[i] = stored<T>(operands_[k].data + place.offset + i * strides_.of[k]);
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        run.values[i] = i < place.count ? operands_[k].read(place.offset + i * strides_.of[k]) : padding;
      }
    }
    return run;
  }

  SPOOL_DEVICE void write(const Cursor& cursor, int64_t tile, Run<T> run) const {
    const Place place = locate(kOut, cursor, tile);
    if (!place.is_packed) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (i < place.count) operands_[kOut].write(place.offset + i * strides_.of[kOut], run.values[i]);
      }
      return;
    }
    run.is_backwards = strides_.of[kOut] < 0;
    run.put_in_order();
#pragma unroll
    for (int p = 0; p < kRun / kPack; ++p) {
      Pack<T> pack;
#pragma unroll
      for (int i = 0; i < kPack; ++i) pack.values[i] = run.values[p * kPack + i];
      stored<Pack<T>>(operands_[kOut].data + place.offset, p) = pack;
    }
  }

 private:
  static constexpr int kPack = Pack<T>::kSize;

  struct Place {
    int64_t offset;  // of the first step, or if it is packed, of the lowest address
    int count;
    bool is_packed;  // whole, dense and aligned
  };

  SPOOL_DEVICE Place locate(int k, const Cursor& cursor, int64_t tile) const {
    constexpr int64_t kSize = sizeof(T);
    const int64_t first = cursor.task.begin + (tile * teams.members + teams.member()) * kRun;
    const int64_t left = cursor.task.end - first;
    const int64_t stride = strides_.of[k];
    const int64_t offset = cursor.row.of[k] + first * stride;
    if (left < kRun) return {offset, left > 0 ? static_cast<int>(left) : 0, false};
    const int64_t lowest = offset + (stride < 0 ? (kRun - 1) * stride : 0);
    const bool is_packed = operands_[k].is_native() && (stride == kSize || stride == -kSize) &&
                           is_pack_aligned(operands_[k].data + lowest);
    return {is_packed ? lowest : offset, kRun, is_packed};
  }

  Operand<T> operands_[3];
  Layout<3> rows_;
  Offsets<3> strides_;
};

}  // namespace spool::detail::gpu
