// What `map` takes: changes to each example, or to a whole batch.
#pragma once

#include <spool/data/dataset.h>

namespace spool::detail {

/// `stack`, whose errors name the examples. `part` is "data" or "target".
Tensor stack_examples(const char* part, const Tensors& examples);

/// float64 [2, channels, 1, 1].
Tensor channel_statistics(ArrayRef<double> mean, ArrayRef<double> deviation);
/// The first `batch_axes` axes of `x` count examples.
Tensor normalize_channels(const Tensor& x, const Tensor& statistics, int64_t batch_axes);

}  // namespace spool::detail

namespace spool::data::transforms {

template <class InputBatch, class OutputBatch>
class BatchTransform {
 public:
  using InputBatchType = InputBatch;
  using OutputBatchType = OutputBatch;

  virtual ~BatchTransform() = default;
  virtual OutputBatch apply_batch(InputBatch batch) = 0;
};

/// Changes each example.
template <class Input, class Output>
class Transform : public BatchTransform<std::vector<Input>, std::vector<Output>> {
 public:
  using InputType = Input;
  using OutputType = Output;

  virtual Output apply(Input input) = 0;

  std::vector<Output> apply_batch(std::vector<Input> batch) override {
    std::vector<Output> results;
    results.reserve(batch.size());
    detail::for_each_example(batch.size(),
                             [&](size_t position) { results.push_back(apply(std::move(batch[position]))); });
    return results;
  }
};

/// Changes the `data` of each example.
template <class Target = Tensor>
class TensorTransform : public Transform<Example<Tensor, Target>, Example<Tensor, Target>> {
 public:
  virtual Tensor operator()(Tensor input) = 0;

  Example<Tensor, Target> apply(Example<Tensor, Target> input) override {
    input.data = (*this)(std::move(input.data));
    return input;
  }
};

// Each of those three from a function.

template <class Input, class Output = Input>
class BatchLambda : public BatchTransform<Input, Output> {
 public:
  explicit BatchLambda(std::function<Output(Input)> function) : function_(std::move(function)) {}
  Output apply_batch(Input batch) override { return function_(std::move(batch)); }

 private:
  std::function<Output(Input)> function_;
};

template <class Input = Example<>, class Output = Input>
class Lambda : public Transform<Input, Output> {
 public:
  explicit Lambda(std::function<Output(Input)> function) : function_(std::move(function)) {}
  Output apply(Input input) override { return function_(std::move(input)); }

 private:
  std::function<Output(Input)> function_;
};

template <class Target = Tensor>
class TensorLambda : public TensorTransform<Target> {
 public:
  explicit TensorLambda(std::function<Tensor(Tensor)> function) : function_(std::move(function)) {}
  Tensor operator()(Tensor input) override { return function_(std::move(input)); }

 private:
  std::function<Tensor(Tensor)> function_;
};

/// These make one thing of a batch of examples.
template <class Joined, class Batch = std::vector<Joined>>
using Collation = BatchTransform<Batch, Joined>;
template <class Joined, class Batch = std::vector<Joined>>
using Collate = BatchLambda<Batch, Joined>;

/// (data - mean) / deviation, for images [channels, height, width]. Each is one number, or one for each channel.
template <class Target = Tensor>
class Normalize : public TensorTransform<Target> {
 public:
  Normalize(ArrayRef<double> mean, ArrayRef<double> deviation)
      : statistics_(detail::channel_statistics(mean, deviation)) {}

  Tensor operator()(Tensor input) override { return detail::normalize_channels(input, statistics_, 0); }

  /// For MapDataset. A derived class may do more to each example, so it has no such shortcut.
  template <std::same_as<Normalize> Self>
  friend Example<Tensor, Target> on_stacked(const Self& self, Example<Tensor, Target> batch) {
    batch.data = detail::normalize_channels(batch.data, self.statistics_, 1);
    return batch;
  }

 private:
  Tensor statistics_;
};

/// Joins the examples' tensors along a new first axis. It takes `Example<>` or `TensorExample`.
template <class Single = Example<>>
class Stack : public Collation<Single> {
  static constexpr bool kHasTarget = !std::is_void_v<typename Single::TargetType>;

 public:
  Single apply_batch(std::vector<Single> batch) override {
    const auto stacked = [&](const char* name, Tensor Single::*part) {
      Tensors parts;
      for (Single& each : batch) parts.push_back(std::move(each.*part));
      return detail::stack_examples(name, parts);
    };
    if constexpr (kHasTarget) {
      return {stacked("data", &Single::data), stacked("target", &Single::target)};
    } else {
      return stacked("data", &Single::data);
    }
  }

  /// For MapDataset.
  template <std::same_as<Stack> Self, class Source>
  friend Single shortcut(Self& self, Source& source, ArrayRef<size_t> indices) {
    if constexpr (requires { source.get_stacked(indices); }) {
      return source.get_stacked(indices);
    } else {
      if (!indices.empty()) return self.apply_batch(source.get_batch(indices));
      // A rank's share may be empty, and then only an example can tell the shapes.
      Single none = self.apply_batch(source.get_batch({size_t{0}}));
      none.data = none.data.narrow(0, 0, 0);
      if constexpr (kHasTarget) none.target = none.target.narrow(0, 0, 0);
      return none;
    }
  }
};

}  // namespace spool::data::transforms
