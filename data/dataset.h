// What a data set is, and how a transform is put on one.
#pragma once

#include <spool/core/tensor.h>

#include <span>

namespace spool {

// LibTorch's data sets spell their sizes so.
using std::nullopt;
using std::optional;

/// A borrowed list, which may be written as one value or in braces. It is for parameters alone.
template <class T>
struct ArrayRef : std::span<const T> {
  ArrayRef() = default;
  ArrayRef(const T& one) : std::span<const T>(&one, 1) {}
  ArrayRef(std::initializer_list<T> list) : std::span<const T>(list.begin(), list.size()) {}
  ArrayRef(const std::vector<T>& list) : std::span<const T>(list) {}
  template <size_t Count>
  ArrayRef(const std::array<T, Count>& list) : std::span<const T>(list) {}

  std::vector<T> vec() const { return {this->begin(), this->end()}; }
};

namespace detail {

/// Calls `work(position)` for each example of a batch. In a loader, each call draws that example's own random numbers.
void for_each_example(size_t count, const std::function<void(size_t)>& work);

/// In a loader, the index in the data set of the example at that position of `count`. Elsewhere, the position.
size_t index_of_example(size_t position, size_t count);

}  // namespace detail

namespace data {

namespace example {
using NoTarget = void;
}

/// One example, or after `Stack` a batch of them.
template <class Data = Tensor, class Target = Tensor>
struct Example {
  using DataType = Data;
  using TargetType = Target;

  Example() = default;
  Example(Data input, Target wanted) : data(std::move(input)), target(std::move(wanted)) {}

  Data data{};
  Target target{};
};

template <class Data>
struct Example<Data, example::NoTarget> {
  using DataType = Data;
  using TargetType = example::NoTarget;

  Example() = default;
  Example(Data input) : data(std::move(input)) {}
  operator const Data&() const { return data; }

  Data data{};
};

using TensorExample = Example<Tensor, example::NoTarget>;

namespace datasets {

template <class Source, class Applied>
class MapDataset;

/// A data set that makes a whole batch at once.
template <class Self, class Batch = std::vector<Example<>>>
class BatchDataset {
 public:
  using BatchType = Batch;

  virtual ~BatchDataset() = default;
  virtual Batch get_batch(ArrayRef<size_t> indices) = 0;
  virtual std::optional<size_t> size() const = 0;

  template <class Applied>
  MapDataset<Self, Applied> map(Applied transform) const& {
    return {static_cast<const Self&>(*this), std::move(transform)};
  }
  template <class Applied>
  MapDataset<Self, Applied> map(Applied transform) && {
    return {static_cast<Self&&>(*this), std::move(transform)};
  }
};

/// Derive from this, and give `get` and `size`. Its batches are vectors of examples.
template <class Self, class Single = Example<>>
class Dataset : public BatchDataset<Self, std::vector<Single>> {
 public:
  using ExampleType = Single;

  virtual Single get(size_t index) = 0;

  std::vector<Single> get_batch(ArrayRef<size_t> indices) override {
    std::vector<Single> batch;
    batch.reserve(indices.size());
    detail::for_each_example(indices.size(), [&](size_t position) { batch.push_back(get(indices[position])); });
    return batch;
  }
};

/// What `map` gives.
template <class Source, class Applied>
class MapDataset : public BatchDataset<MapDataset<Source, Applied>, typename Applied::OutputBatchType> {
  static_assert(std::is_same_v<typename Source::BatchType, typename Applied::InputBatchType>,
                "the transform does not take what the data set gives");

 public:
  MapDataset(Source source, Applied applied) : source_(std::move(source)), applied_(std::move(applied)) {}

  typename Applied::OutputBatchType get_batch(ArrayRef<size_t> indices) override {
    if constexpr (requires { shortcut(applied_, source_, indices); }) {
      return shortcut(applied_, source_, indices);
    } else {
      return applied_.apply_batch(source_.get_batch(indices));
    }
  }

  /// The batch as `Stack` would give it, where no example has to be handled alone.
  auto get_stacked(ArrayRef<size_t> indices) requires requires(Source& source, Applied& applied) {
    on_stacked(applied, source.get_stacked(indices));
  }
  { return on_stacked(applied_, source_.get_stacked(indices)); }

  std::optional<size_t> size() const override { return source_.size(); }
  const Source& dataset() const { return source_; }

 private:
  Source source_;
  Applied applied_;
};

}  // namespace datasets

using datasets::BatchDataset;
using datasets::Dataset;

}  // namespace data
}  // namespace spool
