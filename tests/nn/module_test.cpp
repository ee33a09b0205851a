#include "support/check.h"

namespace spool::test {
namespace {

struct Net : nn::Module<Net> {
  nn::Embedding table{5, 4};
  std::vector<nn::Linear> blocks{{4, 4}, nn::Linear(nn::LinearOptions(4, 4).bias(false))};
  nn::Sequential tail{nn::BatchNorm1d(4), nn::Dropout(0.5), [](const Tensor& x) { return tanh(x); }};
  Tensor tied = table.weight;

  void members(nn::Members& add) { add("table", table)("blocks", blocks)("tail", tail)("tied", tied); }
  Tensor forward(const Tensor& x) const { return linear(tail(blocks[1](blocks[0](table(x)))), tied); }
};

TEST(Module, NamesEachParameterOnce) {
  const Net net;
  std::string names;
  for (const auto& [name, parameter] : net.named_parameters()) names += name + ' ';
  EXPECT_EQ(names, "table.weight blocks.0.weight blocks.0.bias blocks.1.weight tail.0.weight tail.0.bias ");
  EXPECT_EQ(net->buffers().size(), 3);
  EXPECT_EQ(net.state_dict().size(), 10);
}

TEST(Module, ACopySharesItsWeightsAndModeAndACloneDoesNot) {
  const Net net;
  Net copy = net;
  const Net twin = net.clone();
  copy.eval();
  EXPECT_TRUE(!net.is_training() && twin.is_training() && !copy.tail.at<nn::Dropout>(1).is_training());
  EXPECT_TRUE(copy.table.weight.is_same(net.table.weight));
  EXPECT_TRUE(twin.tied.is_same(twin.table.weight) && twin.tied.requires_grad() && equal(twin.tied, net.tied));
  sum(twin(tensor({1, 2}))).backward();
  EXPECT_FALSE(net.tied.grad().defined());
  EXPECT_EQ(net.state_dict().at("tail.0.num_batches_tracked").item<int>(), 0);
  EXPECT_FAILS(copy.tail.at<nn::Linear>(0), "Sequential", "at 0");
}

struct Gated : nn::Module<Gated> {
  Tensor gate = ones({2}), frozen = ones({2}).requires_grad_(false);

  void members(nn::Members& add) { add("gate", gate)("frozen", frozen); }
  Tensor forward(const Tensor& x) const { return x * gate * frozen; }
};

TEST(Module, AListedTensorTrainsUnlessItWasFrozen) {
  for (const Gated& model : {Gated(), Gated().clone(), Gated().to(kFloat64)}) {
    sum(model(full({2}, 3.0))).backward();
    EXPECT_TRUE(has_values(model.gate.grad(), {3, 3}));
    EXPECT_FALSE(model.frozen.requires_grad());
  }
}

struct Forgetful : nn::Module<Forgetful> {
  std::vector<nn::Linear> heads{{2, 2}};
  nn::Dropout drop{0.5};
  nn::ReLU harmless;

  Tensor forward(const Tensor& x) const { return heads[0]->forward(drop(harmless(x))); }
};

TEST(Module, ALayerThatIsNotListedIsRefused) {
  Forgetful model;
  EXPECT_FAILS(model(ones({2})), "Module", "'weight' of shape [2, 2] would be neither trained nor saved");
  for (const Tensor& parameter : model.heads[0].parameters()) parameter.requires_grad_(false);
  EXPECT_EQ(model(ones({2})).numel(), 2);
  model.eval();
  EXPECT_FAILS(model(ones({2})), "Module", "eval() has not reached it");
  const nn::Linear layer(2, 2);
  EXPECT_FAILS(nn::Sequential([=](const Tensor& x) { return layer(x); })(ones({2})), "Module", "not listed");
}

TEST(Module, ALayerThatIsTrainedApartMayBeCalled) {
  const nn::Linear critic(2, 1);
  const optim::SGD sgd(critic.parameters(), 0.1);
  EXPECT_EQ(nn::Sequential([&](const Tensor& x) { return critic(x); })(ones({2})).numel(), 1);
}

TEST(Module, ADetachedParameterStaysFrozenAndOneFromAStateTrains) {
  nn::Linear layer(2, 2);
  layer.weight = layer.weight.detach();
  layer.bias = layer.state_dict().at("bias");
  EXPECT_TRUE(layer(ones({2})).requires_grad());
  EXPECT_FALSE(layer.weight.requires_grad());
}

TEST(Module, ASubclassOfALayerIsRefused) {
  struct Doubled : nn::Linear {
    using Linear::Linear;
    Tensor forward(const Tensor& x) const { return 2 * Linear::forward(x); }
  };
  EXPECT_FAILS(Doubled(2, 2)(ones({2})), "Module", "derives from a layer");
}

TEST(Module, HooksFollowAMovedParameter) {
  const nn::Linear layer(1, 1);
  layer.weight.register_hook([](const Tensor& g) { return -g; });
  sum(layer.to(kFloat64)(tensor({3.0}, kFloat64))).backward();
  EXPECT_TRUE(has_values(layer.weight.grad(), {-3}));
}

TEST(Module, RunningStatisticsStayInFloat32) {
  const nn::BatchNorm norm(1);
  norm.to(kBFloat16);
  for (int step = 0; step < 200; ++step) norm(tensor({{99}, {101}}, kBFloat16));
  EXPECT_TRUE(has_values(norm.running_mean, {100}, 1e-6));
  EXPECT_EQ(norm.weight.dtype(), kBFloat16);
  const Tensor narrow = ones({1}, kBFloat16);
  EXPECT_FAILS(batch_norm(ones({2, 1}), {}, {}, narrow, narrow, true, 0.1, 1e-5), "batch_norm", "keep them in float32");
}

TEST(Module, RefusesAStateThatFitsNothingOrUntiesItsWeights) {
  const Net net;
  EXPECT_FAILS(net.load_state_dict({{"model.tied", net.tied}}, false), "load_state_dict", "begins with 'model.tied'");
  StateDict state = net.state_dict();
  state["tied"] = state["tied"] + 1;
  EXPECT_FAILS(net.load_state_dict(state), "load_state_dict", "'table.weight' and 'tied' are one tensor");
}

TEST(Module, LoadsAllOfAStateOrNone) {
  Net net;
  Net other;
  other.to(kFloat64)(tensor({1, 2, 3}));
  EXPECT_EQ(other.buffers()[2].dtype(), kInt64);
  const Tensor before = net.blocks[0].weight.clone();
  StateDict state = other.state_dict();
  state["tied"] = ones({2});
  EXPECT_FAILS(net.load_state_dict(state), "load_state_dict", "'tied' has shape [2], not [5, 4]");
  state.erase("tied");
  EXPECT_FAILS(net.load_state_dict(state), "load_state_dict", "missing: 'tied'");
  state["spare"] = before;
  EXPECT_FAILS(net.load_state_dict(state), "load_state_dict", "missing: 'tied'; extra: 'spare'");
  EXPECT_TRUE(equal(net.blocks[0].weight, before));
  net.load_state_dict(state, false);
  net.eval();
  other.eval();
  EXPECT_TRUE(is_near(net(tensor({4})), other(tensor({4})), 1e-6));
}

TEST(Module, ASequenceTakesNamesAndFunctions) {
  nn::Sequential net(nn::Functional(relu), nn::LeakyReLU(), nn::Functional([](const Tensor& x) { return -x; }));
  net.push_back("head", nn::Linear(2, 2));
  net.push_back(nn::LogSoftmax(0));
  nn::init::zeros_(net.at<nn::Linear>(3)->bias);
  EXPECT_EQ(net.named_parameters()[0].first, "head.weight");
  EXPECT_TRUE(has_values(net(-ones({2})), {-M_LN2, -M_LN2}, 1e-6));
}

TEST(Module, FirstValuesHaveTheirScales) {
  const Tensor weight = leaf(empty({100, 50, 4}));
  const auto variance = [](const Tensor& x) { return var(x).item<double>(); };
  EXPECT_NEAR(variance(nn::init::xavier_uniform_(weight)) * 300, 1, 0.04);
  EXPECT_NEAR(variance(nn::init::xavier_normal_(weight, 2)) * 75, 1, 0.04);
  EXPECT_NEAR(variance(nn::init::kaiming_uniform_(weight, 1)) * 200, 1, 0.04);
  EXPECT_NEAR(variance(nn::init::kaiming_normal_(weight, 0, kFanOut, kReLU)) * 200, 1, 0.04);
  EXPECT_FAILS(nn::init::xavier_normal_(ones({3})), "xavier_normal_", "[3]");
}

TEST(Layers, BatchNormTracksItsStatistics) {
  nn::BatchNorm layer(nn::BatchNormOptions(1).momentum(0.5).eps(0));
  const Tensor x = tensor({{1.0}, {5.0}}).to(devices().back());
  EXPECT_TRUE(has_values(layer.to(x.device())(x), {-1, 1}));
  EXPECT_TRUE(has_values(cat({layer.running_mean, layer.running_var}), {1.5, 4.5}));
  EXPECT_FAILS(layer(x.slice(0, 1)), "batch_norm", "more than one value");
  layer.eval();
  EXPECT_TRUE(is_near(layer(x), (x - 1.5) / std::sqrt(4.5), 1e-6));
}

TEST(Layers, AttentionHasOneAnswerInEveryForm) {
  const Device device = devices().back();
  nn::MultiheadAttention layer(6, 2);
  layer.to(device, kFloat64);
  const Tensor x = randn({4, 3, 6}, layer.in_proj_weight.options());
  const Tensor future = triu(ones({4, 4}, x.options().dtype(kBool)), 1);
  const auto [y, weights] = layer(x, x, x, Tensor(), true, future);

  const Tensors parts = chunk(linear(select(x, 1, 2), layer.in_proj_weight, layer.in_proj_bias), 6, 1);
  const auto head = [&](size_t k) {
    return matmul(softmax(masked_fill(matmul(parts[k], t(parts[2 + k])) / std::sqrt(3), future, -kInf), 1),
                  parts[4 + k]);
  };
  EXPECT_TRUE(is_near(select(y, 1, 2), layer.out_proj(cat({head(0), head(1)}, 1)), 1e-14));
  EXPECT_TRUE(is_near(sum(weights, 2), ones({3, 4}), 1e-14));

  const Tensor padding = expand(future[1], {3, 4});
  EXPECT_TRUE(is_near(std::get<0>(layer(x, x, x, padding, false))[1], y[1], 1e-14));
  layer.options.batch_first(true).is_causal(true);
  EXPECT_TRUE(is_near(layer(transpose(x, 0, 1)), transpose(y, 0, 1), 1e-14));
  EXPECT_TRUE(is_near(layer(select(x, 1, 0)), select(y, 1, 0), 1e-14));
  EXPECT_FAILS(nn::MultiheadAttention(6, 4), "MultiheadAttention", "4 heads");
}

TEST(Layers, AStackOfThemLearnsInBfloat16) {
  const nn::Sequential net(nn::Conv2d(nn::Conv2dOptions(1, 4, 3).padding(1)), nn::ReLU(), nn::MaxPool2d(2),
                           nn::Flatten(), nn::LayerNorm(16), nn::Linear(16, 2));
  const auto options = TensorOptions(kBFloat16).device(devices().back());
  const Tensor x = randn({8, 1, 4, 4}, options);
  const Tensor labels = randint(2, {8}, x.device());
  optim::AdamW adam(net.to(options).parameters(), 0.05);
  const auto loss = [&] {
    net.zero_grad();
    Tensor value = cross_entropy_loss(net(x), labels);
    value.backward();
    return value;
  };
  for (int step = 0; step < 20; ++step) adam.step(loss);
  EXPECT_LT(loss().item<double>(), 0.05);
  EXPECT_EQ(nn::Conv1d(2, 3, 4)(ones({2, 9})).sizes(), Shape({3, 6}));
}

}  // namespace
}  // namespace spool::test
