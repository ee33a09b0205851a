// Tensors as Eigen matrices and back, with no copy. This is not part of <spool/spool.h>, and needs your own Eigen.
#pragma once

#include <spool/core/error.h>
#include <spool/ops/creation.h>
#include <spool/ops/in_place.h>

#include <Eigen/Core>

#include <memory>

namespace spool::detail {

template <class T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using EigenStrides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
template <class T>
using EigenMap =
    Eigen::Map<std::conditional_t<std::is_const_v<T>, const EigenMatrix<std::remove_const_t<T>>, EigenMatrix<T>>,
               Eigen::Unaligned, EigenStrides>;

template <class Dense>
Tensor tensor_over(const Dense& matrix, std::function<void(void*)> deleter) {
  using T = typename Dense::Scalar;
  const OpScope scope("from_eigen");
  void* data = const_cast<T*>(matrix.data());
  if constexpr (Dense::IsVectorAtCompileTime != 0) {
    return from_blob(data, {matrix.size()}, {matrix.innerStride()}, std::move(deleter), dtype_of<T>());
  } else {
    return from_blob(data, {matrix.rows(), matrix.cols()}, {matrix.rowStride(), matrix.colStride()}, std::move(deleter),
                     dtype_of<T>());
  }
}

}  // namespace spool::detail

namespace spool::io {

/// An Eigen::Map that keeps its tensor alive.
template <class T>
class EigenView : public detail::EigenMap<T> {
 public:
  explicit EigenView(const Tensor& matrix)
      : detail::EigenMap<T>(matrix.data_ptr<T>(), matrix.size(0), matrix.size(1),
                            detail::EigenStrides(matrix.stride(0), matrix.stride(1))),
        owner_(matrix) {}
  EigenView(const EigenView&) = default;

  using detail::EigenMap<T>::operator=;
  /// Copies values, as for any Map.
  EigenView& operator=(const EigenView& other) {
    detail::EigenMap<T>::operator=(other);
    return *this;
  }

  const Tensor& tensor() const { return owner_; }

 private:
  Tensor owner_;
};

/// A tensor on the CPU with at most two axes, and any strides. A vector becomes a column. `T` is its element type,
/// and must be const for a tensor on the tape, except under NoGradGuard.
template <class T>
EigenView<T> as_eigen(const Tensor& x) {
  const detail::OpScope scope("as_eigen");
  if (!x.is_cpu()) detail::fail("as_eigen", "the tensor is on ", x.device(), "; call cpu() first");
  if (x.dim() > 2) detail::fail("as_eigen", "shape ", x.sizes(), " has more than two axes");
  Tensor matrix = x.detach();
  while (matrix.dim() < 2) matrix = matrix.unsqueeze(-1);
  EigenView<T> view(matrix);
  if constexpr (!std::is_const_v<T>) {
    detail::check_writable("as_eigen", x, {}, "a const element type");
    x.impl().storage->mark_written();
  }
  return view;
}

/// A matrix, array, Map or block, which must outlive the tensor. A vector type gives one axis. If it is const, do not
/// write to the tensor.
template <class Dense>
requires((Dense::Flags & Eigen::DirectAccessBit) != 0) Tensor from_eigen(const Eigen::DenseBase<Dense>& matrix) {
  return detail::tensor_over(matrix.derived(), nullptr);
}

/// Takes over a temporary, or copies one that is const, as `eval()` gives.
template <class Dense>
requires std::same_as < std::remove_const_t<Dense>,
typename Dense::PlainObject > Tensor from_eigen(Dense&& matrix) {
  const auto owner = std::make_shared<typename Dense::PlainObject>(std::forward<Dense>(matrix));
  return detail::tensor_over(*owner, [owner](void* /*data*/) {});
}

template <class T>
Tensor from_eigen(const EigenView<T>& view) {
  return view.tensor();
}

}  // namespace spool::io
