// From an index to the offsets of several operands, with no division.
#pragma once

#include <spool/backends/cuda/kernels/launch.h>
#include <spool/backends/walk.h>

#include <bit>

namespace spool::detail::gpu {

/// Divides any number below 2^63 with a multiplication (Granlund and Montgomery, "Division by invariant integers
/// using multiplication", 1994). Where the numbers fit, it works in 32 bits, which takes a quarter of the instructions.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : divisor_(std::max<int64_t>(divisor, 1)) {
    __extension__ using Wide = unsigned __int128;
    const auto d = static_cast<uint64_t>(divisor_);
    shift_ = static_cast<int>(std::bit_width(d - 1));
    magic_ = static_cast<uint64_t>((Wide{(uint64_t{1} << shift_) - d} << 64) / d) + 1;
    small_magic_ = static_cast<uint32_t>((magic_ - 1) >> 32) + 1;
  }

  struct Result {
    int64_t quotient, remainder;
  };

  SPOOL_DEVICE int64_t value() const { return divisor_; }

  /// For a number and a divisor below 2^31.
  SPOOL_DEVICE uint32_t small_quotient(uint32_t n) const {
    return (static_cast<uint32_t>(uint64_t{n} * small_magic_ >> 32) + n) >> shift_;
  }

  SPOOL_DEVICE Result divide(int64_t number) const {
    if ((number | divisor_) <= INT32_MAX) [[likely]] {
      const uint32_t quotient = small_quotient(static_cast<uint32_t>(number));
      return {quotient, static_cast<uint32_t>(number) - quotient * static_cast<uint32_t>(divisor_)};
    }
    const auto n = static_cast<uint64_t>(number);
    const auto quotient = static_cast<int64_t>((__umul64hi(n, magic_) + n) >> shift_);
    return {quotient, number - quotient * divisor_};
  }

 private:
  int64_t divisor_ = 1;
  uint64_t magic_ = 1;
  uint32_t small_magic_ = 1;
  int shift_ = 0;
};

/// In bytes, for each of N operands.
template <int N>
struct Offsets {
  int64_t of[N];

  SPOOL_DEVICE void add(const Offsets& strides, int64_t steps) {
#pragma unroll
    for (int k = 0; k < N; ++k) of[k] += steps * strides.of[k];
  }
};

template <int N>
Offsets<N> strides_of(const Axis& axis) {
  Offsets<N> strides{};
  std::copy_n(axis.strides.begin(), N, strides.of);
  return strides;
}

/// A Walk, for a kernel.
template <int N>
class Layout {
 public:
  Layout() = default;
  explicit Layout(const Walk& walk) : rank_(0) {
    for (int axis = walk.rank() - 1; axis >= 0; --axis) {
      if (walk[axis].size == 1 && rank_ > 0) continue;
      sizes_[rank_] = Divisor(walk[axis].size);
      strides_[rank_++] = strides_of<N>(walk[axis]);
    }
  }

  /// Where each operand has the element with this row-major index, counted from `offsets`.
  SPOOL_DEVICE Offsets<N> operator()(int64_t index, Offsets<N> offsets = {}) const {
    return from_axis(0, index, offsets);
  }

  struct Stretch {
    Offsets<N> first;
    bool is_straight;  // whether it stays on one line of the innermost axis
  };

  /// Of `count` elements from that index on.
  SPOOL_DEVICE Stretch stretch(int64_t index, int count) const {
    Offsets<N> first{};
    if (rank_ == 1) {
      first.add(strides_[0], index);
      return {first, true};
    }
    const Divisor::Result step = sizes_[0].divide(index);
    first.add(strides_[0], step.remainder);
    return {from_axis(1, step.quotient, first), step.remainder + count <= sizes_[0].value()};
  }

  SPOOL_DEVICE const Offsets<N>& inner_strides() const { return strides_[0]; }

 private:
  SPOOL_DEVICE Offsets<N> from_axis(int axis, int64_t index, Offsets<N> offsets) const {
#pragma unroll 1
    for (; axis < rank_ - 1; ++axis) {
      const Divisor::Result step = sizes_[axis].divide(index);
      offsets.add(strides_[axis], step.remainder);
      index = step.quotient;
    }
    offsets.add(strides_[rank_ - 1], index);
    return offsets;
  }

  int rank_ = 1;
  Divisor sizes_[kMaxRank];  // from the innermost axis out
  Offsets<N> strides_[kMaxRank] = {};
};

}  // namespace spool::detail::gpu
