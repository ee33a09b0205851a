// Data sets that lie in tensors. With `Stack`, a batch costs one `index_select` of each.
#pragma once

#include <spool/data/dataset.h>

namespace spool {

namespace detail {

/// The examples along the first axis of `data`, and of `target` if that is defined. Each call gives a copy, so that a
/// transform may write to it.
class Rows {
 public:
  explicit Rows(Tensor data);
  explicit Rows(const Tensors& examples);
  Rows(Tensor data, Tensor target);

  data::Example<> one(size_t index) const;
  data::Example<> some(ArrayRef<size_t> indices) const;
  size_t count() const { return static_cast<size_t>(all_.data.size(0)); }
  const data::Example<>& all() const { return all_; }

 private:
  data::Example<> all_;
};

}  // namespace detail

namespace data::datasets {

/// `TensorDataset(data, target)`, or with no targets `TensorDataset(data)`. The first axis counts the examples.
template <class Single = Example<>>
class TensorDataset : public Dataset<TensorDataset<Single>, Single> {
 public:
  static constexpr bool kHasTarget = std::is_same_v<Single, Example<>>;

  TensorDataset(const Tensor& data, const Tensor& target) requires(kHasTarget) : rows_(data, target) {}
  explicit TensorDataset(const Tensor& data) requires(!kHasTarget) : rows_(data) {}
  explicit TensorDataset(const Tensors& examples) requires(!kHasTarget) : rows_(examples) {}

  Single get(size_t index) override { return kept(rows_.one(index)); }
  Single get_stacked(ArrayRef<size_t> indices) const { return kept(rows_.some(indices)); }
  std::optional<size_t> size() const override { return rows_.count(); }

 private:
  static Single kept(Example<> both) {
    if constexpr (kHasTarget) {
      return both;
    } else {
      return std::move(both.data);
    }
  }

  detail::Rows rows_;
};

TensorDataset(const Tensor&)->TensorDataset<TensorExample>;
TensorDataset(const Tensors&)->TensorDataset<TensorExample>;

/// MNIST, or a set in its format, from a folder that has train-images-idx3-ubyte and its fellows, gzipped or not.
class MNIST : public Dataset<MNIST> {
 public:
  enum class Mode : uint8_t { kTrain, kTest };

  explicit MNIST(const std::string& folder, Mode mode = Mode::kTrain);

  Example<> get(size_t index) override { return rows_.one(index); }
  Example<> get_stacked(ArrayRef<size_t> indices) const { return rows_.some(indices); }
  std::optional<size_t> size() const override { return rows_.count(); }

  bool is_train() const { return mode_ == Mode::kTrain; }
  /// [count, 1, 28, 28], from 0 to 1, in the default dtype.
  const Tensor& images() const { return rows_.all().data; }
  /// int64 [count].
  const Tensor& targets() const { return rows_.all().target; }

 private:
  Mode mode_;
  detail::Rows rows_;
};

}  // namespace data::datasets
}  // namespace spool
