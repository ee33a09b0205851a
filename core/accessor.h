#pragma once

#include <cstddef>
#include <cstdint>

namespace spool {

template <class T, size_t Rank>
class TensorAccessor {
 public:
  TensorAccessor(T* data, const int64_t* sizes, const int64_t* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}

  int64_t size(int64_t dim) const { return sizes_[dim]; }
  T* data() const { return data_; }

  decltype(auto) operator[](int64_t position) const {
    if constexpr (Rank == 1) {
      return data_[position * strides_[0]];
    } else {
      return TensorAccessor<T, Rank - 1>(data_ + position * strides_[0], sizes_ + 1, strides_ + 1);
    }
  }

 private:
  T* data_;
  const int64_t* sizes_;
  const int64_t* strides_;
};

}  // namespace spool
