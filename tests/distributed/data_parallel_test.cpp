// Each test holds the ranks to one process that has all their samples.
#include "distributed/support.h"

namespace spool::test {
namespace {

using distributed::DataParallel;

struct Net : nn::Module<Net> {
  nn::Linear trunk{4, 6}, left{6, 1}, right{6, 1};
  Tensor scale = rand({}) + 1;

  void members(nn::Members& add) { add("trunk", trunk)("left", left)("right", right).buffer("scale", scale); }
  Tensor losses(const Tensor& x, bool goes_left = true, bool goes_right = true) const {
    const Tensor hidden = tanh(trunk(x)) * scale;
    return square(goes_left && goes_right ? left(hidden) * right(hidden) : (goes_left ? left : right)(hidden));
  }
};

class Parallel : public OnEveryRank, public ::testing::WithParamInterface<int64_t> {
 protected:
  Tensor common_samples(int64_t count) const { return world.broadcast(randn({count, 4}, kFloat64)).to(device); }
  Tensor share_of(const Tensor& batch) const { return slice(batch, 0, rank, batch.size(0), size); }

  void expect_the_same_gradients() const {
    const Tensors expected = whole.parameters();
    for (size_t k = 0; k < expected.size(); ++k) {
      const Tensor found = net.parameters()[k].grad();
      EXPECT_EQ(found.defined(), expected[k].grad().defined()) << k;
      if (!found.defined() || !expected[k].grad().defined()) continue;
      EXPECT_TRUE(is_near(found, expected[k].grad(), 1e-13)) << k;
      EXPECT_TRUE(has_same_bits(found, world.broadcast(clone(found)))) << k;
    }
  }

  const Net net = Net().to(device, kFloat64);
  const DataParallel parallel{world, net, {.bucket_bytes = GetParam()}};
  const Net whole = net.clone();
};

INSTANTIATE_TEST_SUITE_P(Buckets, Parallel, ::testing::Values(1, 100, 1 << 20));

TEST_P(Parallel, StartsWithEqualWeightsAndBuffers) {
  for (const auto& [name, values] : net.state_dict()) EXPECT_TRUE(has_same_bits(world.all_gather(values)[0], values));
}

TEST_P(Parallel, WeighsUnevenAndEmptyShares) {
  for (const int64_t count : {12, 7, 2, 1}) {
    const Tensor batch = common_samples(count);
    net.zero_grad();
    whole.zero_grad();
    const Tensor loss = mean(net.losses(share_of(batch)));
    const int64_t samples = share_of(batch).size(0);
    count % 2 == 0 ? parallel.backward(loss, samples) : parallel.backward(loss, full({}, samples).to(device));
    mean(whole.losses(batch)).backward();
    expect_the_same_gradients();
  }
}

TEST_P(Parallel, AccumulatesInEachWay) {
  for (const int way : {0, 1, 2, 1, 0, 0}) {
    const Tensor batch = common_samples(way == 2 ? 2 * size : 2 * size + 1);
    const Tensor loss = mean(net.losses(share_of(batch)));
    if (way == 0) parallel.backward(loss, share_of(batch).size(0));
    if (way == 1) parallel.accumulate(loss, share_of(batch).size(0));
    if (way == 2) loss.backward();
    mean(whole.losses(batch)).backward();
    if (way == 0) expect_the_same_gradients();
  }
}

TEST_P(Parallel, LeavesOutOnlyWhatNoRankUsed) {
  for (const int64_t left_ranks : {int64_t{1}, size, int64_t{0}}) {
    const Tensor batch = common_samples(size);
    net.zero_grad();
    whole.zero_grad();
    const auto loss_on = [&](const Net& model, int64_t owner) {
      return mean(model.losses(narrow(batch, 0, owner, 1), owner < left_ranks, owner >= left_ranks));
    };
    parallel.backward(loss_on(net, rank), 1);
    for (int64_t owner = 0; owner < size; ++owner) (loss_on(whole, owner) / size).backward();
    expect_the_same_gradients();
  }
}

TEST_P(Parallel, FollowsFreezingHooksCheckpointsAndReuse) {
  for (const Net* model : {&net, &whole}) {
    model->left.weight.requires_grad_(false);
    model->right.bias.register_hook([](const Tensor& g) { return 3 * g; });
  }
  const auto loss_of = [](const Net& model, const Tensor& x) {
    return mean(checkpoint([&](const Tensors& in) { return model.losses(in[0]); }, {x}) * model.losses(2 * x));
  };
  const Tensor batch = common_samples(3 * size);
  parallel.backward(loss_of(net, share_of(batch)), 1);
  loss_of(whole, batch).backward();
  expect_the_same_gradients();
}

TEST_P(Parallel, TrainsTheSameWhenCaptured) {
  const HoldFrom all(0);
  optim::Adam adam(net.parameters(), 0.01);
  optim::Adam alone(whole.parameters(), 0.01);
  const CapturedFunction step = capture([&](const Tensors& in) {
    adam.zero_grad();
    parallel.accumulate(mean(net.losses(2 * in[0])), in[0].size(0));
    parallel.backward(mean(net.losses(in[0])), sum(ones_like(in[0])));
    adam.step();
    return Tensors{};
  });
  for (const int64_t count : {12, 12, 12, 12, 11, 12, 1, 12, 11, 12}) {  // one rank records while others replay
    const Tensor batch = common_samples(count);
    step({contiguous(share_of(batch))});
    alone.zero_grad();
    (mean(whole.losses(2 * batch)) + mean(whole.losses(batch))).backward();
    alone.step();
    expect_the_same_gradients();
  }
  EXPECT_TRUE(is_near(net.trunk.weight, whole.trunk.weight, 1e-12));
  EXPECT_GE(step.statistics().replays, 6) << step.statistics().reason;
}

TEST_P(Parallel, ACapturedStepFollowsWhatOtherRanksUse) {
  const auto step_to = [&](bool left) {
    return capture([this, left](const Tensors& in) {
      net.zero_grad();
      parallel.backward(mean(net.losses(in[0], left, !left)), 1);
      return Tensors{};
    });
  };
  const std::array steps{step_to(false), step_to(true)};
  const Tensor batch = common_samples(2);
  for (const bool last_goes_right : {false, false, true, false}) {
    steps[last_goes_right && rank == size - 1 ? 0 : 1]({batch});
    EXPECT_EQ(net.right.weight.grad().defined(), last_goes_right);
  }
}

class Replicas : public OnEveryRank {};

TEST_F(Replicas, MixDtypesAndDevicesAndFollowAMove) {
  Tensors parameters;
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kComplex64, kComplex128})
    parameters.push_back(leaf(ones({3}, dtype).to(device)));
  parameters.insert(parameters.end(), {leaf(ones({})), leaf(ones({0, 2}, kFloat64))});
  const DataParallel parallel(world, parameters);
  for (int step = 0; step < 2; ++step) {
    Tensor loss = zeros({});
    for (const Tensor& each : parameters) loss = loss + sum(abs(each)).cpu() * (2 * rank + 1);
    parallel.backward(loss, 1);
    for (const Tensor& each : parameters) {
      EXPECT_TRUE(equal(each.grad(), full_like(each, size))) << each.grad();
      each.mutable_grad() = Tensor();
    }
    detail::move_leaves({parameters[0]}, {parameters[0].options().dtype(kFloat64)});
  }
}

// The first parameter's hook runs last. By then the other's gradient has left for its bucket.
TEST_F(Replicas, SendGradientsWhileBackwardRuns) {
  const Tensor first = leaf(ones({2}).to(device));
  const Tensor second = leaf(ones({2}).to(device));
  std::vector<std::string> events;
  const Tensor hidden = exp(first);
  second.register_hook([&](const Tensor& /*g*/) { events.emplace_back("second"); });
  hidden.register_hook([&](const Tensor& /*g*/) {
    events.emplace_back("hidden");
    world.barrier();  // a call of the user's own does not get in the way
  });
  DataParallel(world, {first, second}, {.bucket_bytes = 1}).backward(sum(hidden * second), 1);
  EXPECT_EQ(events[0], size > 1 ? "second" : "hidden");
  EXPECT_TRUE(is_near(second.grad(), hidden, 1e-6));
}

TEST_F(Replicas, IgnoreTheNansOfARankWhoseTensorCountsNoSamples) {
  const Tensor weight = leaf(ones({1, 1}).to(device));
  const DataParallel parallel(world, {weight});
  const Tensor count = full({}, rank == 1 ? 0.0 : 2.0).to(device);
  const Tensor loss = sum(matmul(reshape(2 * count / (count + count), {1, 1}), weight));
  parallel.accumulate(loss, count, /*retain_graph=*/true);
  parallel.backward(loss, count);
  EXPECT_TRUE(has_values(weight.grad(), {2}, 1e-6));
}

TEST_F(Replicas, RefuseBadArguments) {
  const Tensor weight = leaf(ones({2}));
  EXPECT_FAILS(DataParallel(world, {weight, weight}), "DataParallel", "twice");
  EXPECT_FAILS(DataParallel(world, {weight * 2}), "DataParallel", "not a leaf");
  EXPECT_FAILS(DataParallel(world, {Tensor()}), "DataParallel", "undefined");
  const DataParallel parallel(world, {weight});
  EXPECT_FAILS(parallel.backward(weight * 2, 1), "backward", "not one real number");
  EXPECT_FAILS(parallel.backward(ones({}), 1), "backward", "not on the tape");
  EXPECT_FAILS(parallel.backward(sum(weight), kNan), "backward", "samples is nan");
  EXPECT_FAILS(parallel.accumulate(sum(weight), full({}, -2)), "accumulate", "samples is -2");
  parallel.backward(Tensor(), 0);
  EXPECT_FALSE(weight.grad().defined());
}

TEST_F(Replicas, NameWhatDiffersBetweenModels) {
  if (size == 1) GTEST_SKIP() << "it needs two ranks";
  const nn::Linear layer(rank == 1 ? 3 : 2, 2);
  EXPECT_FAILS(DataParallel(world, layer), "DataParallel", "rank 1 is at the model's tensor 'weight', float32 [2, 3]");
  const Tensors parameters{leaf(ones({2})), leaf(ones({2}))};
  EXPECT_FAILS(DataParallel(world, rank == 1 ? Tensors{parameters[0]} : parameters), "DataParallel",
               "rank 1 is at the end of the model");
  const DataParallel parallel(world, parameters);
  parameters[1].requires_grad_(rank != 1);
  EXPECT_FAILS(parallel.backward(sum(parameters[0]), 1), "backward",
               "rank 1 is at backward of model 1, which trains 1");

  const std::array twins{DataParallel(world, {parameters[0]}), DataParallel(world, {leaf(ones({2}))})};
  EXPECT_FAILS(twins[rank == 1 ? 1 : 0].backward(sum(parameters[0]), 1), "backward",
               "rank 1 is at backward of model 3");
}

}  // namespace
}  // namespace spool::test
