// Writing in place, on the tape or off it. The methods are declared with Tensor.
#pragma once

#include <spool/core/tensor.h>

#include <concepts>

namespace spool {

/// Makes any function an in-place one: `x` gets the elements of `f(x)`, which must have its shape.
const Tensor& in_place(const Tensor& x, const std::function<Tensor(const Tensor&)>& f);

#define SPOOL_UNARY(f) \
  inline const Tensor& f##_(const Tensor& x) { return x.f##_(); }
#define SPOOL_BINARY(f)
SPOOL_ELEMENTWISE_METHODS(SPOOL_UNARY, SPOOL_BINARY)
#undef SPOOL_UNARY
#undef SPOOL_BINARY

namespace detail {

/// The one mechanism behind the in-place forms. `f` takes the target and then the operands, as they were before the
/// write, so that it may save them. A number among those is left undefined: see `operand`.
const Tensor& in_place(const char* op, const Tensor& target, std::initializer_list<TensorOrScalar> operands,
                       const std::function<Tensor(const Tensors&)>& f);

/// The argument, or `before` if that is a tensor.
inline TensorOrScalar operand(const TensorOrScalar& argument, const Tensor& before) {
  return argument.is_number() ? argument : before;
}

enum class Update : uint8_t { kPlus, kMinus, kTimes, kOver };

struct Op;
/// The op that gives the same values in a new tensor.
const Op& op_of(Update kind);

/// alpha b, in the precision that a + alpha b is computed in, and the dtype of that sum.
std::pair<Tensor, Dtype> times_alpha(const Tensor& a, const Tensor& b, const Scalar& alpha);

/// `variable` is the handle, which may be given another tensor if nobody could tell. It is null if it is a temporary or
/// constant.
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

/// For a write that the tape cannot follow. Refuses a target that overlaps itself, and a target or source on the tape.
/// `instead` is the advice for that.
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
