#include "distributed/support.h"

#include <unistd.h>

#include <filesystem>

namespace spool::test {
namespace {

using distributed::ReduceOp;

class Collectives : public OnEveryRank {
 protected:
  /// Small whole numbers that differ from rank to rank.
  Tensor values_on(int64_t owner, Dtype dtype, const Shape& shape = {2, 3}) const {
    const Tensor whole = reshape(remainder(arange(empty(shape).numel()) * (owner + 1) + owner, 3), shape);
    const Tensor values =
        detail::is_complex(dtype) ? view_as_complex(stack({whole, 1 - whole}, -1).to(kFloat64)) : whole;
    return values.to(device, dtype);
  }

  Tensor all_values(Dtype dtype, const Shape& shape = {2, 3}) const {
    Tensors each;
    for (int64_t owner = 0; owner < size; ++owner) each.push_back(values_on(owner, dtype, shape));
    return stack(each);
  }
};

TEST_F(Collectives, TakeEveryDtypeLayoutAndShape) {
  for (const Dtype dtype : detail::kDtypes) {
    for (const Shape& shape : {Shape{2, 3}, Shape{}, Shape{2, 0}}) {
      for (const bool is_dense : {true, false}) {
        SCOPED_TRACE(detail::concat(dtype, shape, is_dense));
        const auto own = [&] {
          return is_dense ? values_on(rank, dtype, shape) : scattered(values_on(rank, dtype, shape));
        };
        const Tensor all = all_values(dtype, shape);
        EXPECT_TRUE(has_same_bits(world.all_gather(own()), all));
        EXPECT_TRUE(has_same_bits(world.broadcast(own(), world.size() - 1), all[-1]));
        EXPECT_TRUE(equal(world.all_reduce(own()), sum(all, 0).to(dtype)));
      }
    }
  }
}

TEST_F(Collectives, ReduceInEveryWay) {
  for (const Dtype dtype : {kBool, kUInt8, kInt32, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64}) {
    SCOPED_TRACE(dtype);
    const Tensor all = all_values(dtype).to(kFloat64);
    const auto reduced = [&](ReduceOp op) { return world.all_reduce(values_on(rank, dtype), op); };
    EXPECT_TRUE(equal(reduced(ReduceOp::Min), amin(all, 0).to(dtype)));
    EXPECT_TRUE(equal(reduced(ReduceOp::Max), amax(all, 0).to(dtype)));
    EXPECT_TRUE(equal(reduced(ReduceOp::Product), cumprod(all, 0)[-1].to(dtype)));
    if (!detail::is_integral(dtype)) {
      EXPECT_TRUE(is_near(reduced(ReduceOp::Mean), mean(all, 0).to(dtype), 1e-7));
    }
  }
}

TEST_F(Collectives, KeepToTheEdgesOfEachDtype) {
  for (const ReduceOp op : {ReduceOp::Min, ReduceOp::Max}) {
    const Tensor own = vec({rank == 0 ? kNan : 1, rank == size - 1 ? kNan : 1, kInf}).to(device);
    EXPECT_TRUE(has_values(world.all_reduce(own, op), {kNan, kNan, kInf}));
  }
  const Tensor bytes = full({200}, 200, kUInt8).to(device);
  EXPECT_TRUE(has_values(world.all_reduce(bytes), Values(200, static_cast<double>(200 * size % 256))));
  EXPECT_TRUE(has_values(world.all_reduce(full({}, 60000, kFloat16).to(device), ReduceOp::Mean), {60000}));
}

TEST_F(Collectives, AverageWeighsBySamplesAndIgnoresARankWithNone) {
  const Tensor own = full({}, rank == 1 ? kNan : static_cast<double>(rank), kFloat64).to(device);
  double total = 0;
  double count = 0;
  for (int owner = 0; owner < size; ++owner) {
    count += owner == 1 ? 0 : owner + 1;
    total += owner == 1 ? 0 : (owner + 1) * owner;
  }
  const int64_t samples = rank == 1 ? 0 : rank + 1;
  EXPECT_TRUE(has_values(world.average(own, samples), {total / count}, 1e-15));
  EXPECT_TRUE(has_values(world.average(own, full({1}, samples).to(device)), {total / count}, 1e-15));
}

TEST_F(Collectives, AreReplayed) {
  const HoldFrom all(0);
  const auto f = [&](const Tensors& in) {
    world.barrier();
    return Tensors{world.all_reduce(in[0] * 2), world.all_gather(in[0]), world.broadcast(in[0] + 1),
                   world.average(in[0], 3)};
  };
  const CapturedFunction captured = capture(f);
  for (int call = 0; call < 4; ++call) {
    const Tensor x = randn({5}, kFloat16).to(device);
    const Tensors expected = f({x});
    const Tensors found = rank == 1 && call == 2 ? f({x}) : captured({x});
    for (size_t k = 0; k < found.size(); ++k) EXPECT_TRUE(has_same_bits(found[k], expected[k]));
  }
  EXPECT_EQ(captured.statistics().recordings, 1) << captured.statistics().reason;
}

TEST_F(Collectives, AWriteIsSeenByTheTape) {
  const Tensor x = ones({2}).to(device);
  const Tensor weight = leaf(x + 1);
  const Tensor y = sum(weight * x);
  world.all_reduce(x);
  if (size > 1) {
    EXPECT_FAILS(y.backward(), "backward", "changed in place");
  }
}

TEST_F(Collectives, RefuseBadArguments) {
  EXPECT_FAILS(world.all_reduce(Tensor()), "all_reduce", "undefined");
  EXPECT_FAILS(world.all_gather(Tensor()), "all_gather", "undefined");
  EXPECT_FAILS(world.all_reduce(leaf(ones({2}))), "all_reduce", "needs a gradient");
  EXPECT_FAILS(world.all_gather(leaf(ones({2}))), "all_gather", "no gradient passes");
  EXPECT_FAILS(world.all_reduce(expand(ones({1}), {3})), "all_reduce", "overlaps itself");
  EXPECT_FAILS(world.all_reduce(ones({2}, kInt64), ReduceOp::Mean), "all_reduce", "no Mean of int64");
  EXPECT_FAILS(world.all_reduce(ones({2}, kComplex64), ReduceOp::Max), "all_reduce", "no Max of complex64");
  EXPECT_FAILS(world.broadcast(ones({2}), 99), "broadcast", "no rank 99");
  EXPECT_FAILS(world.average(ones({}), -1), "average", "samples is -1");
  EXPECT_FAILS(world.average(ones({}), ones({2})), "average", "not one real number");
  EXPECT_FAILS(distributed::World({.timeout = std::chrono::seconds(0)}), "World", "timeout is 0");
}

TEST_F(Collectives, ThatDifferFailOnEveryRankAndLeaveThemInStep) {
  if (size == 1) GTEST_SKIP() << "it needs two ranks";
  const bool is_odd_one = rank == 1;
  EXPECT_FAILS(world.all_reduce(ones({is_odd_one ? 3 : 2})), "all_reduce",
               "rank 1 is at all_reduce (Sum) of float32 [3]");
  EXPECT_FAILS(world.all_gather(ones({2}, is_odd_one ? kInt32 : kFloat32)), "all_gather", "int32 [2]");
  EXPECT_FAILS(world.broadcast(ones({2}), is_odd_one ? 1 : 0), "broadcast", "from rank 1");
  EXPECT_FAILS(is_odd_one ? world.barrier() : void(world.all_reduce(ones({2}))), is_odd_one ? "barrier" : "all_reduce",
               "rank 1 is at barrier");
  EXPECT_TRUE(has_values(world.all_reduce(ones({})), {static_cast<double>(size)}));
}

class LargeCollectives : public OnEveryRank {};

TEST_F(LargeCollectives, GoPast2To31Elements) {
  constexpr int64_t kCount = (int64_t{1} << 31) + 5;
  if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < kCount * size * (size + 2)) GTEST_SKIP() << "too little memory";
  const Tensor values = empty({kCount}, kUInt8);
  const auto fill = [&] {
    values.fill_(rank + 1);
    values[-1] = 10 * (rank + 1);
  };
  const auto expect = [](const Tensor& found, int64_t value) {
    EXPECT_EQ(found[-1].item<int64_t>(), 10 * value);
    const auto* first = found.data_ptr<uint8_t>();
    EXPECT_TRUE(*first == value && std::equal(first, first + kCount - 2, first + 1));
  };
  fill();
  expect(world.all_gather(values)[-1], size);
  expect(world.all_reduce(values), size * (size + 1) / 2);
  fill();
  expect(world.broadcast(values, world.size() - 1), size);
}

class Ranks : public OnEveryRank {};

TEST_F(Ranks, DrawFromStreamsOfTheirOwn) {
  manual_seed(7);
  const Tensor drawn = world.all_gather(rand({4}, kFloat64));
  EXPECT_EQ(sum(drawn == drawn[rank]).item<int64_t>(), 4);
  manual_seed(7);
  EXPECT_TRUE(equal(rand({4}, kFloat64), drawn[rank]));
}

TEST_F(Ranks, ShareTheCpusAndGpusOfAHost) {
  EXPECT_EQ(world.local_size(), size);
  EXPECT_EQ(world.local_rank(), rank);
  if (std::getenv("SPOOL_NUM_THREADS") == nullptr) {
    EXPECT_LE(world.all_reduce(full({}, get_num_threads())).item<int64_t>(),
              std::max(sysconf(_SC_NPROCESSORS_ONLN), size));
  }
  if (cuda::is_available()) {
    EXPECT_EQ(zeros({}, kCUDA).device().index(), rank % cuda::device_count());
  }
}

TEST_F(Ranks, GetEachSampleOnceInBatchesThatTheSeedDecides) {
  const distributed::Sampler sampler(world, 23, 11, {.seed = 3});
  const Tensor before = get_rng_state();
  const auto step_of_each_sample = [&](const distributed::Sampler& from, int64_t epoch) {
    const Tensor steps = zeros({23}, kInt64);
    int64_t step = 0;
    for (const Tensor& share : from.batches(epoch)) steps.index_put_({share}, full({}, ++step));
    return world.all_reduce(steps);
  };
  const Tensor steps = step_of_each_sample(sampler, 5);
  EXPECT_EQ(sampler.steps_per_epoch(), 3);
  EXPECT_TRUE(has_values(sum(unsqueeze(steps, 1) == arange(4), 0), {0, 11, 11, 1}));
  EXPECT_TRUE(equal(steps, step_of_each_sample(sampler, 5)));
  EXPECT_FALSE(equal(steps, step_of_each_sample(sampler, 6)));
  EXPECT_FALSE(equal(steps, step_of_each_sample({world, 23, 11, {.seed = 4}}, 5)));
  EXPECT_TRUE(equal(before, get_rng_state()));
  const Tensor in_order = step_of_each_sample({world, 23, 11, {.shuffle = false, .drop_last = true}}, 0);
  EXPECT_TRUE(equal(in_order, remainder(floor_divide(arange(23), 11) + 1, 3)));

  EXPECT_FAILS(distributed::Sampler(world, 5, 0), "Sampler", "batches of 0");
  if (size > 1) {
    EXPECT_FAILS(distributed::Sampler(world, 5 + rank, 2), "Sampler", "rank 1 is at a Sampler of 6 samples");
  }
}

TEST_F(Ranks, GetTheirSharesFromALoader) {
  const auto noise = [](const Tensor& x) { return x + rand_like(x); };
  const auto set = data::datasets::TensorDataset(zeros({23, 2}), arange(23))
                       .map(data::transforms::TensorLambda<>(noise))
                       .map(data::transforms::Stack<>());
  const auto by_index = [](auto loader) {
    Tensor seen = zeros({23, 2});
    for (const auto& batch : *loader) seen = index_add(seen, 0, batch.target, batch.data);
    return seen;
  };
  const distributed::Sampler sampler(world, 23, 11, {.seed = 3});  // the last batch is too short for all ranks
  EXPECT_TRUE(
      equal(world.all_reduce(by_index(data::make_data_loader(set, sampler, data::DataLoaderOptions().workers(2)))),
            by_index(data::make_data_loader(set, data::DataLoaderOptions(5).seed(3)))));
  EXPECT_FAILS(data::make_data_loader(set, sampler, 12), "DataLoader", "not the sampler's");
}

TEST_F(Ranks, ResumeFromAFileThatOnlyTheFirstCanSee) {
  const std::string path = std::filesystem::temp_directory_path() / detail::concat("spool-ranks-", getpid());
  const nn::Linear layer(3, 2);
  layer.to(device);
  const distributed::DataParallel parallel(world, layer);
  optim::Adam adam(layer.parameters());
  parallel.backward(sum(layer(randn({rank + 1, 3}).to(device))), rank + 1);
  adam.step();
  StateDict own{{"a \"name\"\n", full({2, 0}, 1, kComplex128)}, {"", full({}, true)}};
  world.save_checkpoint(path, {{"model", layer}, {"adam", adam}, {"own", own}}, 12);
  const Tensor next_draw = rand({3});
  EXPECT_EQ(std::filesystem::exists(path), world.is_root());

  const nn::Linear other(3, 2);
  other.to(device);
  optim::Adam fresh(other.parameters());
  StateDict loaded;
  EXPECT_EQ(world.load_checkpoint(path, {{"model", other}, {"adam", fresh}, {"own", loaded}}), 12);
  EXPECT_TRUE(equal(rand({3}), next_draw));
  EXPECT_TRUE(has_same_bits(other.weight, layer.weight));
  EXPECT_TRUE(has_same_bits(fresh.state_dict().at("0.exp_avg").cpu(), adam.state_dict().at("0.exp_avg").cpu()));
  for (const auto& [name, values] : own) EXPECT_TRUE(has_same_bits(loaded[name], values));

  if (world.is_root()) io::save_checkpoint(path, {{"model", layer}}, 13);
  EXPECT_EQ(world.load_checkpoint(path, {{"model", other}}), 13);
  const Tensor drawn = world.all_gather(rand({}, kFloat64));
  EXPECT_EQ(sum(drawn == drawn[rank]).item<int64_t>(), 1);

  std::filesystem::remove(path);
  EXPECT_FAILS(world.load_checkpoint(path, {}), "load_checkpoint", "cannot be opened");
  EXPECT_FAILS(world.save_checkpoint(path + "/none/file", {}, 0), "save_checkpoint", "/none/file");
}

}  // namespace
}  // namespace spool::test
