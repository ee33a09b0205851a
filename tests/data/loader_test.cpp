#include "support/files.h"

#include <atomic>
#include <thread>

namespace spool::test {
namespace {

using data::DataLoaderOptions;
using data::Example;
using data::make_data_loader;
using data::datasets::TensorDataset;
using data::samplers::SequentialSampler;
using data::transforms::Normalize;
using data::transforms::Stack;

/// Its targets are the indices, and a function makes its data.
struct Numbered : data::Dataset<Numbered> {
  explicit Numbered(
      std::optional<size_t> examples, std::function<Tensor(size_t)> maker = [](size_t) { return rand({2}); })
      : count(examples), make(std::move(maker)) {}
  Example<> get(size_t index) override { return {make(index), full({}, static_cast<int64_t>(index))}; }
  spool::optional<size_t> size() const override { return count; }

  std::optional<size_t> count;
  std::function<Tensor(size_t)> make;
};

auto loader_of(const Numbered& set, const DataLoaderOptions& options) {
  return make_data_loader(set.map(Stack<>()), options);
}

auto loader_in_order(const Numbered& set, const DataLoaderOptions& options) {
  return make_data_loader<SequentialSampler>(set.map(Stack<>()), options);
}

/// One loop's batches, joined.
template <class Loader>
Example<> one_loop(Loader& loader) {
  Tensors inputs;
  Tensors targets;
  for (auto& [input, target] : loader) {
    inputs.push_back(input);
    targets.push_back(target);
  }
  return {cat(inputs), cat(targets)};
}

bool are_alike(const Example<>& a, const Example<>& b) { return equal(a.data, b.data) && equal(a.target, b.target); }

Tensor by_index(const Example<>& all) { return index_select(all.data, 0, argsort(all.target)); }

TEST(DataLoader, GivesEachExampleOnceInANewOrder) {
  manual_seed(1);
  const auto loader = loader_of(Numbered(23), 5);
  const Example<> first = one_loop(*loader);
  const Example<> second = one_loop(*loader);
  EXPECT_TRUE(equal(std::get<0>(sort(first.target)), arange(23)));
  EXPECT_FALSE(equal(first.target, second.target));
  EXPECT_FALSE(any(by_index(first) == by_index(second)).item<bool>());
  EXPECT_FALSE(equal(first.data[0], first.data[1]));
  EXPECT_EQ(loader->epoch(), 2);
  EXPECT_EQ(loader->steps_per_epoch(), 5);
  EXPECT_FALSE(equal(one_loop(*loader_of(Numbered(23), 5)).target, first.target));
  manual_seed(1);
  EXPECT_TRUE(are_alike(one_loop(*loader_of(Numbered(23), 5)), first));
  EXPECT_TRUE(equal(one_loop(*loader_in_order(Numbered(23), DataLoaderOptions(5).drop_last(true))).target, arange(20)));
}

TEST(DataLoader, DrawsTheSameForAnyWorkersAndLeavesTheLoopsGeneratorAlone) {
  const auto noise = [](const Tensor& x) { return x - rand_like(x); };
  const auto each = Numbered(23).map(data::transforms::TensorLambda<>(noise)).map(Stack<>());
  const auto whole = each.map(data::transforms::BatchLambda<Example<>>(
      [&](const Example<>& batch) { return Example<>(noise(batch.data), batch.target); }));
  const Tensor before = get_rng_state();
  const Example<> alone = one_loop(*make_data_loader(whole, DataLoaderOptions(4).seed(3)));
  for (const size_t workers : {1, 3, 9})
    EXPECT_TRUE(are_alike(one_loop(*make_data_loader(whole, DataLoaderOptions(4).seed(3).workers(workers))), alone));
  const Tensor in_fours = by_index(one_loop(*make_data_loader(each, DataLoaderOptions(4).seed(3))));
  EXPECT_TRUE(all(in_fours != 0).item<bool>());  // the transform went on in the example's sequence
  EXPECT_TRUE(equal(in_fours, one_loop(*make_data_loader<SequentialSampler>(each, DataLoaderOptions(7).seed(3))).data));
  EXPECT_TRUE(equal(get_rng_state(), before));
}

TEST(DataLoader, StartsTheNextEpochAfterABreak) {
  const auto whole = loader_of(Numbered(12), DataLoaderOptions(3).seed(1));
  const auto left = loader_of(Numbered(12), DataLoaderOptions(3).seed(1).workers(2));
  auto old = left->begin();
  whole->set_epoch(1);
  EXPECT_TRUE(are_alike(one_loop(*left), one_loop(*whole)));
  EXPECT_FAILS(++old, "DataLoader", "another loop");
  EXPECT_FAILS(*left->end(), "DataLoader", "past the last");
}

using LoaderFiles = FileTest;

TEST_F(LoaderFiles, ResumeAfterAnyBatch) {
  const auto first = loader_of(Numbered(10), DataLoaderOptions(3).workers(2));
  std::vector<Example<>> seen;
  while (first->epoch() < 2) {
    for (const Example<>& batch : *first) {
      seen.push_back(batch);
      io::save_checkpoint(path + std::to_string(seen.size()), {{"loader", *first}}, std::ssize(seen));
    }
  }
  for (size_t done = 1; done <= seen.size(); ++done) {
    const auto again = loader_of(Numbered(10), DataLoaderOptions(3).workers(done % 4));
    size_t step = io::load_checkpoint(path + std::to_string(done), {{"loader", *again}});
    while (again->epoch() < 2) {
      for (const Example<>& batch : *again) EXPECT_TRUE(are_alike(batch, seen.at(step++)));
    }
    EXPECT_EQ(step, 8);
  }
  EXPECT_FAILS(io::load_checkpoint(path + "2", {{"loader", *loader_of(Numbered(10), 4)}}), "load_checkpoint",
               "batches of 3");
  StateDict damaged = first->state_dict();
  damaged["step"] = full({}, 5);
  EXPECT_FAILS(first->load_state_dict(damaged), "load_state_dict", "after 5 batches");
  EXPECT_FAILS(first->load_state_dict({}), "load_state_dict", "not that of a data loader");
}

TEST(DataLoader, ThrowsAWorkersExceptionAtItsBatch) {
  const Numbered set(20, [](size_t index) { return index == 9 ? throw std::range_error("nine") : ones({}); });
  for (const size_t workers : {0, 3}) {
    const auto loader = loader_in_order(set, DataLoaderOptions(2).workers(workers));
    int64_t examples = 0;
    const auto loop = [&] {
      for (const Example<>& batch : *loader) examples += batch.data.size(0);
    };
    EXPECT_THROW(loop(), std::range_error);
    EXPECT_EQ(examples, 8);
    EXPECT_EQ(loader->state_dict().at("step").item<int64_t>(), 4);
  }
}

TEST(DataLoader, FetchesAheadByABoundAndEndsInMidEpoch) {
  std::atomic<int> fetched = 0;
  const Numbered endless(size_t{1} << 60, [&](size_t) { return full({}, ++fetched); });
  auto loader = loader_in_order(endless, DataLoaderOptions().workers(2).max_jobs(3));
  loader->begin();
  while (fetched < 4) std::this_thread::yield();
  loader.reset();
  EXPECT_EQ(fetched, 4);
}

TEST(DataLoader, FetchesInOneGradModeOnAnyThread) {
  const Tensor rows = leaf(ones({4, 2}));
  const NoGradGuard no_grad;
  for (const size_t workers : {0, 1}) {
    const auto loader =
        make_data_loader(TensorDataset(rows, arange(4)).map(Stack<>()), DataLoaderOptions(4).workers(workers));
    EXPECT_TRUE(loader->begin()->data.requires_grad());
    EXPECT_FALSE(GradMode::is_enabled());
  }
}

TEST(DataLoader, PutsBatchesOnADevice) {
  const Example<> expected = one_loop(*loader_of(Numbered(9), DataLoaderOptions(2).seed(1)));
  for (const Device device : devices()) {
    std::optional<cuda::StreamGuard> side;
    if (device.is_cuda()) side.emplace(cuda::stream_from_pool());
    const Example<> found = one_loop(*loader_of(Numbered(9), DataLoaderOptions(2).seed(1).workers(2).device(device)));
    EXPECT_EQ(found.target.is_cuda(), device.is_cuda());
    EXPECT_TRUE(are_alike({found.data.cpu(), found.target.cpu()}, expected));
  }
}

/// It cannot be copied, and its examples are of no type that the loader knows.
struct Pairs : data::datasets::Dataset<Pairs, std::pair<size_t, Tensor>> {
  ExampleType get(size_t index) override { return {index + *offset, ones({})}; }
  std::optional<size_t> size() const override { return 3; }
  std::unique_ptr<size_t> offset = std::make_unique<size_t>(5);
};

TEST(DataLoader, TakesAnyTypeOfExample) {
  EXPECT_EQ(make_data_loader(Pairs(), SequentialSampler(2), DataLoaderOptions(3).workers(1))->begin()->back().first, 6);
  EXPECT_FAILS(make_data_loader(Pairs(), DataLoaderOptions().workers(2)), "DataLoader", "cannot be copied");
  EXPECT_FAILS(make_data_loader(Pairs(), DataLoaderOptions().device(kCPU))->begin(), "DataLoader", "type of your own");
}

TEST(DataLoader, RefusesBadInput) {
  EXPECT_FAILS(loader_of(Numbered(5), 0), "DataLoader", "batches of 0");
  EXPECT_FAILS(loader_of(Numbered(5), SIZE_MAX), "DataLoader", "batches of -1");
  EXPECT_FAILS(loader_of(Numbered(0), 2), "DataLoader", "no batch in 0");
  EXPECT_FAILS(loader_of(Numbered(5), DataLoaderOptions(6).drop_last(true)), "DataLoader", "whole batches of 6");
  EXPECT_FAILS(loader_of(Numbered(std::nullopt), 2), "DataLoader", "no size");
  EXPECT_FAILS(loader_of(Numbered(5), DataLoaderOptions().workers(2000)), "DataLoader", "2000 workers");
  EXPECT_FAILS(loader_of(Numbered(5), DataLoaderOptions().workers(1).max_jobs(0)), "DataLoader", "max_jobs");
  EXPECT_FAILS(loader_of(Numbered(5), 1)->set_epoch(-1), "set_epoch", "epoch -1");
  EXPECT_FAILS(make_data_loader(Pairs(), SequentialSampler(4)), "DataLoader", "has 3");
  const Numbered uneven(20, [](size_t index) { return zeros({index == 13 ? 3 : 2}); });
  EXPECT_FAILS(one_loop(*loader_in_order(uneven, DataLoaderOptions(5).workers(2))), "Stack",
               "example 13 has shape [3]");
  EXPECT_FAILS(TensorDataset(ones({3}), ones({2})), "TensorDataset", "differ in length");
  EXPECT_FAILS(TensorDataset(ones({})), "TensorDataset", "0-d");
  EXPECT_FAILS(TensorDataset(ones({3})).get(3), "TensorDataset", "no example 3");
  EXPECT_FAILS(Normalize<>(0, 0), "Normalize", "deviation is 0");
  EXPECT_FAILS(Normalize<>({0, 1}, {1, 2, 3}), "Normalize", "2 means");
}

TEST(TensorDataset, GivesTheSameInOneStepAsByExample) {
  const data::transforms::Lambda<Example<>> doubling([](Example<> one) {
    one.target *= 2;  // which must not reach the data set
    return one;
  });
  for (const Sizes& shape : {Sizes{5, 3, 2, 2}, Sizes{5, 4}, Sizes{5}}) {
    const Tensor x = randn(shape, kFloat64);
    const auto set = TensorDataset(x, arange(5)).map(Normalize<>({0.1, 0.2, 0.3}, 2));
    const Example<> slow = set.map(doubling).map(Stack<>()).get_batch({4, 1});
    EXPECT_TRUE(are_alike(set.map(Stack<>()).get_batch({4, 1}), {slow.data, tensor({4, 1})}));
    EXPECT_DOUBLE_EQ(flatten(slow.data[0][2])[-1].item<double>(), (flatten(x[4])[-1].item<double>() - 0.3) / 2);
    EXPECT_EQ(set.map(doubling).map(Stack<>()).get_batch({}).data.sizes(),
              set.map(Stack<>()).get_batch({}).data.sizes());
  }
  const auto plain = TensorDataset(Tensors{ones({2}), zeros({2})}).map(Stack<data::TensorExample>());
  EXPECT_TRUE(has_values(make_data_loader<SequentialSampler>(plain, 2)->begin()->data, {1, 1, 0, 0}));
}

TEST_F(LoaderFiles, ReadMnist) {
  using data::datasets::MNIST;
  write(std::string{0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 28, 0, 0, 0, 28} + std::string(784, 0) + std::string(784, '\xff'),
        "t10k-images-idx3-ubyte");
  write({0, 0, 8, 1, 0, 0, 0, 2, 7, 3}, "t10k-labels-idx1-ubyte");
  MNIST set(folder, MNIST::Mode::kTest);
  EXPECT_TRUE(equal(set.get(1).data, ones({1, 28, 28})));
  EXPECT_TRUE(equal(set.targets(), tensor({7, 3})));
  write({0, 0, 8, 1, 0, 0, 0, 1, 7}, "t10k-labels-idx1-ubyte");
  EXPECT_FAILS(MNIST(folder, MNIST::Mode::kTest), "MNIST", "each of the 2 images");
}

}  // namespace
}  // namespace spool::test
