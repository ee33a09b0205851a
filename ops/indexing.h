// NumPy's indexing, as LibTorch spells it: x.index({Slice(1, None), 0, Ellipsis, mask}).
#pragma once

#include <spool/core/tensor.h>

#include <variant>

namespace spool {
namespace indexing {

// NOLINTBEGIN(readability-identifier-naming): LibTorch's names
inline constexpr std::nullopt_t None = std::nullopt;
inline constexpr struct EllipsisType {
} Ellipsis;
// NOLINTEND(readability-identifier-naming)

struct Slice {
  Slice(std::optional<int64_t> first = {}, std::optional<int64_t> end = {}, std::optional<int64_t> stride = {})
      : start(first), stop(end), step(stride.value_or(1)) {}

  std::optional<int64_t> start, stop;
  int64_t step;
};

/// A position, a Slice, None for a new axis, Ellipsis or "...", or a tensor of positions or of bools.
class TensorIndex {
 public:
  template <std::integral T>
  requires(!std::same_as<T, bool>) TensorIndex(T position) : value(static_cast<int64_t>(position)) {}
  TensorIndex(Slice slice) : value(slice) {}
  TensorIndex(std::nullopt_t none) : value(none) {}
  TensorIndex(EllipsisType ellipsis) : value(ellipsis) {}
  template <size_t N>
  TensorIndex(const char (&/*dots*/)[N]) : value(Ellipsis) {
    static_assert(N == 4, "the only text that indexes is \"...\"");
  }
  TensorIndex(Tensor positions) : value(std::move(positions)) {}

  std::variant<int64_t, Slice, std::nullopt_t, EllipsisType, Tensor> value;
};

}  // namespace indexing

/// A view, unless a tensor is among the indices. A negative position counts from the end. The host reads a 0-d
/// integer tensor, which then counts as a plain position.
Tensor index(const Tensor& x, const std::vector<indexing::TensorIndex>& indices);

/// A copy of `x`, with `values` broadcast into those places, or added to them. Where a place repeats, the last wins.
Tensor index_put(const Tensor& x, const std::vector<indexing::TensorIndex>& indices, const Tensor& values,
                 bool accumulate = false);

/// Copies of `x` with `source` in the place of that view.
Tensor select_scatter(const Tensor& x, const Tensor& source, int64_t dim, int64_t index);
Tensor slice_scatter(const Tensor& x, const Tensor& source, int64_t dim = 0, std::optional<int64_t> start = {},
                     std::optional<int64_t> end = {}, int64_t step = 1);

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value);

// The shapes of these depend on values, as that of indexing by bools does. So the host waits for a GPU.

/// A vector. The two broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// A row of positions for each element that is not zero.
Tensor nonzero(const Tensor& x);

// Picking by index tensors, which are int64 or int32. An index out of range is an error.

/// The slices of `x` along `dim` that a vector of indices names.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index);

/// For dim 1: out[i][j] = x[i][index[i][j]].
Tensor gather(const Tensor& x, int64_t dim, const Tensor& index);

/// A copy of `x` where, for dim 1, out[i][index[i][j]] += source[i][j].
Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);

/// The same, but the element is overwritten. Where an index repeats, the last one wins, and has the gradient.
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const TensorOrScalar& source);

/// A copy of `x`, with alpha times the slices of `source` along `dim` added to those that `index` names.
Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1);

/// The rows of `weight` that `indices` names, along a new last axis. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t padding_idx = -1);

/// int64, with a new last axis. -1 stands for one more class than the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

}  // namespace spool
