// Reductions and scans work on rows of steps. The threads of a block form teams, one for each of a few neighbouring
// rows, and where there are too few rows to fill the GPU each is cut into segments. All this depends on the sizes
// alone, so the order of a sum is the same on every run and every GPU.
#pragma once

#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/math/lane.h>

#include <cstring>

namespace spool::detail::gpu {

/// A team's stretch of one row.
struct Task {
  int64_t row;  // some real row, even for a team that has none
  int64_t segment;
  int64_t begin, end;
  bool is_real;
};

struct Teams {
  int64_t rows;
  int64_t length;
  int members;  // a power of two
  int64_t segments;
  int64_t tiles;   // in a segment. In a tile each member takes one run of steps.
  int64_t blocks;  // of work

  /// With whole rows there is one segment, and as few tiles as can be.
  enum Cut : bool { kSegments, kWholeRows };

  /// `along_rows` gives neighbouring threads one row, and else they get neighbouring rows: whichever is dense.
  Teams(int64_t row_count, int64_t row_length, bool along_rows, int run, Cut cut = kSegments)
      : rows(row_count), length(row_length) {
    constexpr int64_t kThreadsToFill = 1 << 18;  // an H100 holds 132 times 2048
    const auto fit = [](int64_t count) {
      return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, kBlock)));
    };
    const int least = along_rows ? std::max(kWarp, fit(length / run / 8)) : 1;
    const int most = along_rows ? kBlock : kBlock / std::min(fit(rows), kWarp);
    members = std::min(fit(divide_up(length, run)),
                       cut == kWholeRows ? most : std::clamp(fit(kThreadsToFill / rows), least, most));
    const int bits = std::countr_zero(static_cast<unsigned>(members));
    member_shift_ = along_rows ? 0 : kBlockBits - bits;
    team_shift_ = along_rows ? bits : 0;
    teams_ = kBlock / members;
    tile_ = int64_t{members} * run;

    const int64_t bands = divide_up(rows, teams_);
    const int64_t all_tiles = std::max<int64_t>(divide_up(length, tile_), 1);
    // Segments cost a second pass, so they are for when under a quarter of the GPU would be busy.
    const int64_t wanted =
        cut == kSegments && 4 * bands * kBlock < kThreadsToFill ? kThreadsToFill / (bands * kBlock) : 1;
    tiles = divide_up(all_tiles, std::clamp<int64_t>(std::min(wanted, all_tiles / 4), 1, 32 * members));
    segments = divide_up(all_tiles, tiles);
    blocks = bands * segments;
    bands_ = Divisor(bands);
  }

  /// One team of all the threads.
  static Teams whole_block() { return {1, kBlock, true, 1}; }

  SPOOL_DEVICE int member() const { return static_cast<int>(threadIdx.x >> member_shift_) & (members - 1); }

  SPOOL_DEVICE Task task(int64_t block) const {
    const Divisor::Result place = bands_.divide(block);
    const int64_t row = place.remainder * teams_ + (static_cast<int>(threadIdx.x >> team_shift_) & (teams_ - 1));
    if (row >= rows) return {0, 0, 0, 0, false};
    const int64_t begin = place.quotient * tiles * tile_;
    const int64_t end = begin + tiles * tile_;
    return {row, place.quotient, begin, end < length ? end : length, true};
  }

  /// The value of the member whose number differs from this one's in `bit`. The whole block must call it together.
  template <class Value>
  SPOOL_DEVICE Value exchange(Value value, int bit) const {
    constexpr int kWords = sizeof(Value) / 4;
    __shared__ uint32_t passed[kWords][kBlock];
    uint32_t words[kWords];
    memcpy(words, &value, sizeof value);
    const int distance = bit << member_shift_;
    if (distance < kWarp) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) words[i] = __shfl_xor_sync(0xffffffffU, words[i], distance);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; ++i) passed[i][threadIdx.x] = words[i];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWords; ++i) words[i] = passed[i][threadIdx.x ^ distance];
      __syncthreads();
    }
    memcpy(static_cast<void*>(&value), words, sizeof value);
    return value;
  }

  /// Gives every member the same result, even where `merge` depends on the order of its arguments.
  template <class Value, class Merge>
  SPOOL_DEVICE Value reduce(Value value, const Merge& merge) const {
#pragma unroll 1
    for (int bit = 1; bit < members; bit *= 2) {
      const Value other = exchange(value, bit);
      const bool is_later = (member() & bit) != 0;
      value = merge(math::select(is_later, other, value), math::select(is_later, value, other));
    }
    return value;
  }

 private:
  int member_shift_;
  int team_shift_;
  int teams_;  // in a block
  int64_t tile_;
  Divisor bands_;
};

/// Whether steps lie closer together in memory than rows do. A single row has the stride 0.
inline bool is_denser(int64_t step_stride, int64_t row_stride) {
  return row_stride == 0 || std::abs(step_stride) <= std::abs(row_stride);
}

}  // namespace spool::detail::gpu
