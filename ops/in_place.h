// Writing in place is for tensors off the tape, or under NoGradGuard; the methods are declared with Tensor.
//
// On the tape, `loss += term` means `loss = loss + term`, provided that no other handle or view could notice
// the difference and that `loss` is not a leaf that needs a gradient.
#pragma once

#include <spool/core/tensor.h>

#include <concepts>

namespace spool {
namespace detail {

enum class Update : uint8_t { kPlus, kMinus, kTimes, kOver };

struct Op;
/// The op that gives the same values in a new tensor.
const Op& op_of(Update kind);

/// alpha b, in the precision that a + alpha b is computed in, and the dtype of that sum.
std::pair<Tensor, Dtype> times_alpha(const Tensor& a, const Tensor& b, const Scalar& alpha);

/// `variable` is the handle to rebind on the tape, or null if it is a temporary or constant.
void update(Update kind, const Tensor& target, Tensor* variable, const Tensor& other);
void update(Update kind, const Tensor& target, Tensor* variable, const Scalar& other);

template <class T>
concept AnyTensor = std::same_as<std::remove_cvref_t<T>, Tensor>;

template <class Target, class Other>
Target compound(Update kind, Target&& target, const Other& other) {
  if constexpr (std::same_as<Target, Tensor&>) {
    update(kind, target, &target, other);
  } else {
    update(kind, target, nullptr, other);
  }
  return std::forward<Target>(target);
}

/// Refuses a target that overlaps itself, and a target or source on the tape. `instead` is the advice for that.
void check_writable(const char* op, const Tensor& target, const Tensor& source, const char* instead = nullptr);

}  // namespace detail

template <detail::AnyTensor Target, class Other>
Target operator+=(Target&& target, const Other& other) {
  return detail::compound(detail::Update::kPlus, std::forward<Target>(target), other);
}

template <detail::AnyTensor Target, class Other>
Target operator-=(Target&& target, const Other& other) {
  return detail::compound(detail::Update::kMinus, std::forward<Target>(target), other);
}

template <detail::AnyTensor Target, class Other>
Target operator*=(Target&& target, const Other& other) {
  return detail::compound(detail::Update::kTimes, std::forward<Target>(target), other);
}

template <detail::AnyTensor Target, class Other>
Target operator/=(Target&& target, const Other& other) {
  return detail::compound(detail::Update::kOver, std::forward<Target>(target), other);
}

}  // namespace spool
