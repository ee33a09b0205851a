// scripts/layer_values.py has the same cases, and says what the file holds.
#include "support/check.h"

namespace spool::test {
namespace {

namespace F = nn::functional;

Tensor irregular(IntArrayRef shape, double pace) {
  const Tensor count = arange(empty(shape).numel(), kFloat64) + 1;
  return sin(pace * square(count)).view(shape).to(devices().back());
}

/// The layer's name is that of the case.
void expect_pytorch(const std::vector<nn::NamedLayer>& cases) {
  static const StateDict file = io::load_safetensors(SPOOL_TESTS_DIR "/nn/layer_values.safetensors");
  for (const nn::NamedLayer& each : cases) {
    nn::Sequential layer({each});
    layer.to(devices().back(), kFloat64);
    const std::string& name = each.name;
    SCOPED_TRACE(name);
    const std::string prefix = name + "/state/";
    StateDict state;
    for (const auto& [key, values] : file) {
      if (key.starts_with(prefix)) state[key.substr(prefix.size())] = values;
    }
    layer[0]->load_state_dict(state);
    const auto expect = [&](const char* part, const Tensor& values) {
      ASSERT_EQ(values.sizes(), file.at(name + part).sizes()) << part;
      EXPECT_TRUE(is_near(values.cpu(), file.at(name + part).to(kFloat64), 1e-7)) << part;
    };
    const Tensor x = leaf(8 * irregular(file.at(name + "/slope").sizes(), 0.37));
    const Tensor y = layer(x);
    y.backward(irregular(y.sizes(), 0.53));
    expect("/result", y);
    expect("/slope", x.grad());
    if (state.empty()) continue;
    Tensors rest;
    for (const Tensor& parameter : layer.parameters()) rest.push_back(parameter.grad().flatten());
    for (const Tensor& buffer : layer.buffers()) rest.push_back(buffer.flatten().to(kFloat64));
    layer.eval();
    rest.push_back(layer(x).flatten());
    expect("/rest", cat(rest));
  }
}

TEST(AsInPyTorch, Convolutions) {
  using namespace nn;
  expect_pytorch({
      {"ConvTranspose1d", ConvTranspose1d(ConvTranspose1dOptions(2, 1, 3).stride(2).padding(1).output_padding(1))},
      {"ConvTranspose2d",
       ConvTranspose2d(ConvTranspose2dOptions(4, 2, {2, 3}).stride({2, 1}).padding(1).groups(2).dilation({1, 2}))},
      {"same", Conv2d(Conv2dOptions(2, 1, {3, 1}).padding(kSame).dilation(2))},
      {"same_even", Conv2d(Conv2dOptions(2, 1, {2, 3}).padding(kSame))},
      {"same_circular", Conv1d(Conv1dOptions(2, 1, 4).padding(kSame).padding_mode(kCircular))},
      {"valid", Conv1d(Conv1dOptions(2, 1, 2).padding(kValid).bias(false))},
      {"reflect", Conv2d(Conv2dOptions(2, 1, 3).stride(2).padding({1, 2}).padding_mode(kReflect))},
  });
}

TEST(AsInPyTorch, LayersThatResize) {
  using namespace nn;
  expect_pytorch({
      {"ZeroPad2d", ZeroPad2d(ZeroPad2dOptions({1, 0, 0, 2}))},
      {"ReflectionPad2d", ReflectionPad2d(1)},
      {"ReplicationPad1d", ReplicationPad1d(ReplicationPad1dOptions({2, 1}))},
      {"MaxPool1d", MaxPool1d(MaxPool1dOptions(2).ceil_mode(true))},
      {"AvgPool1d", AvgPool1d(AvgPool1dOptions(3).stride(2).padding(1).count_include_pad(false))},
      {"AdaptiveAvgPool1d", AdaptiveAvgPool1d(3)},
      {"AdaptiveAvgPool2d", AdaptiveAvgPool2d(AdaptiveAvgPool2dOptions({2, 3}))},
      {"AdaptiveMaxPool2d", AdaptiveMaxPool2d(2)},
      {"nearest", Upsample(UpsampleOptions().scale_factor(std::vector<double>({1.5, 1.7})).mode(kNearest))},
      {"linear", Upsample(UpsampleOptions().size(std::vector<int64_t>{7}).mode(kLinear).align_corners(true))},
      {"bilinear", Upsample(UpsampleOptions().scale_factor({1.6}).mode(kBilinear))},
      {"recomputed", Upsample(UpsampleOptions().scale_factor({1.6}).mode(kBilinear).recompute_scale_factor(true))},
      {"area", Upsample(UpsampleOptions().size(2).mode(kArea))},
      {"PixelShuffle", PixelShuffle(2)},
      {"Flatten", Flatten(FlattenOptions().start_dim(0).end_dim(1))},
      {"Unflatten", Unflatten(1, std::vector<int64_t>{2, 2})},
  });
}

TEST(AsInPyTorch, NormsAndActivations) {
  using namespace nn;
  expect_pytorch({
      {"GroupNorm", GroupNorm(GroupNormOptions(2, 4).eps(0.1))},
      {"InstanceNorm1d", InstanceNorm1d(InstanceNorm1dOptions(2).momentum(0.3).affine(true).track_running_stats(true))},
      {"InstanceNorm2d", InstanceNorm2d(2)},
      {"RMSNorm", RMSNorm(RMSNormOptions({4}).eps(0.1))},
      {"cumulative", BatchNorm1d(BatchNorm1dOptions(4).momentum(std::nullopt))},
      {"PReLU", PReLU(PReLUOptions().num_parameters(2))},
      {"ELU", ELU(ELUOptions().alpha(0.5))},
      {"SELU", SELU()},
      {"GLU", GLU(GLUOptions(1))},
      {"GELU", GELU(GELUOptions().approximate("tanh"))},
      {"Mish", Mish()},
      {"ReLU6", ReLU6()},
      {"Hardswish", Hardswish()},
      {"Hardsigmoid", Hardsigmoid()},
      {"LogSigmoid", LogSigmoid()},
      {"Softplus", Softplus(SoftplusOptions().beta(0.5).threshold(2))},
      {"Softmax", Softmax(SoftmaxOptions(0))},
      {"normalize", [](const Tensor& x) { return F::normalize(x, F::NormalizeFuncOptions().p(1).dim(0)); }},
  });
}

TEST(AsInPyTorch, Losses) {
  using namespace nn;
  const Tensor target = abs(irregular({3, 4}, 0.9));
  const Tensor labels = tensor({3, 0, 1}).to(target.device());
  const Tensor weight = abs(irregular(4, 0.7));
  const auto against = [](const auto& loss, const Tensor& truth) {
    return Functional([=](const Tensor& x) { return loss(x, truth); });
  };
  expect_pytorch({
      {"MSELoss", against(MSELoss(), target)},
      {"L1Loss", against(L1Loss(kSum), target)},
      {"SmoothL1Loss", against(SmoothL1Loss(SmoothL1LossOptions(kNone).beta(3)), target)},
      {"HuberLoss", against(HuberLoss(HuberLossOptions().delta(3)), target)},
      {"KLDivLoss", against(KLDivLoss(KLDivLossOptions().reduction(kBatchMean).log_target(true)), target)},
      {"NLLLoss", against(NLLLoss(NLLLossOptions().weight(weight).ignore_index(1)), labels)},
      {"CrossEntropyLoss",
       against(CrossEntropyLoss(CrossEntropyLossOptions().weight(weight).label_smoothing(0.2)), labels)},
      {"BCELoss", Sequential(Sigmoid(), against(BCELoss(BCELossOptions().weight(target)), target))},
      {"BCEWithLogitsLoss",
       against(BCEWithLogitsLoss(BCEWithLogitsLossOptions().weight(target).pos_weight(weight)), target)},
  });
  const BCEWithLogitsLoss loss(BCEWithLogitsLossOptions().pos_weight(ones({2})));
  EXPECT_EQ(loss.to(kFloat64).state_dict().at("pos_weight").dtype(), kFloat64);
  EXPECT_FAILS(MSELoss(kBatchMean)(target, target), "mse_loss", "reduction");
}

TEST(LayerOptions, FunctionsTakeThemToo) {
  const Tensor x = randn({2, 2, 3, 3});
  const Tensor w = randn({2, 2, 3, 3});
  const Tensor b = randn({2});
  EXPECT_TRUE(equal(F::conv2d(x, w, F::Conv2dFuncOptions().bias(b).padding(kSame)), conv2d(x, w, b, 1, 1)));
  EXPECT_TRUE(equal(F::conv_transpose2d(x, w, F::ConvTranspose2dFuncOptions().bias(b).stride(2)),
                    conv_transpose2d(x, w, b, 2)));
  EXPECT_TRUE(equal(F::group_norm(x, F::GroupNormFuncOptions(2).bias(b)), group_norm(x, 2, {}, b)));
  EXPECT_TRUE(equal(F::layer_norm(b, F::LayerNormFuncOptions({2}).weight(b)), layer_norm(b, 2, b)));
  EXPECT_TRUE(equal(F::cosine_similarity(x, w, F::CosineSimilarityFuncOptions().dim(2)), cosine_similarity(x, w, 2)));
  EXPECT_TRUE(equal(F::log_softmax(x, 1), log_softmax(x, 1)));
  EXPECT_TRUE(equal(F::max_pool2d(x, 2), max_pool2d(x, 2)));
  EXPECT_TRUE(has_values(F::pad(vec({1}), F::PadFuncOptions({1, 0}).value(5)), {5, 1}));
  EXPECT_TRUE(has_values(F::pad(vec({1}), Sizes{0, 1}), {1, 0}));
  EXPECT_TRUE(nn::Identity()(x).is_same(x));
}

TEST(LayerOptions, ThoseThatCannotWorkAreRefused) {
  const Tensor x = ones({1, 1, 2, 2});
  const auto resize = [&](const nn::UpsampleOptions& options) { return F::interpolate(x, options); };
  EXPECT_FAILS(resize({}), "interpolate", "either a size or a scale_factor");
  EXPECT_FAILS(resize(nn::UpsampleOptions().size(3).mode(kLinear)), "interpolate", "linear does not take shape");
  EXPECT_FAILS(resize(nn::UpsampleOptions().size(3).align_corners(true)), "interpolate", "cannot align corners");
  EXPECT_FAILS(resize(nn::UpsampleOptions().scale_factor({kNan})), "interpolate", "nan");
  EXPECT_FAILS(resize(nn::UpsampleOptions().size({1, 2, 3})), "interpolate", "[1, 2, 3]");
  EXPECT_FAILS(nn::Conv2d(nn::Conv2dOptions(1, 1, 1).stride(2).padding(kSame))(x), "conv2d", "a stride of 1, not 2");
  EXPECT_FAILS(nn::ConvTranspose2d(nn::ConvTranspose2dOptions(3, 2, 1).groups(2)), "ConvTranspose2d", "2 groups");
  EXPECT_FAILS(nn::GroupNorm(2, 3), "GroupNorm", "3 channels");
  EXPECT_FAILS(nn::InstanceNorm1d(1)(x), "instance_norm", "[1, 1, 2, 2]");
}

TEST(LayerOptions, Dropout2dDropsWholeChannelsWhileTraining) {
  nn::Dropout2d layer(0.75);
  const Tensor x = ones({40, 50, 2, 2});
  const Tensor y = layer(x).flatten(2);
  EXPECT_TRUE(equal(amin(y, 2), amax(y, 2)));
  EXPECT_NEAR(mean(y == 4, kFloat64).item<double>(), 0.25, 0.04);
  layer.eval();
  EXPECT_TRUE(equal(layer(x), x));
}

TEST(LayerOptions, InPlaceChangesTheInputAndKeepsTheGradient) {
  const auto layers = [](bool inplace) {
    return nn::ModuleList(nn::ReLU(inplace), nn::ReLU6(inplace), nn::ELU(nn::ELUOptions().inplace(inplace)),
                          nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(-2).inplace(inplace)),
                          nn::Dropout(nn::DropoutOptions().inplace(inplace)),
                          nn::Dropout2d(nn::Dropout2dOptions().inplace(inplace)));
  };
  const nn::ModuleList plain = layers(false);
  const nn::ModuleList writing = layers(true);
  const Tensor x = leaf(8 * irregular({3, 4, 2}, 0.37));
  const auto slopes = [&](const Tensor& y) { return stack({y, gradient(y * y, x), gradient(gradient(y * y, x), x)}); };
  for (int k = 0; k < std::ssize(plain); ++k) {
    SCOPED_TRACE(plain[k]->name());
    manual_seed(k);
    const Tensor expected = slopes(plain.begin()[k].forward(x));
    for (const bool has_alias : {false, true}) {
      const Tensor input = x.clone();
      const Tensor alias = has_alias ? input.flatten() : Tensor();
      manual_seed(k);
      EXPECT_TRUE(writing.begin()[k].forward(input).is_same(input));
      EXPECT_TRUE(is_near(slopes(has_alias ? alias.view_as(x) : input), expected, 1e-15));
    }
  }
  EXPECT_FAILS(nn::ReLU(true)(x), "relu", "leaf");
}

TEST(LayerOptions, AModelOfThemRecordsAndBatches) {
  const nn::Sequential net(
      nn::Conv2d(nn::Conv2dOptions(1, 2, 2).padding(kSame).padding_mode(kReflect)), nn::GroupNorm(1, 2), nn::ReLU(true),
      nn::ConvTranspose2d(2, 2, 2), nn::InstanceNorm2d(2), nn::LeakyReLU(nn::LeakyReLUOptions().inplace(true)),
      nn::Upsample(nn::UpsampleOptions().scale_factor({2}).mode(kBilinear)), nn::AdaptiveAvgPool2d(3));
  const Tensor x = leaf(irregular({2, 1, 3, 3}, 0.37));
  const Tensor expected = net.to(x.options())(x);
  const auto call = [&](const Tensors& in) { return Tensors{net(in[0])}; };
  for (const Tensor& y : {record(call, {x})({x})[0], vmap(call)({x.unsqueeze(1)})[0].squeeze(1)}) {
    EXPECT_TRUE(is_near(y, expected, 1e-12));
    EXPECT_TRUE(is_near(gradient(y * y, x), gradient(expected * expected, x), 1e-12));
  }
}

TEST(LayerOptions, ABatchNormRefusesAnotherRank) {
  const Tensor cube = rand({2, 2, 2});
  EXPECT_FAILS(nn::BatchNorm2d(2)(cube), "batch_norm", "[2, 2, 2] is not [N, C] and 2 more");
  EXPECT_FAILS(nn::BatchNorm1d(2)(cube.unsqueeze(3)), "batch_norm", "at most 1 more");
  EXPECT_FAILS(nn::BatchNorm3d(2)(cube[0]), "batch_norm", "3 more");
  EXPECT_TRUE(equal(nn::BatchNorm2d(2)(cube.unsqueeze(3)).squeeze(3), nn::BatchNorm(2)(cube)));
}

TEST(LayerOptions, ARecordedBatchNormKeepsItsPlainMean) {
  const nn::BatchNorm1d layer(nn::BatchNormOptions(1).momentum(std::nullopt));
  const Tensor x = tensor({{-1.0}, {1.0}});
  const Graph graph = record([&](const Tensors& in) { return Tensors{layer(in[0])}; }, {x});
  layer.num_batches_tracked.zero_();
  for (const int shift : {1, 2, 6}) graph({x + shift});
  EXPECT_TRUE(has_values(cat({layer.running_mean, layer.running_var}), {3, 2}, 1e-6));
}

TEST(LayerOptions, APrintedModelShowsThem) {
  const nn::Sequential block(nn::Conv2d(nn::Conv2dOptions(1, 4, 3).padding(kSame).bias(false)), nn::ReLU());
  std::ostringstream text;
  text << nn::Sequential(block, nn::MaxPool2d(2), nn::Linear(4, 2));
  EXPECT_EQ(text.str(), R"(Sequential
  0: Sequential
    0: Conv2d(1, 4, kernel_size=[3, 3], stride=1, padding=same, bias=false)
    1: ReLU
  1: MaxPool2d(kernel_size=2, stride=2, padding=0)
  2: Linear(4, 2))");
}

TEST(FirstValues, AreOrthogonalAndFollowAGenerator) {
  const Tensor wide = nn::init::orthogonal_(leaf(empty({3, 2, 2}, kFloat64)), 2).flatten(1);
  const Tensor tall = nn::init::orthogonal_(empty({5, 2}, kFloat64));
  EXPECT_TRUE(is_near(matmul(wide, t(wide)), 4 * eye(3, kFloat64), 1e-14));
  EXPECT_TRUE(is_near(matmul(t(tall), tall), eye(2, kFloat64), 1e-14));
  const Tensor before = get_rng_state();
  const auto draws = [](const Generator& generator) {
    return stack({nn::init::orthogonal_(empty({2, 2}), 1, generator),
                  nn::init::xavier_uniform_(empty({2, 2}), 1, generator),
                  nn::init::kaiming_normal_(empty({2, 2}), 0, kFanIn, kLinear, generator)});
  };
  EXPECT_TRUE(equal(draws(Generator(1)), draws(Generator(1))));
  EXPECT_TRUE(equal(get_rng_state(), before));
}

}  // namespace
}  // namespace spool::test
