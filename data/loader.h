// Batches for a training loop, in LibTorch's spelling. docs/data.md is the manual.
//
//   auto loader = data::make_data_loader(set.map(data::transforms::Stack<>()), 64);
//   for (auto& batch : *loader) step(batch.data, batch.target);
#pragma once

#include <spool/core/error.h>
#include <spool/data/samplers.h>
#include <spool/data/tensor_datasets.h>
#include <spool/data/transforms.h>

#include <memory>

namespace spool {

namespace detail {
class Loader;
}

namespace data {

class DataLoaderOptions {
 public:
  DataLoaderOptions() = default;
  DataLoaderOptions(size_t examples) : batch_size_(examples) {}

  DataLoaderOptions& batch_size(size_t examples) { return set(batch_size_, examples); }
  size_t batch_size() const { return batch_size_.value_or(1); }
  /// Threads that fetch ahead. With none, the loop's own thread fetches each batch when it needs it.
  DataLoaderOptions& workers(size_t threads) { return set(workers_, threads); }
  size_t workers() const { return workers_; }
  /// How many batches they may be ahead: twice their number by default.
  DataLoaderOptions& max_jobs(size_t batches) { return set(max_jobs_, batches); }
  /// Whether to leave out a last batch that is short.
  DataLoaderOptions& drop_last(bool drops) { return set(drop_last_, drops); }
  /// Batches come in order even where that is not asked for.
  DataLoaderOptions& enforce_ordering(bool /*is_needed*/) { return *this; }
  /// Of the order and of the examples' random numbers. By default the loader draws it when it is made.
  DataLoaderOptions& seed(uint64_t value) { return set(seed_, value); }
  /// Where the fetching thread puts each batch's tensors.
  DataLoaderOptions& device(Device target) { return set(device_, target); }

 private:
  friend class detail::Loader;

  template <class Field, class Value>
  DataLoaderOptions& set(Field& field, Value value) {
    field = value;
    return *this;
  }

  std::optional<size_t> batch_size_, max_jobs_;
  size_t workers_ = 0;
  std::optional<bool> drop_last_;
  std::optional<uint64_t> seed_;
  std::optional<Device> device_;
};

}  // namespace data

namespace detail {

/// Adds the tensors of a batch to `found`. False if it has a part that may hide some.
template <class Part>
bool find_tensors(Part& part, std::vector<Tensor*>& found) {
  if constexpr (std::is_same_v<Part, Tensor>) {
    if (part.defined()) found.push_back(&part);
    return true;
  } else if constexpr (requires { typename Part::DataType; }) {
    if constexpr (std::is_same_v<Part, data::Example<typename Part::DataType, typename Part::TargetType>>) {
      const bool is_known = find_tensors(part.data, found);
      if constexpr (requires { part.target; }) return find_tensors(part.target, found) && is_known;
      return is_known;
    }
    return false;
  } else if constexpr (requires { requires std::is_same_v<Part, std::vector<typename Part::value_type>>; }) {
    if constexpr (!std::is_arithmetic_v<typename Part::value_type>) {
      for (auto& each : part) {
        if (!find_tensors(each, found)) return false;
      }
    }
    return true;
  } else {
    return std::is_arithmetic_v<Part> || std::is_enum_v<Part> || std::is_same_v<Part, std::string>;
  }
}

/// A batch of any type.
struct Fetched {
  std::shared_ptr<void> batch;
  std::vector<Tensor*> tensors{};  // in it
  bool has_no_others = true;
};
using Fetch = std::function<Fetched(ArrayRef<size_t> indices)>;

/// All of a loader that does not depend on the type of its batches. One thread at a time may use it.
class Loader {
 public:
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  int64_t steps_per_epoch() const { return dealing_.steps(); }
  /// How many epochs lie before the present one.
  int64_t epoch() const { return epoch_; }
  /// The next loop goes through that epoch from its start.
  void set_epoch(int64_t epoch) { move_to("set_epoch", epoch, 0); }

  /// Its place, after the last batch that a loop was given. After a load, the next loop goes on from there.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 protected:
  /// `fetch` owns the data set, and is copied for each worker if `is_copied`.
  Loader(Fetch fetch, bool is_copied, std::optional<size_t> size, const Dealing& dealing,
         const data::DataLoaderOptions& options);
  static Dealing dealing_for(size_t size, bool shuffles, const data::DataLoaderOptions& options);

  /// Returns the number of the loop, for `next`.
  uint64_t start_loop();
  /// Null at the end of the epoch.
  std::shared_ptr<void> next(uint64_t loop);

 private:
  class Epoch;

  void move_to(const char* op, int64_t epoch, int64_t step);

  Dealing dealing_;
  data::DataLoaderOptions options_;
  std::vector<Fetch> fetches_;
  int64_t epoch_ = 0, step_ = 0;
  uint64_t loop_ = 0;
  std::unique_ptr<Epoch> running_;  // last, so that its workers end before the data sets do
};

}  // namespace detail

namespace data {

/// A range of batches. Each `begin` starts the next epoch, whether or not the last loop came to its end.
template <class Set, class Sampler = samplers::RandomSampler>
class StatelessDataLoader : public detail::Loader {
 public:
  using BatchType = typename Set::BatchType;

  class Iterator {
   public:
    using iterator_category = std::input_iterator_tag;
    using value_type = BatchType;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(StatelessDataLoader& loader) : loader_(&loader), loop_(loader.start_loop()) { ++*this; }

    BatchType& operator*() const { return *operator->(); }
    BatchType* operator->() const { return static_cast<BatchType*>(checked().batch_.get()); }
    Iterator& operator++() {
      batch_ = checked().loader_->next(loop_);
      if (batch_ == nullptr) loader_ = nullptr;
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(const Iterator& other) const { return batch_ == other.batch_; }

   private:
    const Iterator& checked() const {
      if (loader_ == nullptr) detail::fail("DataLoader", "the iterator is past the last batch");
      return *this;
    }

    StatelessDataLoader* loader_ = nullptr;
    uint64_t loop_ = 0;
    std::shared_ptr<void> batch_;
  };

  StatelessDataLoader(Set set, const Sampler& sampler, const DataLoaderOptions& options)
      : StatelessDataLoader(set.size(), set, dealing_of(sampler, options), options) {}

  Iterator begin() { return Iterator(*this); }
  Iterator end() { return {}; }

 private:
  static constexpr bool kIsCopied = std::is_copy_constructible_v<Set>;

  StatelessDataLoader(std::optional<size_t> size, Set& set, const detail::Dealing& dealing,
                      const DataLoaderOptions& options)
      : Loader(fetch_from(std::move(set)), kIsCopied, size, dealing, options) {}

  static detail::Dealing dealing_of(const Sampler& sampler, const DataLoaderOptions& options) {
    if constexpr (requires { sampler.dealing(); }) {
      return sampler.dealing();
    } else {
      return dealing_for(sampler.size, std::is_same_v<Sampler, samplers::RandomSampler>, options);
    }
  }

  static detail::Fetch fetch_from(Set&& set) {
    const auto fetch = [](Set& from, ArrayRef<size_t> indices) {
      const auto batch = std::make_shared<BatchType>(from.get_batch(indices));
      detail::Fetched fetched{batch};
      fetched.has_no_others = detail::find_tensors(*batch, fetched.tensors);
      return fetched;
    };
    if constexpr (kIsCopied) {
      return [fetch, own = std::move(set)](ArrayRef<size_t> indices) mutable { return fetch(own, indices); };
    } else {
      return [fetch, own = std::make_shared<Set>(std::move(set))](ArrayRef<size_t> indices) {
        return fetch(*own, indices);
      };
    }
  }
};

/// `sampler` is a `samplers::RandomSampler`, a `samplers::SequentialSampler` or a `distributed::Sampler`.
template <class Set, class Sampler>
requires(!std::is_convertible_v<Sampler, DataLoaderOptions>)
    std::unique_ptr<StatelessDataLoader<Set, Sampler>> make_data_loader(Set set, const Sampler& sampler,
                                                                        const DataLoaderOptions& options = {}) {
  return std::make_unique<StatelessDataLoader<Set, Sampler>>(std::move(set), sampler, options);
}

template <class Sampler = samplers::RandomSampler, class Set>
std::unique_ptr<StatelessDataLoader<Set, Sampler>> make_data_loader(Set set, const DataLoaderOptions& options = {}) {
  const Sampler all(set.size().value_or(0));
  return make_data_loader(std::move(set), all, options);
}

}  // namespace data
}  // namespace spool
