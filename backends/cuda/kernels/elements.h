#pragma once

#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/packs.h>

namespace spool::detail::gpu {

/// An operand of any strides and dtype, whose elements are numbered in the order of a walk. A thread takes N
/// neighbours at a time: as one pack wherever they lie side by side, and else one by one. A pack must not be
/// over 16 bytes in the operand's own dtype.
template <class T>
class Elements : public Operand<T> {
 public:
  Elements() = default;
  Elements(const View* view, const Walk& walk) : Operand<T>(view), layout_(walk) {
    if (walk.columns().strides[0] == packed_size<T>(this->dtype)) packed_size_ = packed_size<T>(this->dtype);
    if (walk.is_linear(0, packed_size_) && this->data != nullptr && is_pack_aligned(this->data))
      dense_size_ = packed_size_;
  }

  SPOOL_DEVICE int64_t offset(int64_t index) const { return layout_(index).of[0]; }

  /// Only the first `count` exist. The last of those fills the other places.
  template <int N>
  SPOOL_DEVICE Packed<T, N> fetch(int64_t index, int count) const {
    using P = Packed<T, N>;
    if constexpr (N == 1) {
      return P::repeating(this->read(offset(index)));
    } else {
      if (this->data == nullptr) return P::repeating(this->number);
      const Place place = place_of<N>(index, count);
      if (place.form == kPack) [[likely]]
        return P::load(this->data + place.offset, this->dtype);
      if (place.form == kRepeated) return P::repeating(this->read(place.offset));
      Several<T, N> all{};
      if (N * sizeof(T) <= 16 && place.form == kStrided && this->is_native()) {
#pragma unroll
        for (int i = 0; i < N; ++i) all.values[i] = stored<T>(this->data + place.offset + i * stride());
      } else {
#pragma unroll 1
        for (int i = 0; i < N; ++i) shift_in(all, read_one(index + math::min(i, count - 1)));
      }
      return P::of(all);
    }
  }

  template <int N>
  SPOOL_DEVICE void store(int64_t index, int count, Several<T, N> values) const {
    if (this->data == nullptr) return;
    if constexpr (N == 1) {
      this->write(offset(index), values.values[0]);
    } else {
      const Place place = place_of<N>(index, count);
      if (place.form == kPack) [[likely]]
        return Packed<T, N>::store(this->data + place.offset, this->dtype, values);
#pragma unroll 1
      for (int i = 0; i < count; ++i) write_one(index + i, shift_in(values, T{}));
    }
  }

 private:
  enum Form : int { kPack, kRepeated, kStrided, kScattered };

  struct Place {
    int64_t offset;  // of the first element
    Form form;
  };

  SPOOL_DEVICE int64_t stride() const { return layout_.inner_strides().of[0]; }

  template <int N>
  SPOOL_DEVICE Place place_of(int64_t index, int count) const {
    if (dense_size_ != 0 && count == N && (index & (N - 1)) == 0) [[likely]]
      return {index * dense_size_, kPack};
    return locate(index, count, N);
  }

  SPOOL_APART Place locate(int64_t index, int count, int full_count) const {
    const auto [first, is_straight] = layout_.stretch(index, count);
    const int64_t at = first.of[0];
    if (is_straight && stride() == 0) return {at, kRepeated};
    if (!is_straight || count < full_count) return {at, kScattered};
    const bool is_aligned = (reinterpret_cast<uintptr_t>(this->data + at) & (count * packed_size_ - 1)) == 0;
    return {at, packed_size_ != 0 && is_aligned ? kPack : kStrided};
  }

  SPOOL_APART T read_one(int64_t index) const { return this->read(offset(index)); }
  SPOOL_APART void write_one(int64_t index, T value) const { this->write(offset(index), value); }

  Layout<1> layout_;
  int packed_size_ = 0;  // of an element, if the innermost axis is dense and its dtype converts by the pack
  int dense_size_ = 0;   // the same, if all the axes are dense too, and the first element is aligned
};

}  // namespace spool::detail::gpu
